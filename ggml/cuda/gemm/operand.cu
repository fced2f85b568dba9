// The prologue of a GEMM: applies the norm and the gate to the input, reorders its columns, and rounds it to f16 or to
// 8 bits. A block takes a row, and a thread eight neighbouring columns at a time.
#include <algorithm>

#include "ggml/cuda/device/eight.cuh"
#include "ggml/cuda/gemm/kernels.h"

namespace kerf::cuda {
namespace {

// What the input needs before it is rounded. `ragged` also takes an order of columns, and any width.
enum class Prologue : uint8_t { none, aligned, ragged };

// The row's range must be known before it is written, so its columns wait in registers. One round of them for each
// thread is quickest. A wider row has three, and any further ones are evaluated twice.
constexpr int kMostHeldRounds = 3;

// A gate and a norm's gain take registers.
constexpr int most_threads(Prologue prologue, int rounds) {
    return rounds == 1 ? 768 : prologue == Prologue::none ? 1024 : 512;
}

template <Prologue P>
class RowReader {
public:
    __device__ __forceinline__ RowReader(const Input& input, const Matrix& matrix, int64_t row)
        : input_(input), columns_(matrix, input.width), first_(row * input.width) {}

    // By a whole warp, which issues all loads before it uses any. A norm over the whole row is left out, but for its
    // gain: its 1 / rms goes into the row's scale.
    template <int Rounds>
    __device__ __forceinline__ void evaluate(int col, int stride, Eight (&x)[Rounds], float& squares) const {
        constexpr bool kAligned = P != Prologue::ragged;
#pragma unroll
        for (int i = 0; i < Rounds; ++i) x[i] = columns_.load<kAligned>(input_.x + first_, col + i * stride);
        if constexpr (P != Prologue::none) {
            const NormView& norm = input_.norm;
            Eight gates[Rounds], gains[Rounds];
#pragma unroll
            for (int i = 0; i < Rounds; ++i, col += stride) {
                gates[i] = columns_.load<kAligned>(input_.gate + first_, col, input_.gate);
                gains[i] = columns_.load<kAligned>(norm.gain, per_head() ? col & (norm.size - 1) : col, norm.gain);
            }
            if (norm.gain) normalize(x, gains, squares);
            using Floats = float[8 * Rounds];
            if (input_.gate)
                apply_any_gating(input_.gating, reinterpret_cast<Floats&>(gates), reinterpret_cast<Floats&>(x));
        }
    }

private:
    __device__ __forceinline__ bool per_head() const { return input_.norm.size != input_.width; }

    template <int Rounds>
    __device__ __forceinline__ void normalize(Eight (&x)[Rounds], const Eight (&gains)[Rounds], float& squares) const {
        const NormView& norm = input_.norm;
        float own[Rounds] = {};
#pragma unroll
        for (int i = 0; i < Rounds; ++i) {
#pragma unroll
            for (const float value : x[i].value) own[i] += value * value;
            squares += own[i];
        }
#pragma unroll 1
        for (int offset = 1; per_head() && 8 * offset < norm.size; offset *= 2)
#pragma unroll
            for (float& sum : own) sum += __shfl_xor_sync(kWholeWarp, sum, offset);
#pragma unroll
        for (int i = 0; i < Rounds; ++i) {
            const float scale = per_head() ? rsqrtf(__fdividef(own[i], norm.size) + norm.eps) : 1;
#pragma unroll
            for (int j = 0; j < 8; ++j) x[i].value[j] = x[i].value[j] * scale * gains[i].value[j];
        }
    }

