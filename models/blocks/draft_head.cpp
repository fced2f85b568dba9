#include "models/blocks/draft_head.h"

#include "ggml/weights/columns.h"

namespace kerf {
namespace {

template <class Block>
Tensor add_block(Tensor x, const Norm& norm, const StreamMixer& streams, Block block) {
    return streams ? add_to_streams(x, streams, block) : x + block(rms_norm(x, norm));
}

}  // namespace

Tensor DraftHead::joined(Tensor previous_hidden) const {
    const Tensor embedded = embed(*previous_hidden.graph, embedding);
    const Tensor first_half = linear(rms_norm(embedded, embedding_norm), from_embedding);
    if (streams) return write_streams(project_streams(previous_hidden, hidden_norm, from_hidden), first_half);
    return first_half + linear(rms_norm(previous_hidden, hidden_norm), from_hidden);
}

std::vector<StateId> DraftHead::remember(Tensor hidden) const {
    return attention.remember(input_of(joined(previous_row(hidden)), attention_norm, attention_streams));
}

Guesses DraftHead::guess(Tensor hidden, Tensor sampled, std::span<const StateId> caches) const {
    const Tensor carried = begin_draft(hidden, sampled);  // a row for each run
    Tensor x = joined(carried);
    x = add_block(x, attention_norm, attention_streams, [&](Tensor own) { return attention(own, caches); });
    x = add_block(x, feed_forward_norm, feed_forward_streams,
                  [&](Tensor own) { return std::visit([&](const auto& block) { return block(own); }, feed_forward); });
    const Tensor last = input_of(x, norm, streams), logits = linear(select_outputs(last), head);
    return {.logits = logits, .tokens = end_draft(logits, streams ? x : last, carried)};
}

DraftHead DraftHead::read_ends(const Module& model, int streams) {
    const Config& config = model.config();
    const int width = config.width(), vocabulary = config.size("vocab_size", kMaxVocabulary);
    const Module mtp = model["mtp"];
    DraftHead head;
    if (mtp["fc"].exists() || !mtp["fc_hidden"].exists()) {
        const Projection fc = mtp["fc"].projection(width, 2 * width);
        head.from_embedding = {select_columns(fc.weight->name() + "[embedding]", fc.weight, {{0, width}}), fc.bias};
        head.from_hidden = {select_columns(fc.weight->name() + "[hidden]", fc.weight, {{width, width}})};
    } else {
        head.from_embedding = mtp["fc_embedding"].projection(width, width);
        head.from_hidden = mtp["fc_hidden"].projection(width, width);
    }
    head.embedding_norm = mtp["pre_fc_norm_embedding"].norm(width, Gain::zero_centred);
    head.hidden_norm = mtp["pre_fc_norm_hidden"].norm(streams * width, Gain::zero_centred);
    if (mtp["embed_tokens"].exists())
        head.embedding = mtp["embed_tokens"].as_stored().projection(vocabulary, width).weight;
    if (mtp["lm_head"].exists()) head.head = mtp["lm_head"].projection(vocabulary, width);
    return head;
}

DraftHead DraftHead::read(const Module& model, const Attention::Options& attention,
                          const Decoder::Reader<FeedForward>& feed_forward) {
    const Config& config = model.config();
    const Module mtp = model["mtp"], layer = mtp.layer(0);
    const auto norm_of = [&](const Module& module) { return module.norm(config.width(), Gain::zero_centred); };
    DraftHead head = read_ends(model, 1);
    head.attention_norm = norm_of(layer["input_layernorm"]);
    head.attention = Attention::read(layer["self_attn"], attention);
    head.attention.shape.first_key = 1;
    head.feed_forward_norm = norm_of(layer["post_attention_layernorm"]);
    head.feed_forward = feed_forward(layer, config.layers() - 1);
    head.norm = norm_of(mtp["norm"]);
    return head;
}

}  // namespace kerf
