#include "models/blocks/decoder.h"

namespace kerf {
namespace {

// x + block(norm(x)), of which each rank computes a part.
template <class Block>
Tensor add_block(Tensor x, const Norm& norm, const std::optional<Block>& block, const Rank& rank) {
    const Tensor y = block ? std::visit([&](const auto& typed) { return typed(rms_norm(x, norm)); }, *block) : Tensor{};
    return rank ? all_reduce(rank, y, x) : x + y;
}

}  // namespace

Tensor Layer::operator()(Tensor x, const Rank& rank) const {
    x = add_block(x, mixer_norm, mixer, rank);
    return add_block(x, feed_forward_norm, feed_forward, rank);
}

Tensor Decoder::embed_tokens(Graph& graph) const {
    const Tensor x = embed(graph, embedding, first_embedded, vocabulary);
    return rank ? all_reduce(rank, x) : x;
}

Tensor Decoder::apply_layers(Tensor x) const {
    for (const Layer& layer : layers) x = layer(x, rank);
    return x;
}

Tensor Decoder::logits(Tensor x) const {
    const Tensor own = linear(rms_norm(select_outputs(x), norm), head);
    return rank ? gather(rank, own, head_rows) : own;
}

Decoder Decoder::read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                      const Reader<FeedForward>& feed_forward) {
    const Config& config = model.config();
    const int width = config.width(), vocabulary = config.size("vocab_size", kMaxVocabulary), layers = config.layers();
    config.choice("hidden_act", {"silu", "swish"}, "silu");

    // Errors in the head reach the logits undamped: at 4 bits it alone costs a small model a tenth in perplexity.
    Decoder decoder{width, vocabulary};
    if (config.flag("tie_word_embeddings", false)) {
        decoder.head = model["embed_tokens"].sensitive().projection(vocabulary, width);
        decoder.embedding = decoder.head.weight;
        if (model["lm_head"].exists()) {
            const std::string copy = model["lm_head"].projection(vocabulary, width).weight->name();
            model.dialect().note(text("{} is not loaded: the config ties it to the embedding", copy));
        }
    } else {
        // A token reads one row of the table, so quantizing it would cost accuracy and gain no speed.
        decoder.embedding = model["embed_tokens"].as_stored().projection(vocabulary, width).weight;
        decoder.head = model["lm_head"].sensitive().projection(vocabulary, width);
    }
    for (int index = 0; index < layers; ++index) {
        const Module layer = model.layer(index);
        decoder.layers.push_back({layer["input_layernorm"].norm(width, gain), mixer(layer, index),
                                  layer["post_attention_layernorm"].norm(width, gain), feed_forward(layer, index)});
    }
    decoder.norm = model["norm"].norm(width, gain);
    return decoder;
}

}  // namespace kerf
