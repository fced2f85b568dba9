#include "models/blocks/decoder.h"

namespace kerf {

Tensor Layer::operator()(Tensor x) const {
    x = x + std::visit([&](const auto& block) { return block(rms_norm(x, mixer_norm)); }, mixer);
    return x + std::visit([&](const auto& block) { return block(rms_norm(x, feed_forward_norm)); }, feed_forward);
}

Tensor Decoder::operator()(Graph& graph) const {
    Tensor x = embed(graph, embedding);  // [tokens, width]
    for (const Layer& layer : layers) x = layer(x);
    return linear(rms_norm(select_outputs(x), norm), head);  // [outputs, vocabulary]
}

Decoder Decoder::read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                      const Reader<FeedForward>& feed_forward) {
    const Config& config = model.config();
    const int width = config.width(), vocabulary = config.size("vocab_size", kMaxVocabulary), layers = config.layers();
    config.choice("hidden_act", {"silu", "swish"}, "silu");

    // Errors in the head reach the logits undamped: at 4 bits it alone costs a small model a tenth in perplexity.
    Decoder decoder;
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
