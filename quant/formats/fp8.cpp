// `quant_method: fp8`: E4M3 weights with a scale for each block, or one in all. Despite its name, `weight_scale_inv`
// multiplies. Blocks at the edges are short.
#include "quant/formats/format.h"
#include "quant/formats/scaled_matrix.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

class Fp8 final : public Format {
public:
    explicit Fp8(const Json& quantization) {
        if (const std::string codes = lowercase_setting(quantization, "fmt", "e4m3");
            codes != "e4m3" && codes != "float8_e4m3fn")
            throw unsupported_setting("fmt", codes, "e4m3");
        if (!quantization["weight_block_size"].is_null()) block_ = block_setting(quantization, "weight_block_size");
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        const std::string codes = module.name + ".weight";
        return weight(module, tensors.take(codes), scales_of(tensors, codes));
    }

    std::vector<WeightPtr> stack(TensorTable& tensors, const LinearModule& module, int count) const override {
        const StoredTensor& codes = tensors.take(module.name, {"F8_E4M3"}, {count, module.rows, module.inputs});
        const StoredTensor& scales = scales_of(tensors, module.name);
        tensors.ignore(module.name + "_activation_scale");
        return each_expert(count, [&](int expert) {
            return weight(module.expert(expert), codes.slice(expert, count), scales.slice(expert, count));
        });
    }

    bool rounds_activations() const override { return true; }

private:
    static const StoredTensor& scales_of(TensorTable& tensors, const std::string& codes) {
        return tensors.take(codes + (tensors.has(codes + "_scale") ? "_scale" : "_scale_inv"));
    }

    WeightPtr weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales) const {
        return block_ ? e4m3_weight(module, codes, scales, block_->rows, block_->cols)
                      : e4m3_weight(module, codes, scales);
    }

    std::optional<BlockSize> block_;
};

}  // namespace

FormatPtr fp8_format(const Json& quantization) { return std::make_unique<Fp8>(quantization); }

}  // namespace kerf
