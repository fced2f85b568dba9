// The kernels for a residual of several streams. A mixer takes two launches for a few tokens (mixer.cu). Otherwise its
// products are the GEMM's, and rowwise.cu does the rest.
#pragma once

#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

// x + gates * branch, as in op::WriteStreams. Any of the three may be null. With a branch, the sum goes to `written`.
struct StreamSum {
    const float *x, *branch, *gates;
    float* written;
    int streams, size;

    // Where the sum is once a kernel has been over it.
    KERF_HOST_DEVICE const float* result() const { return branch ? written : x; }
};

void launch_write_streams(const Stream& stream, const StreamSum& sum, int rows);

// `inverses` is null, or gets each stream's 1 / rms: [rows, streams].
void launch_normalize_streams(const Stream& stream, const StreamSum& sum, const NormView& norm, int rows,
                              float* inverses, float* out);

// In place, from the products with `down` and `inject` to the input of `up` and the gates. There may be no gates.
void launch_activate_mixer(const Stream& stream, int streams, float* low, int64_t low_count, float* gates,
                           int gate_count);

// `shares` is the product with `up`.
void launch_average_streams(const Stream& stream, const StreamSum& sum, const NormView& norm, const float* inverses,
                            const float* shares, int rows, float* out);

struct GateStreamsArgs {
    const float *x, *keys, *value;
    NormView query_norm, key_norm, norm;
    int streams, size;
    float *out, *normalized;
};
void launch_gate_streams(const Stream& stream, const GateStreamsArgs& args, int rows);

// A warp multiplies a row tile by a span of kSpanCols columns. The first kernel cuts each stream in kHalves slices.
constexpr int kSpanCols = 2 * kTileCols, kMixerStreams = 4, kHalves = 2, kSlices = kMixerStreams * kHalves;
constexpr int kMostMixerWarps = 32;

// For up to kGemvTokens tokens and kMixerStreams streams of whole spans. No matrix has an order or a bias.
struct MixerArgs {
    StreamSum sum;
    NormView norm;
    Matrix lowering[2];  // down, and inject, which has no rows if there are no gates
    Matrix up;
    int tokens;
    float* partials;  // scratch: [tokens, partial_rows(), kSlices]
    float *out, *gates;
    Upcoming upcoming;

    KERF_HOST_DEVICE int down_warps() const { return (sum.size / kSpanCols + kHalves - 1) / kHalves; }
    KERF_HOST_DEVICE int rank_spans() const { return (up.inputs + kSpanCols - 1) / kSpanCols; }
    KERF_HOST_DEVICE int up_warps() const { return kMixerStreams * rank_spans(); }
    KERF_HOST_DEVICE int up_blocks() const { return sum.size / kTileRows; }

    // A slice's sums for the tiles of `down`, then for that of `inject`, and last the sum of its squares.
    KERF_HOST_DEVICE int inject_row() const { return lowering[0].tile_count() * kTileRows; }
    KERF_HOST_DEVICE int squares_row() const { return inject_row() + kTileRows; }
    KERF_HOST_DEVICE int partial_rows() const { return squares_row() + 1; }
    KERF_HOST_DEVICE float* slices(int token, int row) const {
        return partials + (token * partial_rows() + row) * kSlices;
    }
};
void launch_mixer(const Stream& stream, const MixerArgs& args);

}  // namespace kerf::cuda
