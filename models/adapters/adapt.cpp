#include "models/adapters/adapt.h"

#include <cmath>
#include <cstring>

#include "ggml/weights/columns.h"
#include "models/adapters/adapter.h"
#include "models/dialects/gguf_config.h"
#include "models/dialects/gguf_names.h"
#include "models/dialects/tensor_names.h"
#include "models/views.h"
#include "quant/floats.h"
#include "quant/formats/gguf_types.h"

namespace kerf {
namespace {

using Ranges = std::vector<RowRange>;
using Update = std::optional<LowRank>;

constexpr int kMaxRankOfUpdate = 4096;

void add(Projection& projection, const Update& update) {
    if (update) projection.updates.push_back(*update);
}

// Each part gets a view of `a` of its own, since a backend stores a weight with the op that reads it.
Update rows_of(const Update& whole, const Ranges& rows) {
    if (!whole) return {};
    return LowRank{.a = select_rows(whole->a->name(), whole->a, {{0, whole->a->rows()}}),
                   .b = select_rows(whole->b->name(), whole->b, rows)};
}

Update inputs_of(const Update& whole, const Ranges& inputs) {
    if (!whole) return {};
    return LowRank{.a = select_columns(whole->a->name(), whole->a, inputs), .b = whole->b};
}

// weight + b a, in f32. This is for routers: they are tiny, and every rank must get the same bits from their one
// kernel.
WeightPtr merged(const WeightPtr& weight, const LowRank& update) {
    const int inputs = weight->inputs(), rank = update.a->rows();
    const auto decode = [=](int first, WeightRows& out) {
        std::vector<float> sum = dequantize(*select_rows("", weight, {{first, out.rows}}));
        const std::vector<float> a = dequantize(*update.a),
                                 b = dequantize(*select_rows("", update.b, {{first, out.rows}}));
        for (size_t row = 0; row < static_cast<size_t>(out.rows); ++row)
            for (size_t k = 0; k < static_cast<size_t>(rank); ++k)
                for (int input = 0; input < inputs; ++input)
                    sum[row * inputs + input] += b[row * rank + k] * a[k * inputs + input];
        std::memcpy(out.codes.data(), sum.data(), out.codes.size());
    };
    return decoded_weight(weight->name(), {Codes::f32}, {weight->rows(), inputs, inputs}, decode);
}

// For each value head of the block, where the other of the two orders (see DeltaShape) has its `size` elements.
Ranges from_other_order(const DeltaShape& shape, int size, int offset = 0) {
    const int group = shape.value_heads / shape.key_heads;
    const int outer = shape.tiled ? group : shape.key_heads, inner = shape.value_heads / outer;
    Ranges ranges(shape.value_heads);
    for (int head = 0; head < shape.value_heads; ++head)
        ranges[head] = {offset + (head % inner * outer + head / inner) * size, size};
    return ranges;
}

// Walks the model under transformers' names, and takes what the adapter has for each module.
class Adaptation {
public:
    Adaptation(const ScaledAdapter& scaled, const std::string& architecture)
        : adapter_(*scaled.adapter),
          scale_(scaled.scale),
          left_(adapter_.targets),
          interleaves_heads_(adapter_.is_gguf() && gguf_interleaves_heads(architecture)),
          tiles_value_heads_(adapter_.is_gguf() && gguf_tiles_value_heads(architecture)) {
        if (adapter_.is_gguf() && model_type_of_gguf(adapter_.gguf_architecture) != architecture)
            throw Error(Status::invalid_argument, "{} is an adapter for {:.60}, and this model is a {}", source(),
                        adapter_.gguf_architecture, architecture);
    }

    void adapt_ends(Decoder& decoder) {
        const bool is_tied = decoder.embedding == decoder.head.weight;
        if (is_tied && adapter_.ties_ends && left_.contains("embed_tokens") != left_.contains("lm_head"))
            throw Error(Status::unsupported, "{}: kerf needs both embed_tokens and lm_head for ensure_weight_tying",
                        source());
        replace("embed_tokens", decoder.embedding);
        if (replace("lm_head", decoder.head.weight)) decoder.head.updates.clear();
        decoder.vocabulary = decoder.embedding->rows();
        if (decoder.head.weight->rows() != decoder.vocabulary)
            throw Error(Status::bad_file, "{} leaves the embedding with {} tokens and the head with {}", source(),
                        decoder.vocabulary, decoder.head.weight->rows());
        if (const Update update = take("embed_tokens", decoder.width, decoder.vocabulary))
            decoder.embedding_updates.push_back(*update);
        adapt("lm_head", decoder.head);
        if (decoder.per_layer_embedding) adapt(*decoder.per_layer_embedding, decoder.vocabulary);
    }

