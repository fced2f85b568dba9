#include "quant/formats/scaled_matrix.h"

#include <algorithm>

#include "base/error.h"

namespace kerf {
namespace {

using Kind = ScaledMatrix::Kind;

Codes code_type(const ScaledMatrix& matrix) {
    if (matrix.kind != Kind::integer) return matrix.kind == Kind::e2m1 ? Codes::e2m1 : Codes::e4m3;
    constexpr Codes by_bits[] = {Codes::int2, Codes::int3, Codes::int4, Codes::int5,
                                 Codes::int6, Codes::int8, Codes::int8};
    KERF_ASSERT(matrix.bits >= 2 && matrix.bits <= 8);
    return by_bits[matrix.bits - 2];
}

// Only E2M1 codes keep scales of one byte. For the others, bf16 holds every E8M0.
Scales scale_type(const ScaledMatrix& matrix) {
    const std::string_view dtype = matrix.scales.dtype;
    if (matrix.kind == Kind::e2m1) return dtype == "F8_E4M3" ? Scales::e4m3 : Scales::e8m0;
    if (matrix.grouping.count() == 1 && !matrix.read_zeros) return Scales::none;
    return dtype == "F32" ? Scales::f32 : dtype == "F16" ? Scales::f16 : Scales::bf16;
}

// out[row, i] = in[row, sources[i]], and 0 where that is -1.
template <class T>
void select_columns(const std::vector<T>& in, size_t rows, const std::vector<int>& sources, std::vector<T>& out) {
    const size_t width = in.size() / rows;
    T* next = out.data();
    for (const T* row = in.data(); row != in.data() + in.size(); row += width)
        for (const int source : sources) *next++ = source < 0 ? T() : row[source];
}

// [count, groups]
std::vector<float> read_scales(const ScaledMatrix& matrix, int first, int count) {
    const StoredTensor& tensor = matrix.scales;
    const size_t groups = matrix.grouping.count(), width = float_width(tensor.dtype);
    std::vector<float> scales(count * groups);
    if (matrix.scales_transposed) {
        std::vector<uint8_t> stored(scales.size() * width);
        gather_columns(tensor, width, groups, first, count, stored.data());
        widen_floats(tensor.dtype, stored.data(), scales.size(), scales.data());
    } else {
        for (int row = 0; row < count; ++row) {
            const auto stored = tensor.bytes((first + row) / matrix.block_rows * groups * width, groups * width);
            widen_floats(tensor.dtype, stored.data(), groups, &scales[row * groups]);
        }
    }
    expect_finite_scales(scales, tensor);
    return scales;
}

void read_codes(const ScaledMatrix& matrix, const ColumnLayout& layout, int first, WeightRows& out) {
    if (layout.order.empty()) {
        matrix.read_codes(first, out.rows, out.codes.data());
    } else {
        std::vector<uint8_t> stored(static_cast<size_t>(out.rows) * matrix.module.inputs);
        matrix.read_codes(first, out.rows, stored.data());
        select_columns(stored, out.rows, layout.order, out.codes);
    }
    if (matrix.bits == 7 && !matrix.read_zeros)
        for (uint8_t& code : out.codes) code += 64;  // from the middle of 7 bits to that of 8
    if (matrix.kind == Kind::e4m3) expect_no_e4m3_nan(out.codes, matrix.codes);
}

// The layout is worked out anew for each strip: that costs as much as a few rows, and keeps 100,000 experts small.
void decode(const ScaledMatrix& matrix, int first, WeightRows& out) {
    const ColumnLayout layout = lay_out_columns(matrix.grouping);
    KERF_ASSERT(layout.cols == out.cols && layout.group == out.type.group);
    read_codes(matrix, layout, first, out);

    std::vector<float> scales = read_scales(matrix, first, out.rows);
    if (out.type.scales == Scales::none) {
        out.row_scales = std::move(scales);
    } else {
        select_columns(scales, out.rows, layout.sources, out.scales);
    }
    if (matrix.read_zeros) {
        std::vector<uint8_t> zeros(static_cast<size_t>(out.rows) * matrix.grouping.count());
        matrix.read_zeros(first, out.rows, zeros.data());
        select_columns(zeros, out.rows, layout.sources, out.zeros);
    }
    if (matrix.global_scale) {
        const float global = float_at(*matrix.global_scale, 0);
        for (float& scale : out.row_scales) scale = matrix.global_scale_divides ? scale / global : scale * global;
        expect_finite_scales(out.row_scales, *matrix.global_scale);
    }
}

ScaledMatrix e2m1_matrix(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales, int group) {
    codes.expect_dtype({"U8"});
    codes.expect_shape({module.rows, ceil_div<int64_t>(module.inputs, 2)});
    return {.module = module,
            .kind = Kind::e2m1,
            .grouping = Grouping::of(module.inputs, group),
            .codes = codes,
            .read_codes = packed_rows(module, codes, {4}),
            .scales = scales};
}

}  // namespace

WeightPtr scaled_weight(ScaledMatrix matrix) {
    const LinearModule module = matrix.module;
    const int64_t groups = matrix.grouping.count(), scale_rows = ceil_div<int64_t>(module.rows, matrix.block_rows);
    if (matrix.kind == Kind::integer) matrix.scales.expect_dtype({"F16", "BF16", "F32"});
    if (matrix.kind == Kind::e4m3) matrix.scales.expect_dtype({"F32", "BF16", "F16", "F8_E8M0", "U8"});
    matrix.scales.expect_shape(matrix.scales_transposed ? TensorShape{groups, scale_rows}
                                                        : TensorShape{scale_rows, groups});

    const ColumnLayout layout = lay_out_columns(matrix.grouping);
    const WeightType type{code_type(matrix), scale_type(matrix),
                          matrix.read_zeros ? Offsets::zero_point : Offsets::none, layout.group};
    const auto held = std::make_shared<const ScaledMatrix>(std::move(matrix));
    return decoded_weight(module.name, type, {module.rows, module.inputs, layout.cols, !layout.order.empty()},
                          releasing({held->codes, held->scales}, module.rows,
                                    [held](int first, WeightRows& out) { decode(*held, first, out); }),
                          [held] { return lay_out_columns(held->grouping).order; });
}

ByteRows packed_rows(const LinearModule& module, const StoredTensor& tensor, Packing packing) {
    return [tensor, packing, row_bytes = tensor.size / module.rows, inputs = module.inputs](int first, int count,
                                                                                            uint8_t* out) {
        const std::span<const uint8_t> part = tensor.bytes(first * row_bytes, count * row_bytes);
        packing.unpack(part.data(), row_bytes, count, inputs, out);
        tensor.release(part);
    };
}

WeightPtr e4m3_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales, int block_rows,
                      int block_cols) {
    codes.expect_dtype({"F8_E4M3"});
    codes.expect_shape({module.rows, module.inputs});
    return scaled_weight({.module = module,
                          .kind = Kind::e4m3,
                          .grouping = Grouping::of(module.inputs, block_cols),
                          .codes = codes,
                          .read_codes = packed_rows(module, codes, {8}),
                          .scales = scales,
                          .block_rows = block_rows < 0 ? module.rows : block_rows});
}

WeightPtr e4m3_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales) {
    return e4m3_weight(module, codes, scales, scales.has_shape({}) ? -1 : 1, -1);
}

WeightPtr mxfp4_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales) {
    scales.expect_dtype({"U8", "F8_E8M0"});
    return scaled_weight(e2m1_matrix(module, codes, scales, 32));
}

WeightPtr nvfp4_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales,
                       const StoredTensor& global_scale, bool divides) {
    scales.expect_dtype({"F8_E4M3"});
    global_scale.expect_dtype({"F32", "BF16", "F16"});
    global_scale.expect_shape({1});
    ScaledMatrix matrix = e2m1_matrix(module, codes, scales, 16);
    matrix.global_scale = global_scale;
    matrix.global_scale_divides = divides;
    return scaled_weight(std::move(matrix));
}

}  // namespace kerf
