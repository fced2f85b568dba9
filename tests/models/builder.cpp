#include "tests/models/builder.h"

#include <cmath>

#include "base/numeric.h"
#include "base/text.h"

namespace kerf::test {
namespace {

constexpr double kInt4Spread = 4.6, kE2m1Spread = 2.9;  // of uniform codes

constexpr const char* kQuantizationConfigs[] = {
    "null",
    R"({"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq", "bits": 4, "group_size": 128,
        "sym": true, "data_type": "int", "block_name_to_quantize": "model.language_model.layers",
        "extra_config": {"shared_expert_gate": {"bits": 16, "data_type": "fp"}}})",
    R"({"quant_method": "compressed-tensors", "format": "pack-quantized", "ignore": ["lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"], "input_activations": null,
            "weights": {"num_bits": 4, "type": "int", "symmetric": true, "strategy": "group", "group_size": 64}}}})",
    R"({"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized", "ignore": ["lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"],
            "weights": {"num_bits": 4, "type": "float", "symmetric": true, "strategy": "group", "group_size": 32},
            "input_activations": {"num_bits": 4, "type": "float", "symmetric": true, "strategy": "group",
                                  "group_size": 32, "dynamic": true}}}})",
};

}  // namespace

CheckpointBuilder::CheckpointBuilder(const Json& config, Format format, std::string prefix)
    : files{config},
      config_(config),
      format_(format),
      prefix_(std::move(prefix)),
      type_(config["model_type"].string("model_type")),
      hybrid_(!config["linear_num_key_heads"].is_null()),
      width_(size("hidden_size")) {
    if (format != bf16) files.config.set("quantization_config", Json::parse(kQuantizationConfigs[format], "a config"));
    const double embedding_scale = type_.starts_with("gemma4") ? std::sqrt(width_) : 1;
    floats(prefix_ + "embed_tokens.weight", 0, std::sqrt(3) / embedding_scale, {size("vocab_size"), width_});
    linear_as(bf16, "lm_head", size("vocab_size"), width_);
    norm(prefix_ + "norm", width_);
    for (int layer = 0; layer < size("num_hidden_layers"); ++layer)
        for (const char* name : {"input_layernorm", "post_attention_layernorm"}) norm(module(layer, name), width_);
}

int CheckpointBuilder::size(const char* key) const { return static_cast<int>(config_[key].integer(key)); }

std::string CheckpointBuilder::module(int layer, const char* name) const {
    return text("{}layers.{}.{}", prefix_, layer, name);
}

void CheckpointBuilder::floats(const std::string& name, double mean, double spread, const Shape& shape) {
    files.tensors[name] = stored(seeded_floats(name, mean, spread, shape));
}

void CheckpointBuilder::norm(const std::string& name, int width) {
    floats(name + ".weight", hybrid_ ? 0 : 1, 0.5, {width});
}

void CheckpointBuilder::linear_as(Format format, const std::string& name, int rows, int inputs, double gain) {
    const double deviation = gain / std::sqrt(inputs);
    auto& tensors = files.tensors;
    if (format == bf16) {
        floats(name + ".weight", 0, deviation * std::sqrt(3), {rows, inputs});
    } else if (format == autoround) {  // its scales have either sign, and it stores each zero point, 8, as 7
        const int groups = ceil_div(inputs, 128), words = ceil_div(rows, 8);
        tensors[name + ".qweight"] = seeded_codes(name, "I32", {inputs / 8, rows});
        tensors[name + ".qzeros"] = {"I32", {groups, words}, std::string(size_t{4} * groups * words, '\x77')};
        tensors[name + ".scales"] =
            stored(seeded_floats(name + ".scales", 0, deviation * std::sqrt(3) / kInt4Spread, {groups, rows}), "F16");
    } else if (format == w4a16) {
        const int64_t shape[] = {rows, inputs};
        tensors[name + ".weight_shape"] = {"I64", {2}, {reinterpret_cast<const char*>(shape), sizeof shape}};
        StoredTensor& packed = tensors[name + ".weight_packed"] = seeded_codes(name, "I32", {rows, inputs / 8});
        // With positive scales, uniform codes from -8 to 7 would add one offset to all outputs. So -8 becomes 0.
        for (char& pair : packed.bytes)
            pair = static_cast<char>(pair | ((pair & 0x0f) == 0 ? 0x08 : 0) | ((pair & 0xf0) == 0 ? 0x80 : 0));
        floats(name + ".weight_scale", deviation / kInt4Spread, deviation / kInt4Spread / 2, {rows, inputs / 64});
    } else {
        tensors[name + ".weight_packed"] = seeded_codes(name, "U8", {rows, inputs / 2});
        StoredTensor& scales = tensors[name + ".weight_scale"] =
            seeded_codes(name + ".scale", "U8", {rows, inputs / 32});
        const int exponent = 127 + static_cast<int>(std::lround(std::log2(deviation / kE2m1Spread)));
        for (char& scale : scales.bytes) scale = static_cast<char>(exponent - (scale & 1));
    }
}