    void adapt(const std::string& name, Layer& layer) {
        std::visit([&](auto& block) { adapt(name, block); }, layer.mixer.block.value());
        for (Branch<FeedForward>& branch : layer.feed_forward)
            std::visit([&](auto& block) { adapt(name, block); }, branch.block.value());
        if (!layer.own_input) return;
        adapt(name + "per_layer_input_gate", layer.own_input->gate);
        adapt(name + "per_layer_projection", layer.own_input->projection);
    }

    // Returns one of the vision tower's tensors, if the adapter has any. Text does not depend on those.
    std::string finish() const {
        std::string of_tower;
        for (const auto& [module, target] : left_) {
            if (is_of_vision_tower(module))
                of_tower = target.tensor_name();
            else if (!is_of_audio_tower(module))
                refuse(module, target);
        }
        return of_tower;
    }

private:
    std::string source() const { return adapter_.path.string(); }

    [[noreturn]] void refuse(const std::string& module, const Adapter::Target& target) const {
        const bool is_expert = module.find(".experts") != std::string::npos || module.ends_with("_exps");
        const char* reason = is_expert       ? "kerf does not adapt routed experts; merge the adapter into its base"
                             : target.weight ? "of whole tensors kerf replaces only the embedding and the head; merge "
                                               "the adapter into its base"
                                             : "this model has no such projection; check that it is the adapter's base";
        const std::string& tensor = target.weight ? target.weight->name : target.tensor_name();
        throw Error(Status::unsupported, "{}: cannot apply {:.200}: {}", source(), tensor, reason);
    }

    WeightPtr matrix(const StoredTensor& tensor, int rows, int inputs, bool transposed = false) const {
        const TensorShape expected = transposed ? TensorShape{inputs, rows} : TensorShape{rows, inputs};
        if (tensor.shape != expected)
            throw Error(Status::bad_file,
                        "{}: {:.200} has shape {}, but this model needs {}; check that it is the adapter's base",
                        source(), tensor.name, shape_text(tensor.shape), shape_text(expected));
        const LinearModule module{std::string(unwrapped(tensor.name)), rows, inputs};
        return adapter_.is_gguf() && !holds_floats(tensor) ? gguf_matrix(module, tensor, {})
                                                           : float_matrix(module, tensor, transposed);
    }

    int size_of(const StoredTensor& tensor, size_t axis, int limit) const {
        if (tensor.shape.size() != 2 || tensor.shape[axis] < 1 || tensor.shape[axis] > limit)
            throw Error(Status::bad_file, "{}: {:.200} has the unusable shape {}", source(), tensor.name,
                        shape_text(tensor.shape));
        return static_cast<int>(tensor.shape[axis]);
    }

    auto find(const std::string& module) { return left_.find(adapter_.is_gguf() ? gguf_name(module) : module); }

    // A fine-tune that adds tokens trains the whole embedding and head.
    bool replace(const std::string& module, WeightPtr& weight) {
        const auto found = find(module);
        if (found == left_.end() || !found->second.weight) return false;
        const StoredTensor tensor = std::exchange(found->second.weight, {}).value();
        weight = matrix(tensor, size_of(tensor, 0, kMaxVocabulary), weight->inputs());
        if (!found->second.a && !found->second.b) left_.erase(found);
        return true;
    }

    // The `a` of an embedding is a table, with a row for each token.
    Update take(const std::string& module, int rows, int inputs) {
        const auto found = find(module);
        if (found == left_.end() || found->second.weight) return {};
        const Adapter::Target target = left_.extract(found).mapped();
        if (!target.a || !target.b)
            throw Error(Status::bad_file, "{}: {:.200} lacks its other half", source(), target.tensor_name());
        const int rank = size_of(*target.b, 1, kMaxRankOfUpdate);
        const auto factor = static_cast<float>(target.scale * scale_);
        if (!std::isfinite(factor))
            throw Error(Status::bad_file, "{}: the scale of {:.200} is not finite", source(), target.b->name);
        return LowRank{.a = module.starts_with("embed_tokens") ? matrix(*target.a, inputs, rank, target.a_by_columns)
                                                               : matrix(*target.a, rank, inputs),
                       .b = times_factor(matrix(*target.b, rows, rank), constant("the adapter's scale", {factor}), 0)};
    }

    Update take(const std::string& module, const Projection& of) {
        return of.weight ? take(module, of.weight->rows(), of.weight->inputs()) : Update();
    }

    void adapt(const std::string& module, Projection& projection) { add(projection, take(module, projection)); }

    void merge(const std::string& module, Projection& projection) {
        if (const Update update = take(module, projection)) projection.weight = merged(projection.weight, *update);
    }

    void adapt(PerLayerEmbedding& block, int vocabulary) {
        const std::string table = "embed_tokens_per_layer";
        replace(table, block.table);
        if (block.table->rows() < vocabulary)
            throw Error(Status::bad_file, "{} leaves the embedding with {} tokens and {} with {}", source(), vocabulary,
                        table, block.table->rows());
        if (const Update update = take(table, block.table->inputs(), block.table->rows()))
            block.table_updates.push_back(*update);
        adapt("per_layer_model_projection", block.projection);
    }

