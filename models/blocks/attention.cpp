#include "models/blocks/attention.h"

#include <cmath>

#include "models/views.h"

namespace kerf {

Tensor Attention::prepared(Tensor heads, const Norm& norm) const {
    heads = normalized(heads, norm);
    return rotary ? rope(heads, shape.head_dim, rotary) : heads;
}

Tensor Attention::operator()(Tensor x, std::span<const StateId> caches) const {  // x: [tokens, width]
    Tensor q = linear(x, q_proj);                                                // [tokens, heads * head_dim]
    Tensor k = linear(x, k_proj);                                                // [tokens, kv_heads * head_dim]
    const Tensor v = v_proj.weight ? linear(x, v_proj) : k;
    const Tensor gate = gate_proj ? linear(x, *gate_proj) : Tensor{};
    q = prepared(q, q_norm);
    k = prepared(k, k_norm);
    const Tensor selected = !indexer ? Tensor{} : caches.empty() ? (*indexer)(x) : (*indexer)(x, caches[1]);
    Tensor heads = caches.empty() ? attention(q, k, v, shape) : attention(q, k, v, shape, caches[0]);
    if (indexer) heads = restricted(heads, selected, indexer->scoring.blocks);
    return linear(gate_proj ? gated({Gating::glu}, gate, heads) : heads, o_proj);
}

KeysValues Attention::keys_values(Tensor x) const {
    const Tensor k = linear(x, k_proj);
    return {.k = k, .v = v_proj.weight ? linear(x, v_proj) : k, .cache = new_cache(k, shape)};
}

// Each layer prepares the keys for itself, which fuses into its attention.
Tensor Attention::operator()(Tensor x, const KeysValues& shared) const {
    KERF_ASSERT(!gate_proj);
    const Tensor q = prepared(linear(x, q_proj), q_norm);
    return linear(attention(q, prepared(shared.k, k_norm), shared.v, shape, shared.cache), o_proj);
}

std::vector<StateId> Attention::remember(Tensor x) const {
    const Tensor k = linear(x, k_proj), v = linear(x, v_proj);
    std::vector<StateId> caches = {append(prepared(k, k_norm), v, shape)};
    if (indexer) caches.push_back(indexer->remember(x));
    return caches;
}

Attention Attention::read(const Module& module, const Options& options) {
    const Config& config = module.config();
    const int width = config.width(), heads = config.heads(), head_dim = config.head_dim();
    const int kv_heads = config.size("num_key_value_heads", kMaxHeads, heads);
    config.require_multiple("num_attention_heads", heads, "num_key_value_heads", kv_heads);

    Attention block{
        .shape = {.heads = heads,
                  .kv_heads = kv_heads,
                  .head_dim = head_dim,
                  .scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(head_dim))),
                  .window = options.window,
                  .sinks = options.sinks ? module["sinks"].floats({heads}) : nullptr,
                  .value_eps = options.value_norm ? config.norm_eps() : 0},
        .o_proj = module["o_proj"].projection(width, heads * head_dim, options.output_bias),
        .rotary = options.rotary,
    };
    const int q_rows = (options.gated ? 2 : 1) * heads * head_dim, kv_rows = kv_heads * head_dim;
    if (options.keys_as_values) {
        block.q_proj = module["q_proj"].projection(q_rows, width, options.qkv_bias);
        block.k_proj = module["k_proj"].projection(kv_rows, width, options.qkv_bias);
    } else {
        module.read_siblings(
            {{"q_proj", q_rows, block.q_proj}, {"k_proj", kv_rows, block.k_proj}, {"v_proj", kv_rows, block.v_proj}},
            width, options.qkv_bias);
    }
    if (options.gated) {
        block.gate_proj = select_part(block.q_proj, "gate", rows_in_each(heads, 2 * head_dim, head_dim, head_dim));
        block.q_proj = select_part(block.q_proj, "query", rows_in_each(heads, 2 * head_dim, 0, head_dim));
    }
    if (options.head_norm) {
        block.q_norm = module["q_norm"].norm(head_dim, *options.head_norm);
        block.k_norm = module["k_norm"].norm(head_dim, *options.head_norm);
    }
    return block;
}

// Published checkpoints have weights for such a layer's own keys and values too. They are checked, and not loaded.
Attention Attention::read_sharer(const Module& module, Bias bias) const {
    const int width = module.config().width(), q_rows = shape.heads * shape.head_dim;
    const int kv_rows = shape.kv_heads * shape.head_dim;
    Attention block = *this;
    if (module["q_proj+k_proj+v_proj"].exists()) {
        module.read_siblings(
            {{"q_proj", q_rows, block.q_proj}, {"k_proj", kv_rows, block.k_proj}, {"v_proj", kv_rows, block.v_proj}},
            width, bias);
    } else {
        block.q_proj = module["q_proj"].projection(q_rows, width, bias);
        for (const char* unused : {"k_proj", "v_proj"})
            if (module[unused].exists()) module[unused].projection(kv_rows, width, bias);
    }
    if (module["k_norm"].exists()) module["k_norm"].norm(shape.head_dim, Gain::plain);
    block.k_proj = block.v_proj = {};
    block.q_norm = module["q_norm"].norm(shape.head_dim, Gain::plain);
    block.o_proj = module["o_proj"].projection(width, q_rows, bias);
    return block;
}

}  // namespace kerf
