#include "models/blocks/draft_head.h"

#include "ggml/weights/columns.h"

namespace kerf {

Tensor DraftHead::joined(Tensor previous_hidden) const {
    const Tensor embedded = embed(*previous_hidden.graph, embedding);
    const Tensor first_half = linear(rms_norm(embedded, embedding_norm), from_embedding);
    return first_half + linear(rms_norm(previous_hidden, hidden_norm), from_hidden);
}

StateId DraftHead::remember(Tensor hidden) const {
    return attention.remember(rms_norm(joined(previous_row(hidden)), attention_norm));
}

Guesses DraftHead::guess(Tensor hidden, Tensor sampled, StateId cache) const {
    const Tensor carried = begin_draft(hidden, sampled);  // [runs, width]
    Tensor x = joined(carried);
    x = x + attention(rms_norm(x, attention_norm), cache);
    x = x + std::visit([&](const auto& block) { return block(rms_norm(x, feed_forward_norm)); }, feed_forward);
    x = rms_norm(x, norm);
    const Tensor logits = linear(select_outputs(x), head);
    return {.logits = logits, .tokens = end_draft(logits, x, carried)};
}

DraftHead DraftHead::read(const Module& model, const Attention::Options& attention,
                          const Decoder::Reader<FeedForward>& feed_forward) {
    const Config& config = model.config();
    const int width = config.width(), vocabulary = config.size("vocab_size", kMaxVocabulary);
    const Module mtp = model["mtp"], layer = mtp.layer(0);
    const auto norm_of = [&](const Module& module) { return module.norm(width, Gain::zero_centred); };
    const Projection fc = mtp["fc"].projection(width, 2 * width);

    DraftHead head;
    head.embedding_norm = norm_of(mtp["pre_fc_norm_embedding"]);
    head.hidden_norm = norm_of(mtp["pre_fc_norm_hidden"]);
    head.from_embedding = {select_columns(fc.weight->name() + "[embedding]", fc.weight, {{0, width}}), fc.bias};
    head.from_hidden = {select_columns(fc.weight->name() + "[hidden]", fc.weight, {{width, width}})};
    head.attention_norm = norm_of(layer["input_layernorm"]);
    head.attention = Attention::read(layer["self_attn"], attention);
    head.attention.shape.first_key = 1;
    head.feed_forward_norm = norm_of(layer["post_attention_layernorm"]);
    head.feed_forward = feed_forward(layer, config.layers() - 1);
    head.norm = norm_of(mtp["norm"]);
    if (mtp["embed_tokens"].exists())
        head.embedding = mtp["embed_tokens"].as_stored().projection(vocabulary, width).weight;
    if (mtp["lm_head"].exists()) head.head = mtp["lm_head"].projection(vocabulary, width);
    return head;
}

}  // namespace kerf
