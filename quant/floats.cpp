#include "quant/floats.h"

#include <climits>
#include <cstring>

#include "base/error.h"

namespace kerf {
namespace {

Codes float_codes(const StoredTensor& tensor) {
    tensor.expect_dtype({"BF16", "F16", "F32"});
    return tensor.dtype == "F32" ? Codes::f32 : tensor.dtype == "F16" ? Codes::f16 : Codes::bf16;
}

}  // namespace

bool holds_floats(const StoredTensor& tensor) {
    return tensor.dtype == "BF16" || tensor.dtype == "F16" || tensor.dtype == "F32";
}

WeightPtr float_matrix(const LinearModule& module, const StoredTensor& tensor, bool transposed) {
    const WeightType type{float_codes(tensor)};
    const int rows = module.rows, inputs = module.inputs, width = code_bits(type.codes) / 8;
    tensor.expect_shape(transposed ? TensorShape{inputs, rows} : TensorShape{rows, inputs});
    const auto decode = [=](int first, WeightRows& out) {
        if (transposed) return gather_columns(tensor, width, inputs, first, out.rows, out.codes.data());
        const std::span<const uint8_t> part = tensor.bytes(first * out.code_bytes_per_row(), out.codes.size());
        std::memcpy(out.codes.data(), part.data(), part.size());
        tensor.release(part);
    };
    return decoded_weight(module.name, type, {rows, inputs, inputs}, releasing({tensor}, rows, decode));
}

ConstantPtr float_constant(const StoredTensor& tensor, const TensorShape& shape) {
    tensor.expect_shape(shape);
    const uint64_t count = checked_product(shape, 1, tensor.name);
    if (count == 0 || count > INT_MAX / 2)
        throw Error(Status::bad_file, "tensor {} has the unusable shape {}", tensor.name, shape_text(shape));
    const int size = static_cast<int>(count);
    StoredTensor flat = tensor;
    flat.shape = {size};
    const auto read = [row = float_matrix({tensor.name, 1, size}, flat)] { return dequantize(*row); };
    return std::make_shared<Constant>(Constant{tensor.name, size, read});
}

}  // namespace kerf
