// Gemma 4, dense or with experts. Every block has a norm after it too, and every layer scales its result. Most layers
// attend over a window; the others have fewer and wider heads, and may take their values from the keys' projection.
// Experts stand beside the dense MLP, not in its place. E2B and E4B give each layer an embedding of its own, and their
// last layers have no keys and values: they attend over those of the last earlier layer of their type.
#include <cmath>

#include "models/architectures.h"
#include "models/blocks/rotary.h"
#include "models/plan/weight_bytes.h"
#include "models/views.h"

namespace kerf {
namespace {

constexpr Gating kGeGlu{Gating::geglu};
constexpr RotaryDefaults kGlobalRotary{.theta = 1e6, .fraction = 0.25, .type = "proportional"};

void refuse_variants(const Config& config) {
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

// All but the attention itself.
Layer read_layer(const Module& module, int hidden) {
    const Config& config = module.config();
    const auto norm = [&](const char* name) { return module[name].norm(config.width(), Gain::plain); };
    Layer layer;
    layer.mixer.before = norm("input_layernorm");
    layer.mixer.after = norm("post_attention_layernorm");
    layer.joint_norm = norm("post_feedforward_layernorm");
    layer.scale = module["layer_scalar"].floats({1});
    const GatedMlp mlp{GatedMlp::read(module["mlp"], hidden).mlp, kGeGlu};
    layer.feed_forward.push_back({norm("pre_feedforward_layernorm"), mlp});
    if (config.flag("enable_moe_block", false)) {
        layer.feed_forward[0].after = norm("post_feedforward_layernorm_1");
        Branch<FeedForward>& experts = layer.feed_forward.emplace_back();
        experts.block = read_experts(module);
        experts.after = norm("post_feedforward_layernorm_2");
    }
    return layer;
}

// For each layer. The last is global, whatever the config says.
std::vector<bool> sliding_layers(const Config& config) {
    std::vector<bool> slides = config.layers_of_type("sliding_attention");
    while (std::ssize(slides) < config.layers()) slides.push_back((slides.size() + 1) % 6 != 0);
    slides.back() = false;
    return slides;
}

// Gives each layer from `first_sharer` on its attention, over the keys and values of an earlier one.
void share_keys_and_values(const Module& model, const std::vector<bool>& slides, int first_sharer, Decoder& decoder) {
    const Config& config = model.config();
    for (int index = first_sharer; index < config.layers(); ++index) {
        int number = first_sharer - 1;
        while (number >= 0 && slides[number] != slides[index]) --number;
        if (number < 0)
            throw Error(Status::unsupported, "{} leaves layer {} no earlier layer of its type to share keys with",
                        config.where("num_kv_shared_layers"), index);
        auto& source = std::get<Attention>(decoder.layers[number].mixer.block.value());
        source.source = number;
        decoder.layers[index].mixer.block =
            source.read_sharer(model.layer(index)["self_attn"], Bias{config.flag("attention_bias", false)});
    }
    if (model.layer(first_sharer)["self_attn.k_norm"].exists())
        model.dialect().note(
            text("not loaded: the weights for keys and values from layer {} on, where they are shared", first_sharer));
}

void read_per_layer_embeddings(const Module& model, Decoder& decoder) {
    const int usual = model["embed_tokens_per_layer"].exists() ? 256 : 0;
    const int size = model.config().count("hidden_size_per_layer_input", kMaxWidth / model.config().layers(), usual);
    if (size == 0) return;
    const Weight& table = *decoder.per_layer_embedding.emplace(PerLayerEmbedding::read(model, size)).table;
    for (int index = 0; index < std::ssize(decoder.layers); ++index)
        decoder.layers[index].own_input = PerLayerInput::read(model.layer(index), index, size);
    model.dialect().note(text("not loaded: {} ({}), whose rows are read from the file as tokens need them",
                              table.name(), bytes_text(static_cast<uint64_t>(bytes_of(table)))));
}

}  // namespace

Decoder read_gemma4(const Module& model) {
    const Config& config = model.config();
    refuse_variants(config);
    const std::vector<bool> slides = sliding_layers(config);
    const int first_sharer = config.layers() - config.count("num_kv_shared_layers", config.layers(), 0);
    Decoder decoder = Decoder::read(model, Gain::plain, true, [&](const Module& module, int index) {
        const Config own = layer_config(config, index, slides[index]);
        const bool is_double_wide = index >= first_sharer && config.flag("use_double_wide_mlp", false);
        Layer layer = read_layer(module.with(own), own.size("intermediate_size", kMaxWidth) * (is_double_wide ? 2 : 1));
        if (index < first_sharer) layer.mixer.block = read_attention(module.with(own)["self_attn"], slides[index]);
        return layer;
    });
    share_keys_and_values(model, slides, first_sharer, decoder);
    read_per_layer_embeddings(model, decoder);
    decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.width));
    decoder.logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
    return decoder;
}

}  // namespace kerf
