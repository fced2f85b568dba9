// The Qwen family. Each generation changes the one before:
//   Qwen2       Llama with biases on queries, keys and values
//   Qwen3       drops them, and normalizes each query and key head; Qwen3-MoE has experts
//   Qwen3-Next  has delta nets in three layers of four, gates the attention of the fourth, adds a shared expert, and
//               centres its norms on zero
//   Qwen3.5     (and 3.6) is Qwen3-Next, dense or with experts. Its three-axis RoPE is the ordinary one for text.
#include <algorithm>

#include "models/architectures.h"
#include "models/blocks/rotary.h"

namespace kerf {
namespace {

constexpr RotaryDefaults kPartialRotary{.fraction = 0.25}, kThreeAxisRotary{.fraction = 0.25, .three_axes = true};

Attention::Options normalized_attention(const Module& model, Gain gain, const RotaryDefaults& rotary = {}) {
    const Bias bias{model.config().flag("attention_bias", false)};
    return {.rotary = read_rotary(model, rotary), .qkv_bias = bias, .output_bias = bias, .head_norm = gain};
}

// Attention in every layer. If the config turns the window on, the layers from `first_windowed` up have it.
Decoder::Reader<Mixer> attention_mixer(const Config& config, const Attention::Options& options, int first_windowed) {
    const int window = config.flag("use_sliding_window", false) ? config.size("sliding_window", kMaxPositions, 0) : 0;
    const std::vector<bool> windowed = config.layers_of_type("sliding_attention");
    if (window == 0 && std::count(windowed.begin(), windowed.end(), true) > 0)
        throw Error(Status::bad_file, "{} has sliding layers, which need use_sliding_window and sliding_window",
                    config.where("layer_types"));
    return [=](const Module& layer, int index) {
        Attention::Options own = options;
        if (windowed.empty() ? index >= first_windowed : windowed[index]) own.window = window;
        return Attention::read(layer["self_attn"], own);
    };
}

Attention::Options gated_attention(const Module& model, const RotaryDefaults& rotary) {
    Attention::Options options = normalized_attention(model, Gain::zero_centred, rotary);
    options.gated = true;
    return options;
}

Decoder::Reader<Mixer> hybrid_mixer(const Module& model, const RotaryDefaults& rotary) {
    const Config& config = model.config();
    const Attention::Options options = gated_attention(model, rotary);
    config.choice("output_gate_type", {"silu", "swish"}, "silu");  // of the delta nets
    const int interval = config.size("full_attention_interval", kMaxLayers, 4);
    const std::vector<bool> recurrent = config.layers_of_type("linear_attention");
    return [=](const Module& layer, int index) -> Mixer {
        if (recurrent.empty() ? (index + 1) % interval != 0 : recurrent[index])
            return DeltaNet::read(layer["linear_attn"]);
        return Attention::read(layer["self_attn"], options);
    };
}

FeedForward dense(const Module& layer, int /*index*/) {
    return GatedMlp::read(layer["mlp"], layer.config().size("intermediate_size", kMaxWidth));
}

bool is_sparse(const Config& config, int index) {
    const std::string_view key = "mlp_only_layers";
    if (config.has(key))
        for (const Json& layer : config[key].array(config.where(key)))
            if (layer.integer(config.where(key)) == index) return false;
    return (index + 1) % config.size("decoder_sparse_step", kMaxLayers, 1) == 0;
}

struct Sparsity {
    bool renormalize, shared_expert;
};

Decoder::Reader<FeedForward> sparse(Sparsity sparsity) {
    return [=](const Module& layer, int index) -> FeedForward {
        const Config& config = layer.config();
        if (!is_sparse(config, index)) return dense(layer, index);
        const Module mlp = layer["mlp"];
        Mixture mixture = Mixture::read(mlp["gate"], mlp["experts"], config.size("moe_intermediate_size", kMaxWidth),
                                        ExpertShape::halves);
        mixture.renormalize = sparsity.renormalize;
        if (sparsity.shared_expert) mixture.shared = Mixture::Shared::read(mlp);
        return mixture;
    };
}

Sparsity qwen3_next_sparsity(const Config& config) {
    return {.renormalize = config.flag("norm_topk_prob", true), .shared_expert = true};
}

constexpr Sparsity kQwen35Sparsity{.renormalize = true, .shared_expert = true};

int max_window_layers(const Config& config) { return config.count("max_window_layers", kMaxLayers, 28); }

}  // namespace

Decoder read_qwen2(const Module& model) {
    const Config& config = model.config();
    const Attention::Options options{.rotary = read_rotary(model), .qkv_bias = Bias::yes};
    return Decoder::read(model, Gain::plain, attention_mixer(config, options, max_window_layers(config)), dense);
}

Decoder read_qwen3(const Module& model) {
    const Config& config = model.config();
    const Attention::Options options = normalized_attention(model, Gain::plain);
    return Decoder::read(model, Gain::plain, attention_mixer(config, options, max_window_layers(config)), dense);
}

Decoder read_qwen3_moe(const Module& model) {
    const Config& config = model.config();
    return Decoder::read(model, Gain::plain, attention_mixer(config, normalized_attention(model, Gain::plain), 0),
                         sparse({.renormalize = config.flag("norm_topk_prob", false), .shared_expert = false}));
}

Decoder read_qwen3_next(const Module& model) {
    return Decoder::read(model, Gain::zero_centred, hybrid_mixer(model, kPartialRotary),
                         sparse(qwen3_next_sparsity(model.config())));
}

Decoder read_qwen3_5(const Module& model) {
    return Decoder::read(model, Gain::zero_centred, hybrid_mixer(model, kThreeAxisRotary), dense);
}

Decoder read_qwen3_5_moe(const Module& model) {
    return Decoder::read(model, Gain::zero_centred, hybrid_mixer(model, kThreeAxisRotary), sparse(kQwen35Sparsity));
}

DraftHead read_qwen3_next_head(const Module& model) {
    return DraftHead::read(model, gated_attention(model, kPartialRotary), sparse(qwen3_next_sparsity(model.config())));
}

DraftHead read_qwen3_5_head(const Module& model) {
    return DraftHead::read(model, gated_attention(model, kThreeAxisRotary), dense);
}

DraftHead read_qwen3_5_moe_head(const Module& model) {
    return DraftHead::read(model, gated_attention(model, kThreeAxisRotary), sparse(kQwen35Sparsity));
}

}  // namespace kerf