void CheckpointBuilder::attention(int layer) {
    const std::string name = module(layer, "self_attn.");
    const int head_dim = size("head_dim"), heads = size("num_attention_heads");
    const int queries = heads * head_dim, keys = size("num_key_value_heads") * head_dim;
    const auto projection = [&](const char* part, int rows, int inputs, double gain) {
        linear(name + part, rows, inputs, gain);
        if (type_ == "gpt_oss") floats(name + part + ".bias", 0, 0.5, {rows});
    };
    projection("q_proj", hybrid_ ? 2 * queries : queries, width_, 1);
    projection("k_proj", keys, width_, 1);
    projection("v_proj", keys, width_, 1);
    projection("o_proj", width_, queries, hybrid_ ? 3 : 1.5);  // attention averages its values, and a gate halves them
    if (type_ == "gpt_oss") return floats(name + "sinks", 1, 1, {heads});
    for (const char* part : {"q_norm", "k_norm"}) norm(name + part, head_dim);
}

void CheckpointBuilder::delta_net(int layer) {
    const std::string name = module(layer, "linear_attn.");
    const int heads = size("linear_num_value_heads"), values = heads * size("linear_value_head_dim");
    const int channels = 2 * size("linear_num_key_heads") * size("linear_key_head_dim") + values;
    if (type_ == "qwen3_next") {
        linear(name + "in_proj_qkvz", channels + values, width_);
        linear(name + "in_proj_ba", 2 * heads, width_);
    } else {
        linear(name + "in_proj_qkv", channels, width_);
        linear(name + "in_proj_z", values, width_);
        for (const char* part : {"in_proj_b", "in_proj_a"}) linear(name + part, heads, width_);
    }
    floats(name + "conv1d.weight", 0, 1, {channels, 1, size("linear_conv_kernel_dim")});
    floats(name + "A_log", -2, 2, {heads});
    floats(name + "dt_bias", 0, 0.5, {heads});
    floats(name + "norm.weight", 1, 0.5, {size("linear_value_head_dim")});
    linear(name + "out_proj", width_, values);
}

void CheckpointBuilder::swiglu(const std::string& name, int hidden) {
    for (const char* part : {".gate_proj", ".up_proj"}) linear(name + part, hidden, width_);
    linear(name + ".down_proj", width_, hidden, 1.5);
}

void CheckpointBuilder::mlp(int layer) { swiglu(module(layer, "mlp"), size("intermediate_size")); }

void CheckpointBuilder::experts(int layer) {
    const std::string name = module(layer, "mlp.");
    if (type_ == "gpt_oss") return gpt_oss_experts(name);
    linear_as(bf16, name + "gate", size("num_experts"), width_);
    linear_as(bf16, name + "shared_expert_gate", 1, width_);
    swiglu(name + "shared_expert", size("shared_expert_intermediate_size"));
    for (int e = 0; e < size("num_experts"); ++e) swiglu(text("{}experts.{}", name, e), size("moe_intermediate_size"));
}

void CheckpointBuilder::gemma_layer(int layer, bool global) {
    const std::string name = module(layer, "");
    const int head_dim = size(global ? "global_head_dim" : "head_dim"),
              queries = size("num_attention_heads") * head_dim;
    const int keys = size(global ? "num_global_key_value_heads" : "num_key_value_heads") * head_dim;
    linear(name + "self_attn.q_proj", queries, width_);
    linear(name + "self_attn.k_proj", keys, width_);
    if (!global) linear(name + "self_attn.v_proj", keys, width_);
    linear(name + "self_attn.o_proj", width_, queries);
    const double gain = std::pow(head_dim, -0.25), root = std::sqrt(width_);  // nothing else scales the scores
    for (const char* part : {"q", "k"})
        floats(text("{}self_attn.{}_norm.weight", name, part), gain, gain / 2, {head_dim});

    mlp(layer);
    for (const char* part : {"pre_feedforward_layernorm", "post_feedforward_layernorm"}) norm(name + part, width_);
    floats(name + "layer_scalar", 0.625, 0.25, {1});
    if (config_["enable_moe_block"] != Json(true)) return;

    const int count = size("num_experts");
    for (int e = 0; e < count; ++e) swiglu(text("{}experts.{}", name, e), size("moe_intermediate_size"));
    linear_as(bf16, name + "router.proj", count, width_);
    floats(name + "router.scale", root, root / 2, {width_});
    floats(name + "router.per_expert_scale", 1, 0.5, {count});
    for (const char* part :
         {"pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2"})
        norm(name + part, width_);
}

// As llm-compressor leaves them: gate_proj and up_proj are the halves of a matrix whose odd rows are the up rows.
void CheckpointBuilder::gpt_oss_experts(const std::string& name) {
    const int count = size("num_local_experts"), hidden = size("intermediate_size");
    linear_as(bf16, name + "router", count, width_);
    floats(name + "router.bias", 0, 0.5, {count});
    for (int e = 0; e < count; ++e) {
        const std::string expert = text("{}experts.{}", name, e);
        swiglu(expert, hidden);
        floats(expert + ".down_proj.bias", 0, 0.5, {width_});
        for (const std::string& half : {expert + ".gate_proj.bias", expert + ".up_proj.bias"}) {
            FloatTensor bias = seeded_floats(half, 0, 0.5, {hidden});
            for (int odd = 1; odd < hidden; odd += 2) bias.values[odd] -= 0.75F;
            files.tensors[half] = stored(bias);
        }
    }
}

}  // namespace kerf::test
