// GPT-OSS: attention with sinks, windowed in every other layer, and biased experts with a clamped activation.
#include <cmath>

#include "models/architectures.h"
#include "models/blocks/rotary.h"

namespace kerf {

Decoder read_gpt_oss(const Module& model) {
    const Config& config = model.config();
    const Rotary rotary = read_rotary(model, {.theta = 150000});
    const Bias bias{config.flag("attention_bias", true)};
    const int window = config.size("sliding_window", kMaxPositions),
              hidden = config.size("intermediate_size", kMaxWidth);
    const std::vector<bool> windowed = config.layers_of_type("sliding_attention");
    const Gating gating{Gating::clamped_swiglu, static_cast<float>(config.positive("swiglu_limit", 7))};
    constexpr double kAlpha = 1.702;
    if (std::fabs(config.positive("swiglu_alpha", kAlpha) - kAlpha) > 1e-6)
        throw Error(Status::unsupported, "{} is not supported unless it is {}", config.where("swiglu_alpha"), kAlpha);

    const auto attention = [&](const Module& layer, int index) {
        const bool slides = windowed.empty() ? index % 2 == 0 : windowed[index];
        return Attention::read(
            layer["self_attn"],
            {.rotary = rotary, .qkv_bias = bias, .output_bias = bias, .sinks = true, .window = slides ? window : 0});
    };
    const auto experts = [&](const Module& layer, int) {
        Mixture mixture = Mixture::read(layer["mlp.router"], layer["mlp.experts"], hidden, ExpertShape::alternating);
        mixture.gating = gating;
        return mixture;
    };
    return Decoder::read(model, Gain::plain, attention, experts);
}

}  // namespace kerf
