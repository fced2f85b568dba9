// The ways in which safetensors checkpoints are quantized: one Format for each `quant_method`.
#pragma once

#include <filesystem>

#include "base/json.h"
#include "quant/decoding.h"

namespace kerf {

// A format is asked only about modules whose tensors are not plain floats. So the lists of modules that a producer
// skipped are never consulted, which is as well: real ones often spell names otherwise than the tensors do.
class Format {
public:
    virtual ~Format() = default;

    virtual WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const = 0;

    // Experts in one tensor that has the module's name. Most formats have no such layout, and refuse.
    virtual std::vector<WeightPtr> stack(TensorTable& tensors, const LinearModule& module, int count) const;

    // Whether the producer expects the engine to quantize activations too.
    virtual bool rounds_activations() const { return false; }
};

using FormatPtr = std::unique_ptr<const Format>;

// The `quantization_config` of a model's config, completed from the side files in its folder. Null if there is none.
Json quantization_config(const Json& config, const std::filesystem::path& folder);

// Null if no format is needed. Refuses by name what kerf does not read.
FormatPtr find_format(const Json& quantization, const TensorTable& tensors);

FormatPtr gptq_format(const Json& quantization);
FormatPtr auto_round_format(const Json& quantization, const TensorTable& tensors);
FormatPtr awq_format(const Json& quantization);
FormatPtr compressed_tensors_format(const Json& quantization);
FormatPtr fp8_format(const Json& quantization);
FormatPtr modelopt_format(const Json& quantization);

// GPT-OSS's own experts, which need no config.
std::vector<WeightPtr> mxfp4_stack(TensorTable& tensors, const LinearModule& module, int count);

}  // namespace kerf
