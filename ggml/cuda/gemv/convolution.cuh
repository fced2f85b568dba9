// A causal convolution and its SiLU, as the epilogue of a GEMV for a few tokens.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

// One token of one channel. Neighbouring lanes have the channel's other tokens, in the step's order, so no token waits
// for the one before.
class TokenConvolution {
public:
    // The run has `earlier` tokens before this one in the step. Unless the lane is `real`, it touches no history.
    __device__ __forceinline__ TokenConvolution(const ConvView& conv, int channel, int channels, const TokenInfo& token,
                                                int earlier, bool real)
        : channels_(channels),
          earlier_(earlier),
          ends_run_(real && token.later == 0),
          is_draft_(real && token.draft != kNoDraft),
          history_(conv.history + int64_t{token.slot} * kPast * channels + channel),
          log_(conv.log + int64_t{token.draft} * channels + channel),
          tap_(reinterpret_cast<const float4*>(conv.taps)[channel]) {
#pragma unroll
        for (int j = 0; j < kPast; ++j)
            past_[j] =
                load_if(real && token.position > earlier && earlier + j < kPast, history_ + (earlier + j) * channels);
    }

    // By the whole warp.
    __device__ __forceinline__ float operator()(float x) {
#pragma unroll
        for (int j = 0; j < kPast; ++j)
            if (const float other = __shfl_up_sync(kWholeWarp, x, kPast - j); earlier_ + j >= kPast) past_[j] = other;
        __syncwarp();
        store_if(is_draft_, log_, past_[0]);
#pragma unroll
        for (int j = 0; j < kPast; ++j) store_if(ends_run_, history_ + j * channels_, j + 1 < kPast ? past_[j + 1] : x);
        return silu(tap_.x * past_[0] + tap_.y * past_[1] + tap_.z * past_[2] + tap_.w * x);
    }

private:
    static constexpr int kPast = kFusedTaps - 1;
    static_assert(kFusedTaps == 4);

    const int channels_, earlier_;
    const bool ends_run_, is_draft_;
    float *const history_, *const log_;
    const float4 tap_;
    float past_[kPast];
};

}  // namespace kerf::cuda