    void adapt(const std::string& layer, Attention& block) {
        const std::string module = layer + "self_attn.";
        const int heads = block.shape.heads, head_dim = block.shape.head_dim;
        const auto in_halves = [&](const Update& update) {
            return update && interleaves_heads_ ? rows_of(update, halves_of_heads(update->b->rows(), head_dim))
                                                : update;
        };
        if (block.gate_proj) {
            const Update both = take(module + "q_proj", 2 * heads * head_dim, block.q_proj.weight->inputs());
            add(block.q_proj, rows_of(both, rows_in_each(heads, 2 * head_dim, 0, head_dim)));
            add(*block.gate_proj, rows_of(both, rows_in_each(heads, 2 * head_dim, head_dim, head_dim)));
        } else {
            add(block.q_proj, in_halves(take(module + "q_proj", block.q_proj)));
        }
        add(block.k_proj, in_halves(take(module + "k_proj", block.k_proj)));
        adapt(module + "v_proj", block.v_proj);
        adapt(module + "o_proj", block.o_proj);
        // Older transformers gave a layer that shares keys and values unused projections, which PEFT then adapted.
        for (const char* unused : {"k_proj", "v_proj"})
            if (const auto found = find(module + unused); found != left_.end() && !block.k_proj.weight)
                left_.erase(found);
    }

    void adapt(const std::string& layer, DeltaNet& block) {
        const std::string module = layer + "linear_attn.";
        const DeltaShape& shape = block.shape;
        const int width = block.z_proj.weight->inputs();
        const int keys = 2 * shape.key_heads * shape.key_dim, values = shape.value_heads * shape.value_dim;
        Update qkv = take(module + "in_proj_qkv", block.qkv_proj), z = take(module + "in_proj_z", block.z_proj);
        Update b = take(module + "in_proj_b", block.b_proj), a = take(module + "in_proj_a", block.a_proj);
        Update out = take(module + "out_proj", block.out_proj);

        const DeltaNet::FusedRows fused = DeltaNet::fused_rows(shape);
        if (const Update both = qkv || z ? Update() : take(module + "in_proj_qkvz", keys + 2 * values, width)) {
            qkv = rows_of(both, fused.qkv);
            z = rows_of(both, fused.z);
        }
        if (const Update both = b || a ? Update() : take(module + "in_proj_ba", 2 * shape.value_heads, width)) {
            b = rows_of(both, fused.b);
            a = rows_of(both, fused.a);
        }
        if (shape.tiled != tiles_value_heads_) {
            Ranges channels = from_other_order(shape, shape.value_dim, keys);
            channels.insert(channels.begin(), {0, keys});
            qkv = rows_of(qkv, channels);
            z = rows_of(z, from_other_order(shape, shape.value_dim));
            b = rows_of(b, from_other_order(shape, 1));
            a = rows_of(a, from_other_order(shape, 1));
            out = inputs_of(out, from_other_order(shape, shape.value_dim));
        }
        add(block.qkv_proj, qkv);
        add(block.z_proj, z);
        add(block.b_proj, b);
        add(block.a_proj, a);
        add(block.out_proj, out);
    }

    void adapt(const std::string& module, Mlp& mlp) {
        adapt(module + "gate_proj", mlp.gate);
        adapt(module + "up_proj", mlp.up);
        adapt(module + "down_proj", mlp.down);
    }

    void adapt(const std::string& layer, GatedMlp& block) { adapt(layer + "mlp.", block.mlp); }

    void adapt(const std::string& layer, Mixture& block) {
        for (const char* router : {"mlp.gate", "mlp.router", "router.proj"}) merge(layer + router, block.router);
        if (!block.shared) return;
        merge(layer + "mlp.shared_expert_gate", block.shared->gate);
        adapt(layer + "mlp.shared_expert.", block.shared->mlp);
    }

    const Adapter& adapter_;
    const float scale_;
    std::map<std::string, Adapter::Target> left_;
    const bool interleaves_heads_, tiles_value_heads_;  // the adapter's conventions, which need not be the base's
};

}  // namespace

std::string adapt(Decoder& decoder, const std::string& architecture, const ScaledAdapter& adapter) {
    Adaptation adaptation(adapter, architecture);
    adaptation.adapt_ends(decoder);
    for (size_t index = 0; index < decoder.layers.size(); ++index)
        adaptation.adapt(text("layers.{}.", index), decoder.layers[index]);
    std::string obstacle = adaptation.finish();
    // An image's rows would take the place of this table's too.
    if (!decoder.embedding_updates.empty()) obstacle = decoder.embedding_updates[0].a->name();
    if (obstacle.empty()) return "";
    return text("{} has {:.200}, which kerf does not apply to images; merge the adapter into its base",
                adapter.adapter->path.string(), obstacle);
}

}  // namespace kerf
