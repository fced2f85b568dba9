// op::ReadStreams for a few tokens, with the op::WriteStreams before it, in two kernels. Its matrices are so small that
// only latency counts: spread over the card, every weight waits in a register before the input is ready.
//
// The first kernel multiplies slices of the streams by `down` and `inject`, and leaves the norms to the second, which
// adds the slices up, multiplies by `up`, and averages the streams. The order of all sums follows from the shapes
// alone.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/streams/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

// One token's input to a span, in f16 and in operand order. Its size puts neighbouring tokens in different banks.
struct Staged {
    uint4 values[kSpanCols / 8];
    float scale;    // what to multiply products by
    float squares;  // of x
};

// One token's products with a span.
struct Sums {
    float rows[kTileRows];
};

// A block's shared memory: Staged [spans, tokens], and then Sums [warps, tokens].
__device__ __forceinline__ Staged* staged_of(int span, int tokens) { return shared_at<Staged>(0) + span * tokens; }
__device__ __forceinline__ Sums* sums_of(int warp_index, int spans, int tokens) {
    return shared_at<Sums>(spans * tokens * sizeof(Staged)) + warp_index * tokens;
}
int shared_bytes(int spans, int warps, int tokens) { return tokens * (spans * sizeof(Staged) + warps * sizeof(Sums)); }

// A warp's weights.
class Span {
public:
    // If the matrix ends after the first K-tile, that is taken twice, and the input must be zero there.
    __device__ __forceinline__ Span(const Matrix& matrix, int tile, int span) {
        const Format& format = matrix.format;
        const uint8_t *panels[2], *codes[2];
        int within[2];
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            const int k_tile = min(2 * span + h, matrix.k_tiles - 1);
            within[h] = k_tile % format.panel_k_tiles;
            panels[h] = matrix.panel(tile, k_tile / format.panel_k_tiles);
            codes[h] = panels[h] + format.header_bytes + within[h] * format.k_tile_bytes;
            prefetch(codes[h] + lane() * format.k_tile_bytes / 32);  // or they would wait for the scales
        }
        with_dequantizer(format, [&](auto dequantizer) KERF_INLINE_LAMBDA {
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                Affine affine[1] = {};
                dequantizer.scales(format, panels[h], within[h], lane(), affine);
                dequantizer.k_tile(codes[h], lane(), affine[0], weights_[h]);
            }
        });
    }

    // The sums still lack their rows' factors.
    __device__ __forceinline__ void multiply(const Staged* inputs, int tokens, Sums* out) const {
        const int g = lane() / 4, t = lane() % 4;
        const uint4* own = inputs[min(g, tokens - 1)].values;
        float sums[2][4] = {};
#pragma unroll
        for (int h = 0; h < 2; ++h) {
#pragma unroll
            for (int p = 0; p < 8; p += 4) {
                const uint4 x = own[8 * h + 2 * t + p / 4];
                const auto& w = weights_[h].pair;
                mma(sums[h], w[0][p], w[1][p], w[0][p + 1], w[1][p + 1], x.x, x.y);
                mma(sums[h], w[0][p + 2], w[1][p + 2], w[0][p + 3], w[1][p + 3], x.z, x.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (const int token = 2 * t + i % 2; token < tokens)
                out[token].rows[g + i / 2 * 8] = (sums[0][i] + sums[1][i]) * inputs[token].scale;
    }

private:
    Fragment weights_[2];
};

// Four columns of one token's StreamSum.
struct Quad {
    float4 x, branch;
    float gate;

    __device__ __forceinline__ void load(const StreamSum& sum, int token, int stream, int col, bool present) {
        x = load_quad_if(present && sum.x, sum.x + (token * kMixerStreams + stream) * sum.size + col);
        branch = load_quad_if(present && sum.branch, sum.branch + token * sum.size + col);
        gate = load_if(present && sum.gates, sum.gates + token * kMixerStreams + stream);
    }

    __device__ __forceinline__ float4 value(const StreamSum& sum) const {
        const float g = sum.gates ? gate : 1;
        return {fmaf(g, branch.x, x.x), fmaf(g, branch.y, x.y), fmaf(g, branch.z, x.z), fmaf(g, branch.w, x.w)};
    }
};

// By a warp, of which each lane has four columns.
__device__ __forceinline__ void stage(float4 x, float4 gain, Staged& out) {
    const float squares = warp_sum(x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w);
    x = {x.x * gain.x, x.y * gain.y, x.z * gain.z, x.w * gain.w};
    const float largest = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
    const RangeScale range(__uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(largest))));
    static_assert(operand_column(1) == 2);
    reinterpret_cast<uint2*>(out.values)[lane()] = {pack2(x.x * range.up, x.z * range.up),
                                                    pack2(x.y * range.up, x.w * range.up)};
    if (lane() == 0) out.scale = range.down, out.squares = squares;
}

