// Llama, and the models published under its name, such as SmolLM2: grouped-query attention and a SwiGLU.
#include "models/architectures.h"
#include "models/blocks/rotary.h"

namespace kerf {

Decoder read_llama(const Module& model) {
    const Config& config = model.config();
    const Bias attention_bias{config.flag("attention_bias", false)}, mlp_bias{config.flag("mlp_bias", false)};
    const Attention::Options options{
        .rotary = read_rotary(model), .qkv_bias = attention_bias, .output_bias = attention_bias};
    const int hidden = config.size("intermediate_size", kMaxWidth);
    return Decoder::read(
        model, Gain::plain, [&](const Module& layer, int) { return Attention::read(layer["self_attn"], options); },
        [&](const Module& layer, int) { return GatedMlp::read(layer["mlp"], hidden, mlp_bias); });
}

}  // namespace kerf
