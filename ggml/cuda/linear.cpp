// op::Linear: one fused matrix-vector kernel for a few tokens, or a product per part for many.
#include <algorithm>

#include "ggml/base/numeric.h"
#include "ggml/cuda/products.h"

namespace kerf::cuda {
namespace {

// Gives each block about the same number of bytes, in as few full waves as the limit on strips allows. Returns the
// number of blocks.
int divide_among_blocks(LinearArgs& args, int multiprocessors) {
    const std::span parts(args.parts, args.paired ? 1 : args.part_count);
    const auto divide = [&](int64_t bytes_per_block) {
        int blocks = 0;
        for (LinearArgs::Part& part : parts) {
            const int most = std::min(part.matrix.tile_count(), args.paired ? kMaxStrips / 2 : kMaxStrips);
            part.first_block = blocks;
            part.tiles_per_block =
                static_cast<int>(std::clamp<int64_t>(bytes_per_block / part.matrix.tile_bytes, 1, most));
            blocks += ceil_div(part.matrix.tile_count(), part.tiles_per_block);
        }
        return blocks;
    };
    int64_t low = 0, high = 0;
    for (const LinearArgs::Part& part : parts) high = std::max(high, int64_t{kMaxStrips} * part.matrix.tile_bytes);
    const int allowed = round_up(divide(high), multiprocessors);
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (divide(middle) <= allowed) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return divide(high);
}

bool run_matvec(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    LinearArgs args{};
    args.paired = op.pair.has_value();
    args.pair = op.pair.value_or(Gating{});
    args.residual = pass.storage.value(op.residual);
    args.tokens = pass.view.tokens;
    MatvecBlock needs{.tokens = tokens};
    bool reordered = false;
    for (const op::Linear::Part& part : op.parts) {
        const Matrix matrix = pass.storage.matrix(part.projection);
        args.parts[args.part_count++] = {matrix, pass.storage.value(part.out), pass.conv(part.conv)};
        needs.stage_bytes = std::max(needs.stage_bytes, matrix.format.panel_bytes());
        needs.segments = std::max(needs.segments, segments_of(matrix));
        reordered |= matrix.order != nullptr;
    }
    if (args.paired && reordered) needs.segments *= 2;
    const int blocks = divide_among_blocks(args, pass.device().multiprocessors);
    for (const LinearArgs::Part& part : args.parts)
        needs.strips = std::max(needs.strips, part.tiles_per_block * (args.paired ? 2 : 1));
    const std::optional<MatvecBlock> block = fit_matvec(pass, needs);
    if (!block) return false;
    args.block = *block;
    args.input = with_simple_prologue(pass, input, tokens, !reordered);
    launch_linear_matvec(pass.stream, args, blocks);
    return true;
}

void run_products(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    DenseProducts products(pass, input, tokens);
    float* const first_out = pass.storage.value(op.parts[0].out);
    for (const op::Linear::Part& part : op.parts) {
        const Matrix matrix = pass.storage.matrix(part.projection);
        float* const out = pass.storage.value(part.out);  // null for the second of a pair
        float* const product =
            out && !part.conv ? out : pass.scratch<float>(static_cast<uint64_t>(tokens) * matrix.rows);
        products.multiply(matrix, pass.storage.value(op.residual), product);
        if (part.conv) {
            launch_convolution(pass.stream, product, pass.conv(part.conv), matrix.rows, pass.view.runs,
                               static_cast<int>(pass.step.runs.size()), pass.longest_run(), out);
        } else if (op.pair && !out) {
            launch_evaluate(pass.stream, {product, matrix.rows, {}, first_out, *op.pair}, tokens, first_out);
        }
    }
}

}  // namespace

void run(Pass& pass, const op::Linear& op) {
    const int tokens = pass.rows(op.x);
    const Input input{pass.storage.value(op.x), pass.width(op.x), pass.norm(op.norm), pass.storage.value(op.input_gate),
                      op.input_gating};
    if (tokens > kDecodeTokens || !run_matvec(pass, op, input, tokens)) run_products(pass, op, input, tokens);
}

}  // namespace kerf::cuda
