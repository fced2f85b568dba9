#include "ggml/cuda/gemm/products.h"

#include <algorithm>
#include <bit>

#include "base/numeric.h"
#include "ggml/cuda/gemv/block_fit.h"

namespace kerf::cuda {
namespace {

constexpr uint64_t kUnpackBytes = 128 << 20;

}  // namespace

Input with_simple_prologue(Pass& pass, const Input& input, int tokens, bool heads_allowed) {
    const int size = input.norm.size;
    const bool whole_row =
        size == input.width && (!input.gate || input.gating.kind != Gating::clamped_swiglu);  // applied to the results
    const bool heads = heads_allowed && size < input.width && size >= 8 && size <= kSegmentCols &&
                       std::has_single_bit(static_cast<unsigned>(size));
    // A GeGLU is normally an epilogue, so staging, which every matrix-vector kernel inlines, does not carry its code.
    const bool known_gate = !input.gate || input.gating.kind != Gating::geglu;
    if (known_gate && (!input.norm.gain || whole_row || heads)) return input;
    auto* evaluated = pass.scratch<float>(static_cast<uint64_t>(tokens) * input.width);
    launch_evaluate(pass.stream, input, tokens, evaluated);
    return {evaluated, input.width};
}

void run_gemm(Pass& pass, GemmArgs args, int group_count) {
    const Device& device = pass.device();
    const int available = device.shared_memory - kReservedSharedBytes;
    // Wide blocks reuse the tokens best, but there must be enough of them to fill the card.
    args.warps = kGemmMaxWarps;
    while (args.warps > 2 &&
           (int64_t{group_count} * args.row_blocks() < device.multiprocessors || 3 * args.stage_bytes() > available))
        args.warps /= 2;
    const int two_blocks = (half_of_shared_memory(device) - kReservedSharedBytes) / args.stage_bytes();
    args.stages = std::min(two_blocks >= 2 ? two_blocks : available / args.stage_bytes(), kGemmMaxStages);
    launch_gemm(pass.stream, args, group_count);
}

DenseProducts::DenseProducts(Pass& pass, const Input& input, int tokens)
    : pass_(pass), input_(with_simple_prologue(pass, input, tokens, false)), tokens_(tokens) {}

Operand DenseProducts::make_operand(const Matrix& matrix) {
    const Operand operand{pass_.scratch<uint16_t>(static_cast<uint64_t>(tokens_) * matrix.cols()),
                          pass_.scratch<float>(tokens_), matrix.cols()};
    launch_make_operand(pass_.stream, {input_, matrix}, tokens_, operand);
    return operand;
}

void DenseProducts::multiply(const Matrix& matrix, const float* residual, float* out) {
    if (!matrix.order && !plain_) plain_ = make_operand(matrix);
    const ScratchScope scope(pass_);
    const Operand x = matrix.order ? make_operand(matrix) : *plain_;
    // A dry run cannot know whether cuBLAS will load, and plans for the path that takes more scratch.
    if (tokens_ >= kCublasTokens && (pass_.cublas || pass_.stream.dry))
        return multiply_with_cublas(matrix, x, residual, out);
    GemmArgs args{x, matrix};
    args.residual = residual;
    args.out = out;
    args.tokens = tokens_;
    args.tile_stage_bytes = matrix.format.header_bytes + matrix.format.k_tile_bytes;
    run_gemm(pass_, args, ceil_div(tokens_, kGemmTokens));
}

void DenseProducts::multiply_with_cublas(const Matrix& matrix, const Operand& x, const float* residual, float* out) {
    const uint64_t tile_values = uint64_t{kTileRows} * matrix.cols();
    const auto most = static_cast<int>(std::clamp<uint64_t>(kUnpackBytes / (2 * tile_values), 1, 32768));
    const int tiles = matrix.tile_count(), slab = std::min(tiles, most);
    auto* unpacked = pass_.scratch<uint16_t>(slab * tile_values);
    for (int first = 0; first < tiles && !pass_.stream.dry; first += slab) {
        launch_unpack(pass_.stream, matrix, first, std::min(slab, tiles - first), unpacked);
        const int row = first * kTileRows;
        pass_.cublas->multiply(unpacked, x.values, std::min(slab * kTileRows, matrix.rows - row), matrix.cols(),
                               tokens_, out + row, matrix.rows);
    }
    launch_finish_product(pass_.stream, matrix, x.scales, residual, tokens_, out);
}

}  // namespace kerf::cuda
