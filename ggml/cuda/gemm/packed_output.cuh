// The epilogue that leaves PackedQuads. It goes straight from the registers.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/packed_quad.h"

namespace kerf::cuda {

// For a warp that has rows [first_row, first_row + kWarpRows) of a group of tokens.
class PackedOutput {
public:
    // `out` has the results of all groups. terms(i) gives the factor and the bias of the warp's row i.
    template <class Terms>
    __device__ __forceinline__ PackedOutput(float* out, int rows, int first_row, int first_token, int tokens,
                                            Terms terms)
        : quads_(PackedQuad::count_for(rows)),
          tokens_(tokens - own_token()),
          out_(reinterpret_cast<PackedQuad*>(out) + int64_t{first_token + own_token()} * quads_ + first_row / 4 +
               lane() / 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int row = lane() / 4 + 8 * i;
            terms_[i] = first_row + row < rows ? terms(row) : float2{};  // or padding could coarsen its neighbours
        }
    }

    // The two row tiles' sums, as mma leaves them, for the eight tokens from `first` on. `scales` has every token's.
    __device__ __forceinline__ void write(int first, const float (&upper)[4], const float (&lower)[4],
                                          const float* scales) const {
        const float2 own = *reinterpret_cast<const float2*>(scales + first + own_token());
#pragma unroll
        for (int token = 0; token < 2; ++token) {
            float y[4] = {upper[token], upper[2 + token], lower[token], lower[2 + token]};
#pragma unroll
            for (int i = 0; i < 4; ++i) y[i] = y[i] * terms_[i].x * (token ? own.y : own.x) + terms_[i].y;
            const PackedQuad quad(y);
            if (first + token < tokens_) out_[(first + token) * quads_] = quad;
        }
    }

private:
    static __device__ __forceinline__ int own_token() { return lane() % 4 * 2; }

    const int quads_, tokens_;
    PackedQuad* const out_;
    float2 terms_[4];
};

}  // namespace kerf::cuda
