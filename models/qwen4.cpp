// Qwen4, and Qwen3.8-Flash-Next (qwen4_exp), which has the same maths. They change Qwen3.5 in three ways:
//   - The residual is several streams. Each block reads and writes them through a mixer, and there are no layer norms.
//   - Attention is sparse: an indexer chooses the blocks of keys that each token sees.
//   - The models with experts add embeddings of n-grams to the streams, at the start of some layers.
#include <algorithm>

#include "models/architectures.h"
#include "models/blocks/rotary.h"

namespace kerf {
namespace {

using FeedForwardReader = FeedForward (*)(const Module& mlp);

FeedForward dense(const Module& mlp) { return GatedMlp::read(mlp, mlp.config().size("intermediate_size", kMaxWidth)); }

FeedForward sparse(const Module& mlp) {
    const Config& config = mlp.config();
    Mixture mixture = Mixture::read(mlp["gate"], mlp["experts"], config.size("moe_intermediate_size", kMaxWidth),
                                    ExpertShape::halves);
    mixture.renormalize = config.flag("norm_topk_prob", true);
    mixture.shared = Mixture::Shared::read(mlp);
    return mixture;
}

Attention sparse_attention(const Module& module, const Rotary& rotary) {
    const Bias bias{module.config().flag("attention_bias", false)};
    Attention block = Attention::read(
        module,
        {.rotary = rotary, .qkv_bias = bias, .output_bias = bias, .head_norm = Gain::zero_centred, .gated = true});
    block.indexer = Indexer::read(module["indexer"], rotary);
    return block;
}

DeltaNet delta_net(const Module& module) {
    DeltaNet block = DeltaNet::read(module);
    if (module.config().choice("output_gate_type", {"silu", "sigmoid"}, "silu") == "sigmoid")
        block.gating = {Gating::glu};
    return block;
}

// The config counts these layers from 1.
std::vector<bool> layers_with_ngrams(const Config& config) {
    constexpr std::string_view key = "ple_layer_ids";
    std::vector<bool> with(config.layers());
    if (!config.has(key)) return with;
    for (const Json& entry : config[key].array(config.where(key))) {
        const int64_t number = entry.integer(config.where(key));
        if (number < 1 || number > config.layers())
            throw Error(Status::bad_file, "{} names a layer that is not among the model's {}", config.where(key),
                        config.layers());
        with[number - 1] = true;
    }
    return with;
}

Decoder read_decoder(const Module& model, FeedForwardReader feed_forward, const std::vector<bool>& has_ngrams) {
    const Config& config = model.config();
    config.choice("hidden_act", {"silu", "swish"}, "silu");
    const Rotary rotary = read_rotary(model, {.three_axes = true});
    const int interval = config.size("full_attention_interval", kMaxLayers, 4);
    const std::vector<bool> recurrent = config.layers_of_type("linear_attention");

    Decoder decoder = Decoder::read(model, std::nullopt, false, [&](const Module& module, int index) {
        Layer layer;
        layer.mixer.streams = read_stream_mixer(module["attn_hyper_connection"], WritesBack::yes);
        if (has_ngrams[index]) layer.ngrams = NgramEmbedding::read(module["ple"], layer.mixer.streams.streams);
        if (recurrent.empty() ? (index + 1) % interval != 0 : recurrent[index])
            layer.mixer.block = delta_net(module["linear_attn"]);
        else
            layer.mixer.block = sparse_attention(module["self_attn"], rotary);
        Branch<FeedForward>& branch = layer.feed_forward.emplace_back();
        branch.streams = read_stream_mixer(module["mlp_hyper_connection"], WritesBack::yes);
        branch.block = feed_forward(module["mlp"]);
        return layer;
    });
    decoder.streams = read_stream_mixer(model["hyper_connection_mixer"], WritesBack::no);
    return decoder;
}

DraftHead read_head(const Module& model, FeedForwardReader feed_forward) {
    const Module mtp = model["mtp"], layer = mtp.layer(0);
    const StreamMixer last = read_stream_mixer(mtp["hyper_connection_mixer"], WritesBack::no);
    DraftHead head = DraftHead::read_ends(model, last.streams);
    head.attention_streams = read_stream_mixer(layer["attn_hyper_connection"], WritesBack::yes);
    head.attention = sparse_attention(layer["self_attn"], read_rotary(model, {.three_axes = true}));
    head.attention.shape.first_key = head.attention.indexer->scoring.blocks.first = 1;
    head.feed_forward_streams = read_stream_mixer(layer["mlp_hyper_connection"], WritesBack::yes);
    head.feed_forward = feed_forward(layer["mlp"]);
    head.streams = last;
    return head;
}

}  // namespace

Decoder read_qwen4(const Module& model) {
    return read_decoder(model, dense, std::vector<bool>(model.config().layers()));
}
Decoder read_qwen4_moe(const Module& model) { return read_decoder(model, sparse, layers_with_ngrams(model.config())); }

DraftHead read_qwen4_head(const Module& model) { return read_head(model, dense); }
DraftHead read_qwen4_moe_head(const Module& model) { return read_head(model, sparse); }

}  // namespace kerf
