// The small ops, for where fusion has left them standing alone.
#include "ggml/cuda/device/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// A warp per group of the norm, for short ones such as heads.
__global__ void __launch_bounds__(kThreads) normalize_heads(const Input input, int64_t groups, float* out) {
    begin_kernel();
    const int size = input.norm.size, lane = threadIdx.x % 32;
    const int64_t group = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) / 32, first = group * size;
    if (group >= groups) return;
    float squares = 0;
    for (int i = lane; i < size; i += 32) squares += input.x[first + i] * input.x[first + i];
    const float scale = rsqrtf(warp_sum(squares) / size + input.norm.eps);
    for (int i = lane; i < size; i += 32) {
        const float value = input.x[first + i] * scale * input.norm.gain[i];
        out[first + i] = input.gate ? input.gating(input.gate[first + i], value) : value;
    }
}

constexpr int kPerThread = 4;

template <class Combine>
__global__ void __launch_bounds__(kThreads)
    combine(const float* a, const float* b, int64_t count, Combine function, float* out) {
    begin_kernel();
    const int64_t first = static_cast<int64_t>(blockIdx.x) * kThreads * kPerThread + threadIdx.x;
    float values[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
        if (const int64_t at = first + i * kThreads; at < count) values[i] = function(a[at], b[at]);
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
        if (const int64_t at = first + i * kThreads; at < count) out[at] = values[i];
}

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

__global__ void __launch_bounds__(kThreads) pointwise(const float* x, int64_t count, const Curve curve, float* out) {
    begin_kernel();
    const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
    if (at < count) out[at] = curve(x[at]);
}

constexpr int kSumThreads = 512;

// This thread's share of a row's squares. Published widths take one round of loads.
__device__ __forceinline__ float own_squares(const float* row, int width) {
    constexpr int kAtOnce = 12;
    float squares = 0;
#pragma unroll 1
    for (int first = threadIdx.x; first < width; first += kAtOnce * kSumThreads) {
        float values[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
            values[i] = first + i * kSumThreads < width ? row[first + i * kSumThreads] : 0;
#pragma unroll
        for (const float value : values) squares = __fmaf_rn(value, value, squares);
    }
    return squares;
}

// Grid: (rows, slices). Each slice of a row finds the norms for itself, and writes every gridDim.y-th run of columns.
// Every rank of a split computes the residual with this, so it uses only IEEE operations, in an order that the width
// alone decides.
__global__ void __launch_bounds__(kSumThreads) normalized_sum(const __grid_constant__ SumArgs args) {
    release_next_kernel();
    const int width = args.width, own = blockIdx.y * kSumThreads + threadIdx.x;
    const int64_t row = int64_t{blockIdx.x} * width;
    const auto gains_at = [&](int col) {
        const auto gain = [&](const NormView& norm) { return norm.gain && col < width ? norm.gain[col] : 1; };
        return float2{gain(args.norms[0]), gain(args.norms[1])};
    };
    const auto terms_at = [&](int col) {
        return col < width ? float2{args.x[0][row + col], args.x[1][row + col]} : float2{0, 0};
    };
    const float scale = args.scale ? *args.scale : 1;
    const float2 own_gains = gains_at(own);
    await_inputs();

    const float2 own_terms = terms_at(own);
    float squares[2], factors[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) squares[i] = args.norms[i].gain ? own_squares(args.x[i] + row, width) : 0;
#pragma unroll
    for (int i = 0; i < 2; ++i)
        factors[i] = args.norms[i].gain ? __frsqrt_rn(__fdiv_rn(block_sum(squares[i]), width) + args.norms[i].eps) : 1;
    const auto write = [&](int col, float2 terms, float2 gains) {
        const float a = __fmul_rn(__fmul_rn(terms.x, factors[0]), gains.x);
        args.out[row + col] = __fmul_rn(__fmaf_rn(__fmul_rn(terms.y, factors[1]), gains.y, a), scale);
    };
    if (own < width) write(own, own_terms, own_gains);
    const int stride = gridDim.y * kSumThreads;
    for (int col = own + stride; col < width; col += stride) write(col, terms_at(col), gains_at(col));
}

// A block per group of the norm, for long ones such as rows. Grid: (groups, slices), as in normalized_sum.
__global__ void __launch_bounds__(kSumThreads) normalize_rows(const Input input, float* out) {
    release_next_kernel();
    const int size = input.norm.size, own = blockIdx.y * kSumThreads + threadIdx.x;
    const int64_t first = int64_t{blockIdx.x} * size;
    const float own_gain = own < size ? input.norm.gain[own] : 0;
    await_inputs();
    const float scale = rsqrtf(block_sum(own_squares(input.x + first, size)) / size + input.norm.eps);
    for (int i = own; i < size; i += gridDim.y * kSumThreads) {
        const float value = input.x[first + i] * scale * (i == own ? own_gain : input.norm.gain[i]);
        out[first + i] = input.gate ? input.gating(input.gate[first + i], value) : value;
    }
}

// A decode step waits for its norms, so there a thread writes one number.
dim3 row_slices(int64_t rows, int width) {
    return dim3(rows, rows <= kGemvTokens ? blocks_for(width, kSumThreads) : 1);
}

// Grid: (rows, columns), here and in `rope`.
__global__ void __launch_bounds__(kThreads) select_rows(const float* x, const int* rows, int width, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x;
    if (col < width)
        out[static_cast<int64_t>(blockIdx.x) * width + col] = x[static_cast<int64_t>(rows[blockIdx.x]) * width + col];
}

__global__ void __launch_bounds__(kThreads) rope(const float* x, const TokenInfo* tokens, int width, int head_dim,
                                                 const __grid_constant__ RotaryView rotary, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x, i = col % head_dim;
    if (col >= width) return;
    const int64_t head = static_cast<int64_t>(blockIdx.x) * width + col - i;
    const float2 turn = rotation(rotary, i, tokens[blockIdx.x]);
    out[head + i] = x[head + i] * turn.x + x[head + rope_partner(rotary, i)] * turn.y;
}

__global__ void timestamp(uint64_t* out) {
    begin_kernel();
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*out));
}

}  // namespace

