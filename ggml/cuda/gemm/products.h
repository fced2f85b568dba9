// Choosing and shaping the matrix kernels, for linear layers and experts alike.
#pragma once

#include <optional>

#include "ggml/cuda/pass.h"

namespace kerf::cuda {

// Below this many tokens, unpacking a matrix for cuBLAS costs more than cuBLAS gains.
constexpr int kCublasTokens = 256;

// Evaluates, into scratch, any prologue that the kernel which follows cannot. The matrix-vector kernel takes more of
// them.
Input with_simple_prologue(Pass& pass, const Input& input, int tokens, bool heads_allowed);

// Completes `args` for matrices whose largest header and step take args.tile_stage_bytes, and launches it.
void run_gemm(Pass& pass, GemmArgs args, int group_count);

// Dense products of one input for many tokens. The f16 copy of the input is made once, unless a matrix is reordered.
class DenseProducts {
public:
    DenseProducts(Pass& pass, const Input& input, int tokens);

    // out = W input + bias + residual
    void multiply(const Matrix& matrix, const float* residual, float* out);

private:
    Operand make_operand(const Matrix& matrix);
    void multiply_with_cublas(const Matrix& matrix, const Operand& x, const float* residual, float* out);

    Pass& pass_;
    Input input_;
    int tokens_;
    std::optional<Operand> plain_;
};

}  // namespace kerf::cuda
