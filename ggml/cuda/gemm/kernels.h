// Products with many tokens.
#pragma once

#include "ggml/cuda/rowwise.h"

namespace kerf::cuda {

constexpr int kGemmTokens = 64;

struct TokenGroup {  // up to kGemmTokens consecutive rows that go to one expert
    int expert, first, count;
};

// Activations as the tensor cores take them: f16 in operand order, zero-padded, each row scaled to fit.
struct Operand {
    uint16_t* values;  // [rows, stride]
    float* scales;     // [rows]: what to multiply a row's results by
    int stride;        // a multiple of 64
};

// Row i of an operand comes from input row source[i] (null: i), reordered for table[3 * expert[i]] (null: for
// `matrix`).
struct OperandSource {
    Input input;  // a norm spans the whole row
    Matrix matrix;
    const Matrix* table;
    const int *source, *expert;
};

// out = (W x) + bias + residual. With `groups`, W is table[3 * expert], and row i of `out` uses row source[i] of x.
struct GemmArgs {
    Operand x;
    Matrix matrix;
    const Matrix* table;
    const TokenGroup* groups;
    const int* source;  // null: i
    const float* residual;
    float* out;
    int tokens;
    int warps, stages, tile_stage_bytes;  // a warp takes two tiles; a stage holds a header and a step of each
    bool paired;  // out = pair(W x + bias, the same of the next in the table), whose type and shape must be W's
    Gating pair;

    int row_blocks() const {
        const int tiles = paired ? warps : 2 * warps;
        return (matrix.tile_count() + tiles - 1) / tiles;
    }
    KERF_HOST_DEVICE int stage_bytes() const {
        return kGemmTokens * (2 * kTileCols + 16) + 2 * warps * tile_stage_bytes;
    }
};

constexpr int kGemmMaxWarps = 8, kGemmMaxStages = 4;

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out);
void launch_gemm(const Stream& stream, const GemmArgs& args, int group_count);

// For cuBLAS: tiles as f16 [tiles * 16, cols] in operand order, and then the scaling, bias and residual on its result.
void launch_unpack(const Stream& stream, const Matrix& matrix, int first_tile, int tiles, uint16_t* out);
void launch_finish_product(const Stream& stream, const Matrix& matrix, const float* token_scales, const float* residual,
                           int tokens, float* out);

}  // namespace kerf::cuda
