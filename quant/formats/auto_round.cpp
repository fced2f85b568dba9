// AutoRound: GPTQ's or AWQ's layout, as `packing_format` says, with overrides for single layers in `extra_config`.
#include <algorithm>

#include "quant/formats/format.h"
#include "quant/formats/integer_layouts.h"
#include "quant/formats/module_rules.h"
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

bool has_16_bits(const Json& bits) { return bits.is_integer() && bits.integer("") >= 16; }

void expect_integer_weights_only(const Json& settings) {
    if (const std::string type = lowercase_setting(settings, "data_type", "int"); type != "int")
        throw unsupported_setting("data_type", type, "AutoRound's int");
    if (const Json& bits = settings["act_bits"]; !bits.is_null() && !has_16_bits(bits))
        throw unsupported_setting("act_bits", bits.dump(), "AutoRound with 16-bit activations");
    if (is_set(settings["rotation_config"]))
        throw unsupported_setting("a", "rotation_config", "only weights that are not rotated");
}

class AutoRound final : public Format {
public:
    AutoRound(const Json& quantization, const TensorTable& tensors) {
        expect_integer_weights_only(quantization);
        layout_ = layout_of(lowercase_setting(quantization, "packing_format", "auto"));
        scheme_ = IntegerScheme::read(quantization);
        if (quantization["extra_config"].is_null()) return;
        for (const auto& [key, settings] : quantization["extra_config"].object("quantization_config: extra_config")) {
            if (has_16_bits(settings["bits"])) continue;
            // Nothing marks a key as a pattern, and there may be one for each expert.
            const auto is_packed = [&](const std::string& module) { return tensors.has(module + ".qweight"); };
            if (std::ranges::any_of(module_aliases(key), is_packed)) {
                rules_.add_name(key, overrides_.size());
            } else {
                rules_.add_pattern(key, false, overrides_.size());
            }
            overrides_.push_back(few_settings(settings));
        }
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        IntegerScheme scheme = scheme_;
        if (const std::optional<size_t> rule = rules_.find(module.name)) {
            expect_integer_weights_only(overrides_[*rule]);
            scheme = scheme.overridden(overrides_[*rule]);
        }
        if (layout_ == Layout::awq) return awq_weight(tensors, module, scheme);
        return gptq_weight(tensors, module, scheme,
                           layout_ == Layout::gptq_v1 ? StoredZeros::minus_one : StoredZeros::exact);
    }

private:
    Layout layout_ = Layout::gptq_v1;
    IntegerScheme scheme_;
    ModuleRules rules_;
    std::vector<Json> overrides_;
};

}  // namespace

FormatPtr auto_round_format(const Json& quantization, const TensorTable& tensors) {
    return std::make_unique<AutoRound>(quantization, tensors);
}

}  // namespace kerf
