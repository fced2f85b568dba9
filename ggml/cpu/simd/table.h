// Included by each file in isa/, after its primitives.
#pragma once

#include "ggml/cpu/simd/attend.h"
#include "ggml/cpu/simd/multiply.h"
#include "ggml/cpu/simd/recurrent.h"
#include "ggml/cpu/simd/rowwise.h"

namespace kerf::cpu {
namespace {

constexpr Kernels kTable = {multiply, round_blocks, normalize, apply_gate,      add_scaled,
                            rotate,   attend,       convolve,  apply_delta_rule};

}  // namespace
}  // namespace kerf::cpu
