// NVIDIA's ModelOpt: NVFP4 or FP8, module by module. The dtype of the weight tells which.
#include "quant/formats/format.h"
#include "quant/formats/scaled_matrix.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

class ModelOpt final : public Format {
public:
    explicit ModelOpt(const Json& quantization) {
        if (quantization["quant_algo"].is_null()) return;  // only the KV cache is quantized
        if (lowercase_setting(quantization, "quant_algo") != "mixed_precision") {
            accept(quantization);
            return;
        }
        for (const auto& layer : quantization["quantized_layers"].object("quantization_config: quantized_layers"))
            accept(layer.second);
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        const StoredTensor& codes = tensors.take(module.name + ".weight");
        const StoredTensor& scales = tensors.take(module.name + ".weight_scale");
        if (codes.dtype != "U8") return e4m3_weight(module, codes, scales);
        return nvfp4_weight(module, codes, scales, tensors.take(module.name + ".weight_scale_2"), /*divides=*/false);
    }

    bool rounds_activations() const override { return rounds_activations_; }

private:
    // The AWQ, SVD and SmoothQuant variants look the same, but also transform the activations.
    void accept(const Json& settings) {
        const std::string algorithm = lowercase_setting(settings, "quant_algo");
        if (algorithm != "nvfp4" && algorithm != "w4a16_nvfp4" && algorithm != "fp8" &&
            algorithm != "fp8_per_channel_per_token")
            throw unsupported_setting("quant_algo", settings["quant_algo"].string(""),
                                      "NVFP4, W4A16_NVFP4, FP8 and FP8_PER_CHANNEL_PER_TOKEN");
        rounds_activations_ |= algorithm != "w4a16_nvfp4";
    }

    bool rounds_activations_ = false;
};

}  // namespace

FormatPtr modelopt_format(const Json& quantization) { return std::make_unique<ModelOpt>(quantization); }

}  // namespace kerf
