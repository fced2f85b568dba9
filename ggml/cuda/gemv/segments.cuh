// The input of a GEMV block on its way to shared memory: evaluated, reordered and rounded to f16, in segments
// of 256 columns of one token. A warp prepares a segment, eight columns to a lane.
#pragma once

#include "ggml/cuda/device/eight.cuh"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

// Some segments of an input, in the order of one matrix's columns. Segment s of token t goes to out[s * tokens + t].
class InputPreparer {
public:
    __device__ __forceinline__ InputPreparer(const Input& input, const Matrix& matrix, int first_col, int segments,
                                             int tokens)
        : input_(input),
          columns_(matrix, matrix.inputs),
          first_col_(first_col + 8 * lane()),
          items_(segments * tokens),
          tokens_(tokens) {}

    // This warp takes items `first`, `first + stride` and so on. The first token's row is at `x`. It waits for the
    // previous kernel as late as it can, and calls `meanwhile()` whenever loads have been issued.
    template <class Meanwhile>
    __device__ __forceinline__ void run(const float* x, int first, int stride, Segment* out,
                                        Meanwhile meanwhile) const {
        if (first >= items_) return await_inputs();
        if (columns_.order || (columns_.count | input_.width) % 8) return evaluate<false>(x, first, stride, out, [] {});
        input_.norm.gain || input_.gate ? evaluate<true>(x, first, stride, out, meanwhile)
                                        : copy(x, first, stride, out, meanwhile);
    }

private:
    struct Place {
        int row, col;  // in floats
    };

    __device__ __forceinline__ Place place_of(int item) const {
        const int segment = tokens_ == 1 ? item : quotient(item, tokens_);
        return {(item - segment * tokens_) * input_.width, first_col_ + segment * kSegmentCols};
    }

    static __device__ __forceinline__ void store(const Eight& x, Segment& segment) {
        const RangeScale range(__uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(x.largest()))));
        const uint4 values = segment.values[lane()] = x.to_f16(range.up);
        constexpr Half2 kOnes = both_halves(0x3c00);
        float totals[4] = {};
        mma(totals, values.x, values.y, values.z, values.w, kOnes, kOnes);
        if (lane() % 4 == 0) segment.totals[lane() / 4] = totals[0] + totals[2];
        if (lane() == 0) segment.scale = range.down;
    }

    // Inputs with no prologue are the wide ones, so several segments' loads are in flight at once.
    template <class Meanwhile>
    __device__ __forceinline__ void copy(const float* x, int first, int stride, Segment* out,
                                         Meanwhile meanwhile) const {
        constexpr int kAtOnce = 3;
#pragma unroll 1
        for (; first < items_; first += kAtOnce * stride) {
            Eight values[kAtOnce];
            await_inputs();
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i) {
                const Place place = place_of(first + i * stride);
                values[i] = columns_.load<true>(x + place.row, place.col, first + i * stride < items_);
            }
            meanwhile();
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i)
                if (first + i * stride < items_) store(values[i], out[first + i * stride]);
        }
    }

    // A norm over heads needs a power of two from 8 to 256 columns, and no order.
    template <bool Aligned, class Meanwhile>
    __device__ __forceinline__ void evaluate(const float* rows, int item, int stride, Segment* out,
                                             Meanwhile meanwhile) const {
        const NormView& norm = input_.norm;
        const bool per_head = norm.size != input_.width;
#pragma unroll 1
        for (; item < items_; item += stride) {
            const auto [row, col] = place_of(item);
            const Eight gain = columns_.load<Aligned>(norm.gain, per_head ? col & (norm.size - 1) : col, norm.gain);
            await_inputs();
            Eight x = columns_.load<Aligned>(rows + row, col);
            const Eight gate = columns_.load<Aligned>(input_.gate + row, col, input_.gate);
            meanwhile();
            if (norm.gain) {
                float squares = 0;
#pragma unroll
                for (int i = 0; i < 8; ++i) squares += x.value[i] * x.value[i], x.value[i] *= gain.value[i];
#pragma unroll
                for (int offset = 1; offset < 32; offset *= 2)
                    if (const float other = __shfl_xor_sync(kWholeWarp, squares, offset);
                        !per_head || 8 * offset < norm.size)
                        squares += other;
                if (lane() == 0) out[item].squares = squares;
                if (per_head) {
                    const float scale = rsqrtf(__fdividef(squares, norm.size) + norm.eps);
#pragma unroll
                    for (float& value : x.value) value *= scale;
                }
            }
            if (input_.gate) apply_gating(input_.gating, gate.value, x.value);
            store(x, out[item]);
        }
    }

    const Input& input_;
    const Columns columns_;
    const int first_col_, items_, tokens_;
};

// A norm over the whole row is one number per token, so it is applied to the results, and preparing the input takes one
// pass.
__device__ __forceinline__ float norm_scale(const Input& input, float squares) {
    return input.norm.size == input.width ? rsqrtf(__fdividef(squares, input.width) + input.norm.eps) : 1;
}

}  // namespace kerf::cuda
