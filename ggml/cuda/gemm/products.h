// Choosing and shaping the kernels of products with many tokens, for linear layers and experts alike.
#pragma once

#include <optional>

#include "ggml/cuda/gemm/kernels.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {

// From this many tokens on, unpacking a matrix for cuBLAS pays on this card.
int cublas_tokens(const Device& device);

// Whether that many tokens are multiplied by such weights in 8 bits.
bool rounds_to_int8(const Device& device, const Format& format, int tokens);

// Evaluates, into scratch, any prologue that the kernel which follows cannot. A norm over heads is left to that kernel
// only if `heads_allowed`.
Input with_simple_prologue(Pass& pass, const Input& input, int tokens, bool heads_allowed);

// In scratch, for matrices of up to `cols` columns.
Operand make_operand(Pass& pass, const OperandSource& source, int rows, int cols, bool int8);

// The blocks that cover a matrix, or two that are paired.
int row_blocks(const Matrix& matrix, const GemmBlock& block, bool paired);

void launch_gemm(const Stream& stream, const GemmArgs& args);

// For each part, out = W input + bias + residual.
struct DenseProducts {
    Input input;
    int tokens = 0;
    std::vector<GemmPart> parts;
    const float* residual = nullptr;
    std::optional<Gating> pair;  // of two parts, whose one result goes to the first's `out`
    bool may_round = true;
    bool apart = false;  // each part has a launch to itself, so that its bits do not depend on the others
};

void multiply(Pass& pass, DenseProducts products);

}  // namespace kerf::cuda
