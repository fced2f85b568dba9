// The GEMM: products with more tokens than the GEMV takes. tiling.h says how the work is divided.
#pragma once

#include "ggml/cuda/gemm/tiling.h"
#include "ggml/cuda/rowwise.h"

namespace kerf::cuda {

// Activations as the tensor cores take them, a row for each token, padded with zeros to whole units. A row is scaled to
// the range of f16, and then is either f16 in operand order (format.h) or a list of Int8KTile.
struct Operand {
    uint8_t* values;
    float* scales;  // [rows]: what to multiply a row's results by
    int units;
    bool int8;

    KERF_HOST_DEVICE int row_bytes() const { return 2 * units * operand_k_tile_bytes(int8); }
};

// Row i of an operand is row rows[i] of the input, in the column order of `matrix` or of table[3 * experts[i]].
struct OperandSource {
    Input input;  // as with_simple_prologue leaves it
    Matrix matrix;
    const Matrix* table;
    const int* rows;     // null: i
    const int* experts;  // null: `matrix`
    bool holds_next;  // the next kernel starts only once the previous one has ended, and may read its results at once
};

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out);

// Consecutive rows of a grouped product that go to one expert.
struct alignas(16) TokenGroup {
    int expert, first, count;
    int alone;  // no other group has this expert
};

struct GemmPart {
    Matrix matrix;
    float* out;
    int first_row_block;
};

// For each part, out = W x + bias + residual. A dense product has up to kMaxParts, which share the operand. A grouped
// one has one part, whose matrix is table[3 * expert] for each group.
struct GemmArgs {
    static constexpr int kMaxParts = 4;

    GemmBlock block;
    GemmGrid grid;
    int row_blocks;  // of all parts
    int tokens, token_blocks;
    Operand x;
    const float* residual;
    float* partials;  // scratch: [2 * grid.split_blocks, block.warps, block.tokens, kWarpRows]

    // The one result is pair(W x + bias, the same of the next part or table entry), whose format and shape are W's.
    bool paired;
    Gating pair;

    const TokenGroup* groups;  // null for a dense product. They are read before the wait, and empty ones do nothing
    const Matrix* table;
    const int* x_rows;  // the row of x for each row of `out`; null: the same
    bool packs;         // `out` holds PackedQuads. There is no pair, no residual and no split of K

    int part_count;
    GemmPart parts[kMaxParts];
};

void launch_f16_gemm(const Stream& stream, const GemmArgs& args);
void launch_int8_gemm(const Stream& stream, const GemmArgs& args);

// Completes the tiles whose K was split.
void launch_split_k_reduction(const Stream& stream, const GemmArgs& args);

// For cuBLAS: row tiles as f16 [tiles * 16, cols], in operand order.
void launch_unpack(const Stream& stream, const Matrix& matrix, int first_tile, int tiles, uint16_t* out);

// The epilogue of cuBLAS's products, in place in products[0].
struct ProductEpilogue {
    Matrix matrices[2];
    float* products[2];  // the second is null, or is gated by the first
    Gating pair;
    const float *token_scales, *residual;
    int tokens;
};

void launch_product_epilogue(const Stream& stream, const ProductEpilogue& args);

}  // namespace kerf::cuda
