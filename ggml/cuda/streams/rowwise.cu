// The work on a residual of several streams that takes no weights, for any shape and any number of tokens.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/streams/kernels.h"
#include "ggml/graph/stream_gate.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kAtOnce = 5;  // columns that a thread has in flight

// Calls use(col, load(col, true)) for this thread's share of `size` columns. `load` must do nothing if it is told
// false.
template <class Load, class Use>
__device__ __forceinline__ void for_own_columns(int size, Load load, Use use) {
    for (int first = threadIdx.x; first < size; first += kAtOnce * kThreads) {
        decltype(load(0, true)) loaded[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) loaded[i] = load(first + i * kThreads, first + i * kThreads < size);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
            if (first + i * kThreads < size) use(first + i * kThreads, loaded[i]);
    }
}

// The block's stream of the sum, where blockIdx.x counts the streams of all rows. Returns this thread's squares.
__device__ __forceinline__ float write_stream(const StreamSum& sum) {
    const int64_t first = int64_t{blockIdx.x} * sum.size, of_branch = int64_t{blockIdx.x / sum.streams} * sum.size;
    const float gate = sum.gates ? sum.gates[blockIdx.x] : 1;
    float squares = 0;
    for_own_columns(
        sum.size,
        [&](int col, bool present) {
            return float2{load_if(present && sum.x, sum.x + first + col),
                          load_if(present && sum.branch, sum.branch + of_branch + col)};
        },
        [&](int col, float2 terms) {
            const float value = fmaf(gate, terms.y, terms.x);
            if (sum.branch) sum.written[first + col] = value;
            squares = fmaf(value, value, squares);
        });
    return squares;
}

__device__ __forceinline__ float inverse_rms(float own_squares, int size, const NormView& norm) {
    return rsqrtf(block_sum(own_squares) / size + norm.eps);
}

__global__ void __launch_bounds__(kThreads) write_streams(const StreamSum sum) {
    begin_kernel();
    write_stream(sum);
}

// A thread reads back only what it has written itself.
__global__ void __launch_bounds__(kThreads)
    normalize_streams(const StreamSum sum, const NormView norm, float* inverses, float* out) {
    begin_kernel();
    const float inverse = inverse_rms(write_stream(sum), sum.size, norm);
    if (inverses && threadIdx.x == 0) inverses[blockIdx.x] = inverse;
    const int64_t first = int64_t{blockIdx.x} * sum.size;
    const float* gain = norm.gain + blockIdx.x % sum.streams * sum.size;
    for_own_columns(
        sum.size,
        [&](int col, bool present) {
            return float2{load_if(present, sum.result() + first + col), load_if(present, gain + col)};
        },
        [&](int col, float2 loaded) { out[first + col] = loaded.x * inverse * loaded.y; });
}

__global__ void __launch_bounds__(kThreads)
    activate_mixer(float share, float* low, int64_t low_count, float* gates, int gate_count) {
    begin_kernel();
    const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
    if (at < low_count) low[at] = silu(low[at] * share);
    if (at < gate_count) gates[at] = 2 * sigmoid(gates[at] * share);
}

// Grid: (rows, columns).
__global__ void __launch_bounds__(kThreads)
    average_streams(const StreamSum sum, const NormView norm, const float* inverses, const float* shares, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x;
    if (col >= sum.size) return;
    float total = 0;
#pragma unroll 4
    for (int stream = 0; stream < sum.streams; ++stream) {
        const int64_t index = int64_t{blockIdx.x} * sum.streams + stream, at = index * sum.size + col;
        total += sigmoid(shares[at]) * sum.result()[at] * inverses[index] * norm.gain[stream * sum.size + col];
    }
    out[int64_t{blockIdx.x} * sum.size + col] = total / sum.streams;
}

// A block takes one stream of one row. The gated value's squares are the gate's square times the value's.
__global__ void __launch_bounds__(kThreads) gate_streams(const __grid_constant__ GateStreamsArgs args) {
    begin_kernel();
    const int size = args.size, of_gains = blockIdx.x % args.streams * size;
    const int64_t first = int64_t{blockIdx.x} * size;
    const float *x = args.x + first, *keys = args.keys + first,
                *value = args.value + int64_t{blockIdx.x / args.streams} * size;
    float match = 0, x_squares = 0, key_squares = 0, value_squares = 0;
#pragma unroll 5
    for (int col = threadIdx.x; col < size; col += kThreads) {
        match += x[col] * args.query_norm.gain[of_gains + col] * (keys[col] * args.key_norm.gain[of_gains + col]);
        x_squares += x[col] * x[col], key_squares += keys[col] * keys[col], value_squares += value[col] * value[col];
    }
    match = block_sum(match) * rsqrtf(size);
    match *= inverse_rms(x_squares, size, args.query_norm);
    match *= inverse_rms(key_squares, size, args.key_norm);
    const float gate = stream_gate(match), inverse = inverse_rms(gate * gate * value_squares, size, args.norm);
    for_own_columns(
        size,
        [&](int col, bool present) {
            return float3{load_if(present, x + col), load_if(present, value + col),
                          load_if(present, args.norm.gain + of_gains + col)};
        },
        [&](int col, float3 loaded) {
            args.out[first + col] = loaded.x + gate * loaded.y;
            args.normalized[first + col] = gate * loaded.y * inverse * loaded.z;
        });
}

}  // namespace

void launch_write_streams(const Stream& stream, const StreamSum& sum, int rows) {
    launch<write_streams>(stream, rows * sum.streams, kThreads, 0, sum);
}

void launch_normalize_streams(const Stream& stream, const StreamSum& sum, const NormView& norm, int rows,
                              float* inverses, float* out) {
    launch<normalize_streams>(stream, rows * sum.streams, kThreads, 0, sum, norm, inverses, out);
}

void launch_activate_mixer(const Stream& stream, int streams, float* low, int64_t low_count, float* gates,
                           int gate_count) {
    launch<activate_mixer>(stream, blocks_for(low_count > gate_count ? low_count : gate_count, kThreads), kThreads, 0,
                           1.0F / streams, low, low_count, gates, gate_count);
}

void launch_average_streams(const Stream& stream, const StreamSum& sum, const NormView& norm, const float* inverses,
                            const float* shares, int rows, float* out) {
    launch<average_streams>(stream, dim3(rows, blocks_for(sum.size, kThreads)), kThreads, 0, sum, norm, inverses,
                            shares, out);
}

void launch_gate_streams(const Stream& stream, const GateStreamsArgs& args, int rows) {
    launch<gate_streams>(stream, rows * args.streams, kThreads, 0, args);
}

}  // namespace kerf::cuda
