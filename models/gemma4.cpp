// Gemma 4, dense or with experts. Every block has a norm after it too, and every layer scales its result. Most layers
// attend over a window; the others have fewer and wider heads, and may take their values from the keys' projection.
// Experts stand beside the dense MLP, not in its place.
#include <cmath>

#include "models/architectures.h"
#include "models/blocks/rotary.h"
#include "models/views.h"

namespace kerf {
namespace {

constexpr Gating kGeGlu{Gating::geglu};
constexpr RotaryDefaults kGlobalRotary{.theta = 1e6, .fraction = 0.25, .type = "proportional"};

void refuse_variants(const Config& config) {
    const auto refuse_if = [&](bool condition, const char* key, const char* what) {
        if (condition)
            throw Error(Status::unsupported, "{}: kerf does not run gemma4 with {}", config.where(key), what);
    };
    refuse_if(config.count("hidden_size_per_layer_input", kMaxWidth, 0) > 0, "hidden_size_per_layer_input",
              "per-layer embeddings, as in E2B and E4B");
    refuse_if(config.count("num_kv_shared_layers", kMaxLayers, 0) > 0, "num_kv_shared_layers",
              "layers that share keys and values");
    config.choice("use_bidirectional_attention", {"vision"}, "vision");  // which leaves text causal
    config.choice("hidden_activation", {"gelu_pytorch_tanh"}, "gelu_pytorch_tanh");
}

// The heads of the global layers are described by `global_*` keys in Google's configs, and by `per_layer_config` in
// those that transformers saves.
Config layer_config(const Config& config, int index, bool slides) {
    Config own = config.of_layer(index, slides ? "sliding_attention" : "full_attention");
    if (slides || config.has("per_layer_config")) return own;
    own.set("head_dim", config.size("global_head_dim", kMaxHeadDim, 512), config.spelling("global_head_dim"));
    if (const char* key = "num_global_key_value_heads"; config.flag("attention_k_eq_v", false))
        own.set("num_key_value_heads", config[key], config.spelling(key));
    return own;
}

Attention read_attention(const Module& module, bool slides) {
    const Config& config = module.config();
    const Bias bias{config.flag("attention_bias", false)};
    const bool by_default = !slides && !config.has("rope.rope_theta");
    return Attention::read(module,
                           {.rotary = read_rotary(module, by_default ? kGlobalRotary : RotaryDefaults{}, !slides),
                            .qkv_bias = bias,
                            .output_bias = bias,
                            .head_norm = Gain::plain,
                            .window = slides ? config.size("sliding_window", kMaxPositions) : 0,
                            .scale = 1,
                            .value_norm = true,
                            .keys_as_values = !slides && config.flag("attention_k_eq_v", false)});
}

Mixture read_experts(const Module& layer) {
    const Config& config = layer.config();
    const int width = config.width();
    Mixture mixture = Mixture::read(layer["router.proj"], layer["experts"],
                                    config.size("moe_intermediate_size", kMaxWidth), ExpertShape::halves);
    mixture.gating = kGeGlu;
    mixture.experts_norm = layer["pre_feedforward_layernorm_2"].norm(width, Gain::plain);
    const auto over_root = [root = std::sqrt(static_cast<float>(width))](float gain) { return gain / root; };
    mixture.router_norm = {transformed(layer["router.scale"].floats({width}), over_root), config.norm_eps()};

    // Scaling an expert's weight in the routing is scaling its output.
    const int count = static_cast<int>(mixture.routed.size());
    if (const ConstantPtr scales = layer["router.per_expert_scale"].expert_scales(count)) {
        for (int expert = 0; expert < count; ++expert) {
            WeightPtr& down = mixture.routed[expert].down.weight;
            down = times_factor(down, scales, expert);
        }
    }
    return mixture;
}

Layer read_layer(const Module& module, bool slides) {
    const Config& config = module.config();
    const auto norm = [&](const char* name) { return module[name].norm(config.width(), Gain::plain); };
    Layer layer;
    layer.mixer.before = norm("input_layernorm");
    layer.mixer.block = read_attention(module["self_attn"], slides);
    layer.mixer.after = norm("post_attention_layernorm");
    layer.joint_norm = norm("post_feedforward_layernorm");
    layer.scale = module["layer_scalar"].floats({1});
    const GatedMlp mlp{GatedMlp::read(module["mlp"], config.size("intermediate_size", kMaxWidth)).mlp, kGeGlu};
    layer.feed_forward.push_back({norm("pre_feedforward_layernorm"), mlp});
    if (config.flag("enable_moe_block", false)) {
        layer.feed_forward[0].after = norm("post_feedforward_layernorm_1");
        Branch<FeedForward>& experts = layer.feed_forward.emplace_back();
        experts.block = read_experts(module);
        experts.after = norm("post_feedforward_layernorm_2");
    }
    return layer;
}

}  // namespace

Decoder read_gemma4(const Module& model) {
    const Config& config = model.config();
    refuse_variants(config);
    const std::vector<bool> windowed = config.layers_of_type("sliding_attention");
    Decoder decoder = Decoder::read(model, Gain::plain, true, [&](const Module& layer, int index) {
        // The last layer is global, whatever the config says.
        const bool slides = index + 1 < config.layers() && (windowed.empty() ? (index + 1) % 6 != 0 : windowed[index]);
        const Config own = layer_config(config, index, slides);
        return read_layer(layer.with(own), slides);
    });
    decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.width));
    decoder.logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
    return decoder;
}

}  // namespace kerf
