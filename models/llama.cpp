// Llama, and the models published under its name, such as SmolLM2: grouped-query attention and a SwiGLU.
// SmolLM3 is Llama with no RoPE in every fourth layer.
#include <algorithm>

#include "models/architectures.h"
#include "models/blocks/rotary.h"

namespace kerf {
namespace {

// `has_rope` is by layer.
Decoder read_layers(const Module& model, const Rotary& rotary, const std::vector<bool>& has_rope,
                    bool tied_by_default) {
    const Config& config = model.config();
    const Bias attention_bias{config.flag("attention_bias", false)}, mlp_bias{config.flag("mlp_bias", false)};
    const int hidden = config.size("intermediate_size", kMaxWidth);
    const auto attention = [&](const Module& layer, int index) {
        return Attention::read(
            layer["self_attn"],
            {.rotary = has_rope[index] ? rotary : Rotary(), .qkv_bias = attention_bias, .output_bias = attention_bias});
    };
    const auto mlp = [&](const Module& layer, int) { return GatedMlp::read(layer["mlp"], hidden, mlp_bias); };
    return Decoder::read(model, Gain::plain, attention, mlp, tied_by_default);
}

// Despite its name, `no_rope_layers` is 1 for a layer that has RoPE.
std::vector<bool> layers_with_rope(const Config& config) {
    const int interval = config.size("no_rope_layer_interval", kMaxLayers, 4);
    std::vector<bool> has_rope(config.layers());
    for (int layer = 0; layer < config.layers(); ++layer) has_rope[layer] = (layer + 1) % interval != 0;
    if (!config.has("no_rope_layers")) return has_rope;

    const std::string where = config.where("no_rope_layers");
    const Json::Array& flags = config["no_rope_layers"].array(where);
    if (flags.size() < has_rope.size())
        throw Error(Status::bad_file, "{} has {} entries for {} layers", where, flags.size(), has_rope.size());
    for (size_t layer = 0; layer < has_rope.size(); ++layer)
        has_rope[layer] = flags[layer].is_bool() ? flags[layer].boolean(where) : flags[layer].integer(where) != 0;
    return has_rope;
}

}  // namespace

Decoder read_llama(const Module& model) {
    return read_layers(model, read_rotary(model), std::vector(model.config().layers(), true),
                       /*tied_by_default=*/false);
}

Decoder read_smollm3(const Module& model) {
    const Config& config = model.config();
    const std::vector<bool> slides = config.layers_of_type("sliding_attention");
    if (slides.empty() ? config.flag("use_sliding_window", false) && config.has("sliding_window")
                       : std::count(slides.begin(), slides.end(), true) > 0)
        throw Error(Status::unsupported, "{}: kerf does not run smollm3 with a sliding window",
                    config.where(slides.empty() ? "use_sliding_window" : "layer_types"));
    return read_layers(model, read_rotary(model, {.theta = 2'000'000}), layers_with_rope(config),
                       /*tied_by_default=*/true);
}

}  // namespace kerf