void launch_timestamp(const Stream& stream, uint64_t* out) { launch<timestamp>(stream, 1, 1, 0, out); }

void launch_evaluate(const Stream& stream, const Input& input, int rows, float* out) {
    const int64_t count = static_cast<int64_t>(rows) * input.width;
    if (input.norm.gain) {
        const int64_t groups = count / input.norm.size;
        if (input.norm.size >= kSumThreads)
            return launch<normalize_rows>(stream, row_slices(groups, input.norm.size), kSumThreads, 0, input, out);
        launch<normalize_heads>(stream, blocks_for(groups, kThreads / 32), kThreads, 0, input, groups, out);
    } else {
        launch<combine<Gating>>(stream, blocks_for(count, kThreads * kPerThread), kThreads, 0, input.gate, input.x,
                                count, input.gating, out);
    }
}

void launch_add(const Stream& stream, const float* a, const float* b, int64_t count, float* out) {
    launch<combine<Sum>>(stream, blocks_for(count, kThreads * kPerThread), kThreads, 0, a, b, count, Sum{}, out);
}

void launch_normalized_sum(const Stream& stream, const SumArgs& args, int rows) {
    launch<normalized_sum>(stream, row_slices(rows, args.width), kSumThreads, 0, args);
}

void launch_pointwise(const Stream& stream, const float* x, int64_t count, Curve curve, float* out) {
    launch<pointwise>(stream, blocks_for(count, kThreads), kThreads, 0, x, count, curve, out);
}

void launch_select_rows(const Stream& stream, const float* x, const int* rows, int count, int width, float* out) {
    launch<select_rows>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, rows, width, out);
}

void launch_rope(const Stream& stream, const float* x, const TokenInfo* tokens, int count, int width, int head_dim,
                 const RotaryView& rotary, float* out) {
    launch<rope>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, tokens, width, head_dim, rotary,
                 out);
}

}  // namespace kerf::cuda
