// AutoRound: integers in GPTQ's or AWQ's layout, as `packing_format` says, or MXFP4, MXFP8 and NVFP4 in that of
// compressed-tensors; with overrides for single layers in `extra_config`.
#include <algorithm>

#include "quant/formats/format.h"
#include "quant/formats/integer_layouts.h"
#include "quant/formats/module_rules.h"
#include "quant/formats/scaled_matrix.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

enum class Layout : uint8_t { gptq_v1, gptq_v2, awq };

Layout layout_of(const std::string& packing) {
    if (packing == "auto_round:auto_gptq" || packing == "auto_round:gptq" || packing == "auto") return Layout::gptq_v1;
    if (packing == "auto_round" || packing == "auto_round:gptqmodel") return Layout::gptq_v2;
    if (packing == "auto_round:auto_awq" || packing == "auto_round:awq") return Layout::awq;
    throw unsupported_setting("packing_format", packing,
                              "auto_round and its auto_gptq, gptqmodel and auto_awq variants");
}

bool has_16_bits(const Json& bits) { return bits.is_number() && bits.number("") >= 16; }

// The suffixes tell how the producer rounded, which is nothing to a reader.
bool is_float_type(const std::string& type) {
    constexpr std::string_view kKnown[] = {"mx_fp",       "mx_fp4", "mx_fp4e2m1",           "mx_fp4_rceil",
                                           "mx_fp_rceil", "mx_fp8", "mx_fp8e4m3",           "mx_fp8_rceil",
                                           "nv_fp",       "nv_fp4", "nv_fp4_with_static_gs"};
    return std::ranges::count(kKnown, type) > 0;
}

// Returns whether these settings are for floats, which they are by default if `floats`.
bool check_settings(const Json& settings, bool floats) {
    const std::string type = lowercase_setting(settings, "data_type", floats ? "mx_fp" : "int");
    if (type != "int" && !is_float_type(type))
        throw unsupported_setting("data_type", type, "AutoRound's int, MXFP4, MXFP8 and NVFP4");
    if (const Json& bits = settings["act_bits"]; type == "int" && !bits.is_null() && !has_16_bits(bits))
        throw unsupported_setting("act_bits", bits.dump(), "AutoRound's int with 16-bit activations");
    for (const char* key : {"rotation_config", "hadamard_config", "spinquant_config", "transform_config"})
        if (is_set(settings[key])) throw unsupported_setting("a", key, "only weights that are not rotated");
    return type != "int";
}

// The tensors tell the three types apart.
WeightPtr float_weight(TensorTable& tensors, const LinearModule& module) {
    constexpr int kMxGroup = 32;
    const std::string stem = module.name + ".weight";
    const StoredTensor& scales = tensors.take(stem + "_scale");
    if (!tensors.has(stem + "_packed")) return e4m3_weight(module, tensors.take(stem), scales, 1, kMxGroup);
    const StoredTensor& codes = tensors.take(stem + "_packed");
    if (!tensors.has(stem + "_global_scale")) return mxfp4_weight(module, codes, scales);
    return nvfp4_weight(module, codes, scales, tensors.take(stem + "_global_scale"), /*divides=*/true);
}

class AutoRound final : public Format {
public:
    AutoRound(const Json& quantization, const TensorTable& tensors)
        : floats_(check_settings(quantization, false)),
          rounds_activations_(quantization["act_bits"].is_number() && !has_16_bits(quantization["act_bits"])),
          packing_(lowercase_setting(quantization, "packing_format", "auto")),
          scheme_(IntegerScheme::read(quantization)) {
        if (!floats_) layout_of(packing_);  // to refuse it at once
        if (quantization["extra_config"].is_null()) return;
        for (const auto& [key, settings] : quantization["extra_config"].object("quantization_config: extra_config")) {
            if (has_16_bits(settings["bits"])) continue;
            // Nothing marks a key as a pattern, and there may be one for each expert.
            const auto is_packed = [&](const std::string& module) {
                return tensors.has(module + ".qweight") || tensors.has(module + ".weight_scale");
            };
            if (std::ranges::any_of(module_aliases(key), is_packed)) {
                rules_.add_name(key, overrides_.size());
            } else {
                rules_.add_pattern(key, false, overrides_.size());
            }
            overrides_.push_back(few_settings(settings));
        }
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        const std::optional<size_t> rule = rules_.find(module.name);
        if (rule ? check_settings(overrides_[*rule], floats_) : floats_) return float_weight(tensors, module);
        const IntegerScheme scheme = rule ? scheme_.overridden(overrides_[*rule]) : scheme_;
        const Layout layout = layout_of(packing_);
        if (layout == Layout::awq) return awq_weight(tensors, module, scheme);
        return gptq_weight(tensors, module, scheme,
                           layout == Layout::gptq_v1 ? StoredZeros::minus_one : StoredZeros::exact);
    }

    bool rounds_activations() const override { return rounds_activations_; }

private:
    bool floats_, rounds_activations_;
    std::string packing_;
    IntegerScheme scheme_;
    ModuleRules rules_;
    std::vector<Json> overrides_;
};

}  // namespace

FormatPtr auto_round_format(const Json& quantization, const TensorTable& tensors) {
    return std::make_unique<AutoRound>(quantization, tensors);
}

}  // namespace kerf
