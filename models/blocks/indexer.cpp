#include "models/blocks/indexer.h"

#include <bit>

#include "models/views.h"

namespace kerf {
namespace {

KeyBlocks read_blocks(const Config& config) {
    constexpr int kMaxBudget = 1 << 20;
    const int size = config.size("indexer_compress_ratio", kMaxBudget, 4),
              budget = config.size("indexer_budget", kMaxBudget, 2048);
    if (size > KeyBlocks::kLargest || !std::has_single_bit(static_cast<unsigned>(size)))
        throw Error(Status::unsupported, "{} is {}; kerf runs powers of two up to {}",
                    config.where("indexer_compress_ratio"), size, KeyBlocks::kLargest);
    config.require_multiple("indexer_budget", budget, "indexer_compress_ratio", size);
    return {.size = size, .chosen = budget / size};
}

}  // namespace

Tensor Indexer::operator()(Tensor x, std::optional<StateId> keys) const {  // x: [tokens, width]
    const Tensor q = linear(x, q_proj);                                    // [tokens, heads * dim]
    const Tensor k = linear(x, k_proj);                                    // [tokens, dim]
    return select_blocks(q, k, scoring, keys);
}

StateId Indexer::remember(Tensor x) const { return append_blocks(linear(x, k_proj), scoring); }

Indexer Indexer::read(const Module& module, const Rotary& rotary) {
    const Config& config = module.config();
    const int width = config.width(), dim = config.size("indexer_head_dim", kMaxHeadDim, 256);
    const int queries = config.size("indexer_n_heads", kMaxHeads) * dim;
    if (config.size("indexer_kv_heads", kMaxHeads, 1) != 1)
        throw Error(Status::unsupported, "{}: kerf runs an indexer with one key head",
                    config.where("indexer_kv_heads"));
    if (2 * rotary.frequencies->size > dim)
        throw Error(Status::bad_file, "{} is {}, but RoPE turns {} elements", config.where("indexer_head_dim"), dim,
                    2 * rotary.frequencies->size);

    // Like a router it is tiny, and an error in it changes what is chosen.
    const Module weights = module.as_stored();
    Indexer indexer;
    if (weights["q_proj"].exists()) {
        indexer.q_proj = weights["q_proj"].projection(queries, width);
        indexer.k_proj = weights["k_proj"].projection(dim, width);
    } else {
        const Projection both = weights["index_qk_proj"].projection(queries + dim, width);
        indexer.q_proj = select_part(both, "query", {{0, queries}});
        indexer.k_proj = select_part(both, "key", {{queries, dim}});
    }
    indexer.scoring.blocks = read_blocks(config);
    indexer.scoring.q_norm = module["q_layernorm"].norm(dim, Gain::zero_centred);
    indexer.scoring.k_norm = module["k_layernorm"].norm(dim, Gain::zero_centred);
    indexer.scoring.rotary = rotary;
    return indexer;
}

}  // namespace kerf