// Block number `block` asks for its share of the weights, by one warp.
__device__ __forceinline__ void prefetch_share(const Upcoming& upcoming, int block) {
    const int first = block * upcoming.share, bytes = min(upcoming.share, upcoming.bytes - first);
    if (uniform(warp()) == 0 && bytes > 0) prefetch_range(upcoming.first + first, bytes);
}

// Grid: (slice, row tile of `down` or `inject`).
__global__ void KERF_LATENCY_BOUND(32 * kMostMixerWarps)
    mix_down(const __grid_constant__ MixerArgs args, const Upcoming up) {
    constexpr int kAtOnce = 2;
    release_next_kernel();
    const StreamSum& sum = args.sum;
    const int tokens = args.tokens, warps = blockDim.x / 32, spans = sum.size / kSpanCols;
    const int stream = blockIdx.x / kHalves, wanted = blockIdx.x % kHalves * warps + warp();
    const bool present = wanted < spans;  // an odd number leaves a warp to multiply zeros
    const int span = min(wanted, spans - 1), col = span * kSpanCols + 4 * lane();
    const bool injects = blockIdx.y == args.lowering[0].tile_count();
    const Matrix& matrix = args.lowering[injects];
    const int tile = injects ? 0 : blockIdx.y;

    const float4 gain = load_quad_if(true, args.norm.gain + stream * sum.size + col);
    const float factor = load_if(true, matrix.factor(tile * kTileRows + threadIdx.x % kTileRows));
    const Span weights(matrix, tile, stream * spans + span);
    prefetch_share(up, blockIdx.y * kSlices + blockIdx.x);
    await_inputs();

    Staged* const staged = staged_of(warp(), tokens);
#pragma unroll 1
    for (int first = 0; first < tokens; first += kAtOnce) {
        Quad quads[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) quads[i].load(sum, first + i, stream, col, present && first + i < tokens);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
            if (first + i >= tokens) break;
            const float4 x = quads[i].value(sum);
            if (sum.branch && present && blockIdx.y == 0)
                *reinterpret_cast<float4*>(sum.written + ((first + i) * kMixerStreams + stream) * sum.size + col) = x;
            stage(x, gain, staged[first + i]);
        }
    }
    __syncwarp();
    weights.multiply(staged, tokens, sums_of(warp(), warps, tokens));
    __syncthreads();

    for (int i = threadIdx.x; i < tokens * kTileRows; i += blockDim.x) {
        const int token = i / kTileRows, row = i % kTileRows;
        float total = 0, squares = 0;
#pragma unroll 4
        for (int other = 0; other < warps; ++other) {
            total += sums_of(other, warps, tokens)[token].rows[row];
            squares += staged_of(other, tokens)[token].squares;
        }
        args.slices(token, blockIdx.y * kTileRows + row)[blockIdx.x] = total * factor;
        if (blockIdx.y == 0 && row == 0) args.slices(token, args.squares_row())[blockIdx.x] = squares;
    }
}

// What the first kernel has left of one row for one token.
struct Lowered {
    static_assert(kSlices == 8 && kHalves == 2);
    float4 sums[2], squares[2];

    __device__ __forceinline__ Lowered(const MixerArgs& args, int token, int row, bool present) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            sums[i] = load_quad_if(present, args.slices(token, row) + 4 * i);
            squares[i] = load_quad_if(true, args.slices(token, args.squares_row()) + 4 * i);
        }
    }

    static __device__ __forceinline__ float4 by_stream(const float4 (&halves)[2]) {
        return {halves[0].x + halves[0].y, halves[0].z + halves[0].w, halves[1].x + halves[1].y,
                halves[1].z + halves[1].w};
    }

    // 1 / rms of each stream.
    __device__ __forceinline__ float4 inverses(const MixerArgs& args) const {
        const auto inverse = [&](float all) { return rsqrtf(__fdividef(all, args.sum.size) + args.norm.eps); };
        const float4 all = by_stream(squares);
        return {inverse(all.x), inverse(all.y), inverse(all.z), inverse(all.w)};
    }

    // The row times the normalized streams, over their number.
    __device__ __forceinline__ float product(float4 inverses) const {
        const float4 all = by_stream(sums);
        return (all.x * inverses.x + all.y * inverses.y + all.z * inverses.z + all.w * inverses.w) / kMixerStreams;
    }
};

