#include "models/blocks/decoder.h"

namespace kerf {
namespace {

template <class Block>
Tensor apply_block(const Block& block, Tensor x, Carried& /*carried*/) {
    return block(x);
}

Tensor apply_block(const Attention& block, Tensor x, Carried& carried) {
    if (!block.source) return block(x);
    if (block.k_proj.weight) carried.keys_values[*block.source] = block.keys_values(x);
    return block(x, carried.keys_values.at(*block.source));
}

// A rank's part of the block's result. Empty if it has no share.
template <class Block>
Tensor own_part(const Branch<Block>& branch, Tensor x, Carried& carried) {
    if (!branch.block) return {};
    return std::visit([&](const auto& block) { return apply_block(block, normalized(x, branch.before), carried); },
                      *branch.block);
}

template <class Block>
Tensor result_of(const Branch<Block>& branch, Tensor x, const Rank& rank, Carried& carried) {
    const Tensor part = own_part(branch, x, carried);
    return normalized(rank ? all_reduce_like(rank, part, x) : part, branch.after);
}

// x + branch(x). Unless a norm stands between them, the ranks' exchange adds the residual too.
template <class Block>
Tensor add_branch(const Branch<Block>& branch, Tensor x, const Rank& rank, Carried& carried) {
    if (branch.streams)
        return add_to_streams(x, branch.streams, [&](Tensor read) { return result_of(branch, read, rank, carried); });
    if (rank && !branch.after) return all_reduce(rank, own_part(branch, x, carried), x);
    return x + result_of(branch, x, rank, carried);
}

}  // namespace

Tensor Layer::operator()(Tensor x, const Rank& rank, Carried& carried) const {
    if (ngrams) x = (*ngrams)(x);
    x = add_branch(mixer, x, rank, carried);
    if (feed_forward.size() == 1 && !joint_norm && !scale && !own_input)
        return add_branch(feed_forward[0], x, rank, carried);
    Tensor sum = result_of(feed_forward[0], x, rank, carried);
    for (size_t next = 1; next < feed_forward.size(); ++next)
        sum = sum + result_of(feed_forward[next], x, rank, carried);
    sum = normalized(sum, joint_norm);
    if (!own_input) return scaled_sum(x, sum, scale);
    x = x + sum;
    return scaled_sum(x, (*own_input)(x, carried.per_layer_inputs), scale);
}

Decoder Decoder::frame() const {
    return {.width = width,
            .vocabulary = vocabulary,
            .norm = norm,
            .streams = streams,
            .embedding_scale = embedding_scale,
            .logit_cap = logit_cap,
            .gives_states = gives_states,
            .first_layer = first_layer};
}

Tensor Decoder::embed_tokens(Graph& graph, Carried& carried) const {
    Tensor x = embed(graph, embedding, first_embedded, vocabulary);
    for (const LowRank& update : embedding_updates)
        x = x + linear(embed(graph, update.a, first_embedded, vocabulary), {update.b});
    if (embedding_scale != 1) x = pointwise(x, {Curve::times, embedding_scale});
    if (rank) x = all_reduce(rank, x);
    if (per_layer_embedding) carried.per_layer_inputs = (*per_layer_embedding)(x);
    return streams ? repeat_streams(x, streams.streams) : x;
}

Tensor Decoder::apply_layers(Tensor x, Carried& carried, const Tap& tap) const {
    for (const auto& [number, mixer] : borrowed) {
        if (!mixer.block) continue;
        const Tensor its_input = normalized(carried.residuals.at(number), mixer.before);
        carried.keys_values[number] = std::get<Attention>(*mixer.block).keys_values(its_input);
    }
    int number = first_layer;
    for (const Layer& layer : layers) {
        carried.residuals[number] = x;
        x = layer(x, rank, carried);
        if (tap) tap(number, x);
        ++number;
    }
    return x;
}

Tensor Decoder::logits(Tensor x) const {
    const Tensor states = input_of(select_outputs(x), norm, streams);
    if (gives_states) return states;
    Tensor own = linear(states, head);
    if (logit_cap > 0) own = pointwise(own, {Curve::soft_cap, logit_cap});
    return rank ? gather(rank, own, head_rows) : own;
}

Tensor Decoder::operator()(Graph& graph) const {
    Carried carried;
    return logits(apply_layers(embed_tokens(graph, carried), carried));
}

Decoder Decoder::read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                      const Reader<FeedForward>& feed_forward, bool tied_by_default) {
    const int width = model.config().width();
    model.config().choice("hidden_act", {"silu", "swish"}, "silu");
    return read(model, gain, tied_by_default, [&](const Module& module, int index) {
        // Not in nested braces: if a later member's initializer throws, GCC 12 destroys the inner members twice.
        Layer layer;
        layer.mixer.before = module["input_layernorm"].norm(width, gain);
        layer.mixer.block = mixer(module, index);
        Branch<FeedForward>& branch = layer.feed_forward.emplace_back();
        branch.before = module["post_attention_layernorm"].norm(width, gain);
        branch.block = feed_forward(module, index);
        return layer;
    });
}

Decoder Decoder::read(const Module& model, std::optional<Gain> gain, bool tied_by_default, const Reader<Layer>& layer) {
    const Config& config = model.config();
    const int width = config.width(), vocabulary = config.size("vocab_size", kMaxVocabulary), layers = config.layers();

    // Errors in the head reach the logits undamped: at 4 bits it alone costs a small model a tenth in perplexity.
    Decoder decoder{width, vocabulary};
    if (config.flag("tie_word_embeddings", tied_by_default)) {
        decoder.head = model["embed_tokens"].sensitive().projection(vocabulary, width);
        decoder.embedding = decoder.head.weight;
        if (model["lm_head"].exists()) {
            const std::string copy = model["lm_head"].projection(vocabulary, width).weight->name();
            model.dialect().note(text("{} is not loaded: it is a copy of the embedding", copy));
        }
    } else {
        // A token reads one row of the table, so quantizing it would cost accuracy and gain no speed.
        decoder.embedding = model["embed_tokens"].as_stored().projection(vocabulary, width).weight;
        decoder.head = model["lm_head"].sensitive().projection(vocabulary, width);
    }
    for (int index = 0; index < layers; ++index) decoder.layers.push_back(layer(model.layer(index), index));
    if (gain) decoder.norm = model["norm"].norm(width, *gain);
    return decoder;
}

}  // namespace kerf
