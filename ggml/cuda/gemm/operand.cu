// The prologue of a GEMM: applies the norm and the gate to the input, reorders its columns, and rounds it to f16 or to
// 8 bits. A block takes a row, and a thread eight neighbouring columns at a time.
#include <algorithm>

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kMostThreads = 1024;

// The row's range must be known before it is written. This many rounds of columns wait in registers, and any further
// ones are evaluated twice.
constexpr int kHeldRounds = 3;

struct Eight {
    float value[8];
};

// `Aligned` promises no order, and a row that suits vector loads.
template <bool Aligned>
class RowReader {
public:
    __device__ __forceinline__ RowReader(const Input& input, const Matrix& matrix, int64_t row)
        : input_(input), order_(matrix.order), cols_(order_ ? matrix.cols() : input.width), first_(row * input.width) {}

    // By a whole warp. A norm over the whole row is left out, but for its gain: its 1 / rms goes into the row's scale.
    __device__ __forceinline__ Eight evaluate(int col, float& squares) const {
        const NormView& norm = input_.norm;
        Eight x = load(input_.x + first_, col);
        const Eight gate = input_.gate ? load(input_.gate + first_, col) : Eight{};
        if (norm.gain) {
            const bool per_head = norm.size != input_.width;
            const Eight gain = load(norm.gain, per_head ? col & (norm.size - 1) : col);
            float own = 0;
#pragma unroll
            for (const float value : x.value) own += value * value;
            squares += own;
            for (int offset = 1; per_head && 8 * offset < norm.size; offset *= 2)
                own += __shfl_xor_sync(kWholeWarp, own, offset);
            const float scale = per_head ? rsqrtf(own / norm.size + norm.eps) : 1;
#pragma unroll
            for (int i = 0; i < 8; ++i) x.value[i] = x.value[i] * scale * gain.value[i];
        }
        if (input_.gate) apply_any_gating(input_.gating, gate.value, x.value);
        return x;
    }

private:
    // Zeros past the row's end, and for filler.
    __device__ __forceinline__ Eight load(const float* row, int col) const {
        Eight out{};
        if (col >= cols_) return out;
        if constexpr (Aligned) {
            const float4 a = *reinterpret_cast<const float4*>(row + col),
                         b = *reinterpret_cast<const float4*>(row + col + 4);
            out = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        } else {
#pragma unroll
            for (int i = 0; i < 8; ++i)
                if (const int from = col + i >= cols_ ? -1 : order_ ? order_[col + i] : col + i; from >= 0)
                    out.value[i] = row[from];
        }
        return out;
    }

    const Input& input_;
    const int* const order_;
    const int cols_;
    const int64_t first_;
};

__device__ __forceinline__ float largest_of(const Eight& x) {
    float largest = 0;
#pragma unroll
    for (const float value : x.value) largest = fmaxf(largest, fabsf(value));
    return largest;
}

__device__ __forceinline__ uint4 to_f16(const Eight& x, float up) {
    const auto pair = [&](int i) {
        return pack2(x.value[operand_column(i)] * up, x.value[operand_column(i + 1)] * up);
    };
    return {pair(0), pair(2), pair(4), pair(6)};
}

// By a whole warp. Each 32 columns have a scale of their own, so an outlier coarsens only its 31 neighbours.
__device__ __forceinline__ void store_int8(const Eight& x, float up, int col, Int8KTile* row) {
    float invalid = 0;  // a NaN or an infinity travels in the scale
#pragma unroll
    for (const float value : x.value) invalid += value * 0;
    const float largest = warp_max<4>(largest_of(x)) * up, to_code = largest > 1e-30F ? 127 / largest : 0;
    const float scale = largest / 127 + warp_sum<4>(invalid);
    uint32_t words[2] = {};
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const int code = __float2int_rn(x.value[i] * up * to_code);
        words[i / 4] |= static_cast<uint32_t>(code & 0xff) << i % 4 * 8;
        sum += code;
    }
    sum += __shfl_xor_sync(kWholeWarp, sum, 1);
    if (!row) return;
    const int k_tile = col / kTileCols, within = col % kTileCols;
    *reinterpret_cast<uint2*>(row[k_tile].codes + within) = {words[0], words[1]};
    if (within % 32 == 0) row[k_tile].scales[within / 32] = scale;
    if (within % 16 == 0)
        row[k_tile | 1].means[col % kUnitCols / 16] = __half_as_ushort(__float2half_rn(sum * scale / 16));
}

template <bool Aligned>
__global__ void __launch_bounds__(kMostThreads)
    make_operand(const __grid_constant__ OperandSource source, const Operand out) {
    if (!source.holds_next) release_next_kernel();
    const Input& input = source.input;
    if (kMayStartEarly && blockIdx.x == 0) prefetch_floats(input.norm.gain, input.norm.size);
    await_inputs();
    release_next_kernel();
    const RowReader<Aligned> reader(input,
                                    source.experts ? source.table[3 * source.experts[blockIdx.x]] : source.matrix,
                                    source.rows ? source.rows[blockIdx.x] : blockIdx.x);
    const int cols = out.units * kUnitCols, stride = 8 * blockDim.x, own = 8 * threadIdx.x;
    const auto warp_has = [&](int col) { return col - 8 * lane() < cols; };

    Eight held[kHeldRounds] = {};
    float squares = 0, largest = 0;
#pragma unroll
    for (int round = 0; round < kHeldRounds; ++round)
        if (warp_has(own + round * stride)) held[round] = reader.evaluate(own + round * stride, squares);
#pragma unroll
    for (const Eight& x : held) largest = fmaxf(largest, largest_of(x));
#pragma unroll 1
    for (int col = own + kHeldRounds * stride; warp_has(col); col += stride)
        largest = fmaxf(largest, largest_of(reader.evaluate(col, squares)));
    const float2 whole = across_block(float2{largest, squares}, float2{0, 0}, [](float2 v) {
        return float2{warp_max(v.x), warp_sum(v.y)};
    });
    const RangeScale range(whole.x);
    if (threadIdx.x == 0) {
        const bool normed = input.norm.gain && input.norm.size == input.width;
        out.scales[blockIdx.x] = range.down * (normed ? rsqrtf(whole.y / input.width + input.norm.eps) : 1);
    }

    uint8_t* const row = out.values + int64_t{blockIdx.x} * out.row_bytes();
    const auto store = [&](const Eight& x, int col) {
        if (out.int8) return store_int8(x, range.up, col, col < cols ? reinterpret_cast<Int8KTile*>(row) : nullptr);
        if (col < cols) reinterpret_cast<uint4*>(row)[col / 8] = to_f16(x, range.up);
    };
#pragma unroll
    for (int round = 0; round < kHeldRounds; ++round)
        if (warp_has(own + round * stride)) store(held[round], own + round * stride);
#pragma unroll 1
    for (int col = own + kHeldRounds * stride; warp_has(col); col += stride) store(reader.evaluate(col, squares), col);
}

}  // namespace

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out) {
    // With few rows only latency counts, so a thread takes fewer columns. The block leaves half of the registers to
    // the GEMM, which then starts beside it.
    const auto threads_for = [&](int rounds) { return 32 * blocks_for(out.units * kUnitCols, 8 * 32 * rounds); };
    const int threads =
        std::min(std::max(threads_for(kHeldRounds), rows <= 256 ? std::min(threads_for(1), 256) : 0), kMostThreads);
    if (source.experts || source.matrix.order || source.input.width % 8)
        return launch<make_operand<false>>(stream, rows, threads, 0, source, out);
    launch<make_operand<true>>(stream, rows, threads, 0, source, out);
}

}  // namespace kerf::cuda