// The input of `up` is made of normalized values, so one scale keeps it within f16.
constexpr float kLowScale = 16;

// A block takes the same 16 columns of every stream, and one more block makes the gates. A thread prepares one row of
// the low rank, and in the end takes one stream of one column.
__global__ void KERF_LATENCY_BOUND(32 * kMostMixerWarps) mix_up(const __grid_constant__ MixerArgs args) {
    constexpr int kOutputs = kTileRows * kMixerStreams;
    static_assert(32 * kMixerStreams == kSpanCols);
    __shared__ float4 inverses[kGemvTokens];
    release_next_kernel();
    const int tokens = args.tokens, spans = args.rank_spans(), size = args.sum.size;
    if (blockIdx.x == args.up_blocks()) {
        await_inputs();
        if (threadIdx.x >= tokens * kMixerStreams) return;
        const Lowered lowered(args, threadIdx.x / kMixerStreams, args.inject_row() + threadIdx.x % kMixerStreams, true);
        args.gates[threadIdx.x] = 2 * sigmoid(lowered.product(lowered.inverses(args)));
        return;
    }
    const int stream = threadIdx.x % kMixerStreams, row = threadIdx.x % kOutputs / kMixerStreams;
    const int col = blockIdx.x * kTileRows + row, at = stream * size + col;
    const float gain = load_if(true, args.norm.gain + at), factor = load_if(true, args.up.factor(at));
    const Span weights(args.up, warp() / spans * args.up_blocks() + blockIdx.x, warp() % spans);
    await_inputs();

    const auto load_x = [&](int token) {
        return load_if(token < tokens, args.sum.result() + token * kMixerStreams * size + at);
    };
    float x = load_x(threadIdx.x / kOutputs);
#pragma unroll 1
    for (int token = 0; token < tokens; ++token) {
        const Lowered lowered(args, token, threadIdx.x, threadIdx.x < args.up.inputs);
        const float4 own = lowered.inverses(args);
        Staged& staged = staged_of(threadIdx.x / kSpanCols, tokens)[token];
        reinterpret_cast<__half*>(staged.values)[operand_column(threadIdx.x % kSpanCols)] =
            __float2half_rn(silu(lowered.product(own)) / kLowScale);
        if (threadIdx.x % kSpanCols == 0) staged.scale = kLowScale;
        if (threadIdx.x == 0) inverses[token] = own;
    }
    prefetch_share(args.upcoming, blockIdx.x);
    __syncthreads();
    weights.multiply(staged_of(warp() % spans, tokens), tokens, sums_of(warp(), spans, tokens));
    __syncthreads();

    const int stride = blockDim.x / kOutputs;
    for (int token = threadIdx.x / kOutputs; token < tokens; token += stride) {
        float total = 0;
        for (int span = 0; span < spans; ++span)
            total += sums_of(stream * spans + span, spans, tokens)[token].rows[row];
        const float normalized = x * reinterpret_cast<const float*>(&inverses[token])[stream] * gain;
        const float mean = warp_sum<kMixerStreams>(sigmoid(total * factor) * normalized) / kMixerStreams;
        if (stream == 0) args.out[token * size + col] = mean;
        x = load_x(token + stride);
    }
}

}  // namespace

void launch_mixer(const Stream& stream, const MixerArgs& args) {
    const dim3 grid(kSlices, args.lowering[0].tile_count() + args.lowering[1].tile_count());
    const int up_bytes = args.up.tile_count() * args.up.tile_bytes, warps = args.down_warps();
    const Upcoming up{args.up.tiles, up_bytes, 128 * blocks_for(up_bytes, 128 * grid.x * grid.y)};
    launch<mix_down>(stream, grid, 32 * warps, shared_bytes(warps, warps, args.tokens), args, up);
    launch<mix_up>(stream, args.up_blocks() + args.lowering[1].tile_count(), 32 * args.up_warps(),
                   shared_bytes(args.rank_spans(), args.up_warps(), args.tokens), args);
}

}  // namespace kerf::cuda
