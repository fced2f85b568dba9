#include "quant/floats.h"

#include <algorithm>
#include <climits>

#include "ggml/base/error.h"
#include "ggml/base/numeric.h"
#include "quant/decoding.h"

namespace kerf {
namespace {

Codes float_codes(const StoredTensor& tensor) {
    tensor.expect_dtype({"BF16", "F16", "F32"});
    return tensor.dtype == "F32" ? Codes::f32 : tensor.dtype == "F16" ? Codes::f16 : Codes::bf16;
}

// out[row, col] = in[col, row], where `in` has `stride` elements of `Width` bytes to a line.
template <size_t Width>
void transpose(const uint8_t* in, size_t stride, size_t rows, size_t cols, uint8_t* out) {
    constexpr size_t tile = 32;  // lines of `in` that stay in cache while every row takes its element from them
    for (size_t begin = 0; begin < cols; begin += tile)
        for (size_t row = 0; row < rows; ++row)
            for (size_t col = begin; col < std::min(begin + tile, cols); ++col)
                std::memcpy(out + (row * cols + col) * Width, in + (col * stride + row) * Width, Width);
}

}  // namespace

bool holds_floats(const StoredTensor& tensor) {
    return tensor.dtype == "BF16" || tensor.dtype == "F16" || tensor.dtype == "F32";
}

WeightPtr float_matrix(std::string name, const StoredTensor& tensor, int index, int rows, int inputs, bool transposed) {
    const WeightType type{float_codes(tensor)};
    const size_t width = code_bits(type.codes) / 8, matrix_bytes = width * rows * inputs;
    return decoded_weight(std::move(name), type, {rows, inputs, inputs}, [=](int first, WeightRows& out) {
        const std::span<const uint8_t> matrix = tensor.bytes(index * matrix_bytes, matrix_bytes);
        if (transposed) {
            (width == 2 ? transpose<2> : transpose<4>)(&matrix[first * width], rows, out.rows, inputs,
                                                       out.codes.data());
            if (first + out.rows == rows) tensor.release(matrix);  // every strip touches all of it
        } else {
            const std::span<const uint8_t> part = matrix.subspan(first * width * inputs, out.codes.size());
            std::memcpy(out.codes.data(), part.data(), part.size());
            tensor.release(part);
        }
    });
}

ConstantPtr float_constant(const StoredTensor& tensor, const TensorShape& shape) {
    float_codes(tensor);
    tensor.expect_shape(shape);
    const uint64_t count = checked_product(shape, 1, tensor.name);
    if (count == 0 || count > INT_MAX / 2)
        throw Error(Status::bad_file, "tensor {} has the unusable shape {}", tensor.name, shape_text(shape));
    const int size = static_cast<int>(count);
    const auto read = [=] { return dequantize(*float_matrix(tensor.name, tensor, 0, 1, size, false)); };
    return std::make_shared<Constant>(Constant{tensor.name, size, read});
}

}  // namespace kerf
