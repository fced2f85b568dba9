// Eight neighbouring columns of a product's input, which is a thread's share in the prologues of the GEMV and the GEMM.
#pragma once

#include "ggml/cuda/device/primitives.cuh"

namespace kerf::cuda {

struct Eight {
    float value[8];

    __device__ __forceinline__ float largest() const {
        float largest = 0;
#pragma unroll
        for (const float one : value) largest = fmaxf(largest, fabsf(one));
        return largest;
    }

    // Times `factor`, in operand order.
    __device__ __forceinline__ uint4 to_f16(float factor) const {
        const auto pair = [&](int i) {
            return pack2(value[operand_column(i)] * factor, value[operand_column(i + 1)] * factor);
        };
        return {pair(0), pair(2), pair(4), pair(6)};
    }
};

// The columns of an input in a matrix's order.
struct Columns {
    const int* order;  // as in Matrix
    int count;

    __device__ __forceinline__ Columns(const Matrix& matrix, int inputs)
        : order(matrix.order), count(matrix.order ? matrix.cols() : inputs) {}

    // Columns [col, col + 8) of a row; zeros past its end, and for filler. `Aligned` promises no order, and a row that
    // suits vector loads. They go through L1, because a GEMV's blocks all read the same input and L2 is the bottleneck.
    template <bool Aligned>
    __device__ __forceinline__ Eight load(const float* row, int col, bool present = true) const {
        Eight out{};
        if constexpr (Aligned) {
            if (!present || col >= count) return out;
            const float4 a = *reinterpret_cast<const float4*>(row + col),
                         b = *reinterpret_cast<const float4*>(row + col + 4);
            return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        } else {
#pragma unroll
            for (int i = 0; i < 8; ++i)
                if (const int from = !present || col + i >= count ? -1 : order ? order[col + i] : col + i; from >= 0)
                    out.value[i] = row[from];
            return out;
        }
    }
};

}  // namespace kerf::cuda
