#include "models/blocks/per_layer_input.h"

#include <cmath>

#include "models/views.h"

namespace kerf {

Tensor PerLayerEmbedding::operator()(Tensor embedded) const {
    Graph& graph = *embedded.graph;
    const Tensor projected = rms_norm(linear(embedded, projection), norm);
    Tensor rows = lookup(graph, table);
    for (const LowRank& update : table_updates) rows = rows + linear(lookup(graph, update.a), {update.b});
    return scaled_sum(projected, rows, scale);
}

PerLayerEmbedding PerLayerEmbedding::read(const Module& model, int size) {
    const Config& config = model.config();
    const int width = config.width(), all = config.layers() * size;
    const int vocabulary = config.size("vocab_size", kMaxVocabulary);
    const int rows = config.size("vocab_size_per_layer_input", kMaxVocabulary, vocabulary);
    if (rows < vocabulary)
        throw Error(Status::unsupported, "{} is {}, which leaves some of the {} tokens without per-layer embeddings",
                    config.where("vocab_size_per_layer_input"), rows, vocabulary);

    PerLayerEmbedding block;
    block.table = model["embed_tokens_per_layer"].as_stored().projection(rows, all).weight;
    block.projection = model["per_layer_model_projection"].sensitive().projection(all, width);
    const Norm norm = model["per_layer_projection_norm"].norm(size, Gain::plain);
    const float root = std::sqrt(static_cast<float>(size));
    block.norm.gain = transformed(norm.gain, [root](float gain) { return gain / root; });
    block.norm.eps = norm.eps * static_cast<float>(width);
    block.scale = constant("the per-layer embeddings' scale", {root / std::sqrt(2.0F)});
    return block;
}

Tensor PerLayerInput::operator()(Tensor x, Tensor inputs) const {
    const Tensor own = slice(inputs, first, gate.weight->rows());
    return rms_norm(linear(gated({Gating::geglu}, linear(x, gate), own), projection), norm);
}

PerLayerInput PerLayerInput::read(const Module& layer, int index, int size) {
    const int width = layer.config().width();
    PerLayerInput block{.first = index * size};
    block.gate = layer["per_layer_input_gate"].projection(size, width);
    block.projection = layer["per_layer_projection"].projection(width, size);
    block.norm = layer["post_per_layer_input_norm"].norm(width, Gain::plain);
    return block;
}

}  // namespace kerf