    const Input& input_;
    const Columns columns_;
    const int64_t first_;
};

// By a whole warp. Each 32 columns have a scale of their own, so an outlier coarsens only its 31 neighbours.
__device__ __forceinline__ void store_int8(const Eight& x, float up, int col, int cols, Int8KTile* row) {
    float invalid = 0;  // a NaN or an infinity travels in the scale
#pragma unroll
    for (const float value : x.value) invalid += value * 0;
    const float largest = warp_max<4>(x.largest()) * up, to_code = largest > 1e-30F ? 127 / largest : 0;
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
    const int group_sum = sum + __shfl_xor_sync(kWholeWarp, sum, 2);
    if (col >= cols) return;
    const int k_tile = col / kTileCols, within = col % kTileCols;
    *reinterpret_cast<uint2*>(row[k_tile].codes + within) = {words[0], words[1]};
    const auto mean = [&](int total, int count) { return __half_as_ushort(__float2half_rn(total * scale / count)); };
    const int sixteen = col % kUnitCols / 16;
    if (within % 16 == 0) row[k_tile | 1].means[sixteen] = mean(sum, 16);
    if (within % 32 != 0) return;
    row[k_tile].scales[within / 32] = scale;
    const int odd = k_tile / 2 % 2, first_of_odd = k_tile / 4 * 4 + 2;
    if (!odd) *reinterpret_cast<Half2*>(row[k_tile & ~1].means + sixteen) = mean(group_sum, 32);
    if (first_of_odd * kTileCols < cols) row[first_of_odd].means[sixteen + odd] = mean(group_sum, 32);
}

template <Prologue P, int HeldRounds>
__global__ void __launch_bounds__(most_threads(P, HeldRounds), HeldRounds == 1 ? 2 : 1)
    make_operand(const __grid_constant__ OperandSource source, const Operand out) {
    if (!source.holds_next) release_next_kernel();
    const Input& input = source.input;
    if (kMayStartEarly && blockIdx.x == 0) prefetch_floats(input.norm.gain, input.norm.size);
    await_inputs();
    release_next_kernel();
    // Only a ragged input has rows of its own or an order, and finding those takes loads that the row's must wait for.
    const RowReader<P> reader =
        P != Prologue::ragged
            ? RowReader<P>(input, Matrix{}, blockIdx.x)
            : RowReader<P>(input, source.experts ? source.table[3 * source.experts[blockIdx.x]] : source.matrix,
                           source.rows ? source.rows[blockIdx.x] : blockIdx.x);
    const int cols = out.units * kUnitCols, stride = 8 * blockDim.x, own = 8 * threadIdx.x;
    const auto warp_has = [&](int col) { return col - 8 * lane() < cols; };

    Eight held[HeldRounds], further[1];
    float squares = 0, largest = 0;
    reader.evaluate(own, stride, held, squares);
#pragma unroll
    for (const Eight& x : held) largest = fmaxf(largest, x.largest());
#pragma unroll 1
    for (int col = own + HeldRounds * stride; HeldRounds > 1 && warp_has(col); col += stride) {
        reader.evaluate(col, stride, further, squares);
        largest = fmaxf(largest, further[0].largest());
    }
    const float2 whole = across_block(float2{largest, squares}, float2{0, 0}, [](float2 v) {
        return float2{warp_max(v.x), warp_sum(v.y)};
    });
    const RangeScale range(whole.x);
    if (threadIdx.x == 0) {
        const bool normed = input.norm.gain && input.norm.size == input.width;
        out.scales[blockIdx.x] = range.down * (normed ? rsqrtf(whole.y / input.width + input.norm.eps) : 1);
    }

    uint8_t* const row = out.values + int64_t{blockIdx.x} * out.row_bytes();
    const auto store_row = [&](auto store) KERF_INLINE_LAMBDA {
#pragma unroll
        for (int round = 0; round < HeldRounds; ++round)
            if (warp_has(own + round * stride)) store(held[round], own + round * stride);
#pragma unroll 1
        for (int col = own + HeldRounds * stride; HeldRounds > 1 && warp_has(col); col += stride) {
            reader.evaluate(col, stride, further, squares);
            store(further[0], col);
        }
    };
    if (out.int8)
        return store_row(
            [&](const Eight& x, int col) { store_int8(x, range.up, col, cols, reinterpret_cast<Int8KTile*>(row)); });
    store_row([&](const Eight& x, int col) {
        if (col < cols) reinterpret_cast<uint4*>(row)[col / 8] = x.to_f16(range.up);
    });
}

// The block leaves half of the registers to the GEMM, which then starts beside it, unless the row is very wide.
template <Prologue P>
void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out) {
    const auto threads = [&](int rounds) { return 32 * blocks_for(out.units * kUnitCols, 8 * 32 * rounds); };
    if constexpr (P != Prologue::ragged)
        if (threads(1) <= most_threads(P, 1))
            return launch<make_operand<P, 1>>(stream, rows, threads(1), 0, source, out);
    launch<make_operand<P, kMostHeldRounds>>(
        stream, rows, std::min(threads(kMostHeldRounds), most_threads(P, kMostHeldRounds)), 0, source, out);
}

}  // namespace

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out) {
    const Input& input = source.input;
    if (source.rows || source.experts || source.matrix.order || input.width % 8)
        return launch_make_operand<Prologue::ragged>(stream, source, rows, out);
    if (input.norm.gain || input.gate) return launch_make_operand<Prologue::aligned>(stream, source, rows, out);
    launch_make_operand<Prologue::none>(stream, source, rows, out);
}

}  // namespace kerf::cuda
