// op::Linear: one fused matrix-vector kernel for a few tokens, or a product per part for many.
#include <algorithm>

#include "base/numeric.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/gemv/block_fit.h"

namespace kerf::cuda {
namespace {

// From this many tokens on, it is quicker to stage the input once, in a kernel of its own, than in every block.
constexpr int kStagedTokens = 3;

// Every block copies its window of the input from L2. Beyond this many segments, more windows take less time.
constexpr int kMostSegments = 192;

// With fewer, the columns are better cut into windows.
constexpr int kFewestWarps = 8;

// The most strips in one block, which bounds its partial sums.
constexpr int kMaxStrips = 64, kMaxSoloStrips = 32;

// Gives each block about the same number of bytes, in as few full waves as the limit on strips allows. Returns the
// number of blocks.
int divide_among_blocks(LinearParts& all, int wave, int most_strips) {
    const std::span parts(all.all, all.paired ? 1 : all.count);
    const auto divide = [&](int64_t bytes_per_block) {
        int blocks = 0;
        for (LinearPart& part : parts) {
            const int most = std::min(part.matrix.tile_count(), all.paired ? most_strips / 2 : most_strips);
            part.first_block = blocks;
            part.tiles_per_block =
                static_cast<int>(std::clamp<int64_t>(bytes_per_block / part.matrix.tile_bytes, 1, most));
            blocks += ceil_div(part.matrix.tile_count(), part.tiles_per_block);
        }
        return blocks;
    };
    int64_t low = 0, high = 0;
    for (const LinearPart& part : parts) high = std::max(high, int64_t{most_strips} * part.matrix.tile_bytes);
    const int allowed = round_up(divide(high), wave);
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

// All but the tokens, and how the rows are divided.
MatvecNeeds needs_of(const LinearParts& parts, bool starts_early) {
    MatvecNeeds needs{.jobs = parts.paired ? 2 : 1, .starts_early = starts_early};
    for (const LinearPart& part : std::span(parts.all, parts.count)) {
        const Matrix& matrix = part.matrix;
        needs.stage_bytes = std::max(needs.stage_bytes, matrix.format.panel_bytes());
        needs.segments = std::max(needs.segments, ceil_div(matrix.steps, kSegmentSteps));
        needs.panels = std::max(needs.panels, ceil_div(matrix.steps, int{matrix.format.panel_steps}));
        needs.own_inputs |= parts.paired && matrix.order;
    }
    return needs;
}

int most_tiles(const LinearParts& parts) {
    return std::ranges::max(std::span(parts.all, parts.count), {}, &LinearPart::tiles_per_block).tiles_per_block;
}

// False if the input leaves too little shared memory, or a convolution has an unusual length.
bool run_solo(Pass& pass, SoloLinearArgs args) {
    for (const LinearPart& part : args.parts.all)
        if (part.conv.taps && part.conv.length != kSoloTaps) return false;
    MatvecNeeds needs = needs_of(args.parts, pass.starts_early());
    const int wave = pass.device().multiprocessors;
    needs.blocks = divide_among_blocks(args.parts, wave, kMaxSoloStrips);
    if (needs.blocks > wave) needs.blocks = divide_among_blocks(args.parts, 2 * wave, kMaxSoloStrips);  // see fit_solo
    needs.tiles = most_tiles(args.parts);
    if (args.token) needs.extra_bytes = needs.tiles * kTileRows * kSoloWindowBytes;
    const std::optional<SoloBlock> block = fit_solo(pass.device(), needs, kFewestWarps);
    if (!block) return false;
    args.block = *block;
    args.upcoming = pass.upcoming(needs.blocks);
    launch_linear_solo(pass.stream, args);
    return true;
}

// Cuts the columns into the fewest windows that leave room for enough warps.
void plan_matvec(LinearArgs& args, const Device& device, int tokens, bool starts_early) {
    MatvecNeeds needs = needs_of(args.parts, starts_early);
    needs.tokens = tokens;
    for (int windows = 1, segments = needs.segments;; ++windows) {
        needs.segments = ceil_div(segments, windows);
        args.windows = ceil_div(segments, needs.segments);
        args.patches = divide_among_blocks(args.parts, std::max(device.multiprocessors / args.windows, 1), kMaxStrips);
        needs.blocks = args.patches * args.windows;
        needs.tiles = most_tiles(args.parts);
        args.strips = needs.tiles * needs.jobs;
        const std::optional<MatvecBlock> block = fit_matvec(device, needs, needs.segments > 1 ? kFewestWarps : 1);
        KERF_ASSERT(block || needs.segments > 1);
        if (!block || (needs.segments > 1 && needs.segments * tokens > kMostSegments)) continue;
        args.block = *block;
        return;
    }
}

void run_matvec(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    static_assert(LinearParts::kMax == op::Linear::kMaxParts);
    LinearArgs args{};
    args.parts = {0, op.pair.has_value(), op.pair.value_or(Gating{})};
    args.residual = pass.storage.value(op.residual);
    bool reordered = false;
    for (const op::Linear::Part& part : op.parts) {
        const Matrix matrix = pass.storage.matrix(part.projection);
        args.parts.all[args.parts.count++] = {matrix, pass.storage.value(part.out), pass.conv(part.conv)};
        reordered |= matrix.order != nullptr;
        if (part.conv) args.tokens = pass.view.tokens;
    }
    args.input = with_simple_prologue(pass, input, tokens, !reordered);
    if (tokens == 1 && run_solo(pass, {{}, args.input, args.residual, args.tokens, {}, args.parts})) return;

    const bool staged = tokens >= kStagedTokens && !reordered;
    args.in_order = pass.longest_run() > 1;
    plan_matvec(args, pass.device(), tokens, staged || pass.starts_early());
    if (args.windows > 1)
        args.window_sums =
            pass.scratch<float>(uint64_t{1} * args.patches * args.windows * tokens * args.window_floats());
    if (staged) args.staged = pass.scratch<Segment>(uint64_t{1} * args.windows * args.block.segments * tokens);
    launch_linear_matvec(pass.stream, args);
}

// False unless the op is a router that the narrow kernel takes.
bool run_narrow(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    const std::vector<Op>& ops = pass.program.graph().ops;
    if (pass.current + 1 == ops.size() || !std::holds_alternative<op::Route>(ops[pass.current + 1])) return false;
    if (op.parts.size() > 2 || op.pair || op.residual != kNoValue || input.gate) return false;
    if (input.width % 4 || input.width > kNarrowCols || (op.norm && input.norm.size != input.width)) return false;
    NarrowArgs args{input};
    for (size_t i = 0; i < op.parts.size(); ++i) {
        if (op.parts[i].conv || op.parts[i].projection.weight->reordered()) return false;
        args.matrices[i] = pass.storage.matrix(op.parts[i].projection);
        args.out[i] = pass.storage.value(op.parts[i].out);
    }
    launch_narrow_linear(pass.stream, args, tokens);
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
    if (tokens > kDecodeTokens) return run_products(pass, op, input, tokens);
    if (!run_narrow(pass, op, input, tokens)) run_matvec(pass, op, input, tokens);
}

}  // namespace kerf::cuda
