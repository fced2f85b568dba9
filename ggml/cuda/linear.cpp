// op::Linear: one fused GEMV for a few tokens, or the GEMM for many.
#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/gemv/block_fit.h"

namespace kerf::cuda {
namespace {

// It is quicker to prepare the input once, in a kernel of its own, than in every block: from three tokens on, and for
// two that are this wide.
constexpr int kPreparedWidth = 5120;

// Every block copies its part of the input from L2. Beyond this many segments, splitting K further takes less time.
constexpr int kMostSegments = 192;

// The same beyond kGemvTokens, where the GEMM takes any product that would be split.
constexpr int kMostUnsplitSegments = 256;

// With fewer, K is better split.
constexpr int kFewestWarps = 8;

// The most row tiles in one block, which bounds its partial sums.
constexpr int kMostTiles = 64, kMostOneTokenTiles = 32;

// Gives each block about the same number of bytes, in as few full waves as the limit on row tiles allows. Returns the
// number of blocks.
int divide_among_blocks(LinearParts& all, int wave, int most_per_block) {
    const std::span parts(all.all, all.paired ? 1 : all.count);
    const auto divide = [&](int64_t bytes_per_block) {
        int blocks = 0;
        for (LinearPart& part : parts) {
            const int most = std::min(part.matrix.tile_count(), all.paired ? most_per_block / 2 : most_per_block);
            part.first_block = blocks;
            part.tiles_per_block =
                static_cast<int>(std::clamp<int64_t>(bytes_per_block / part.matrix.tile_bytes, 1, most));
            blocks += ceil_div(part.matrix.tile_count(), part.tiles_per_block);
        }
        return blocks;
    };
    int64_t low = 0, high = 0;
    for (const LinearPart& part : parts) high = std::max(high, int64_t{most_per_block} * part.matrix.tile_bytes);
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
GemvNeeds needs_of(const LinearParts& parts, bool starts_early) {
    GemvNeeds needs{.matrices = parts.paired ? 2 : 1, .starts_early = starts_early};
    for (const LinearPart& part : std::span(parts.all, parts.count)) {
        const Matrix& matrix = part.matrix;
        needs.stage_bytes = std::max(needs.stage_bytes, matrix.format.panel_bytes());
        needs.segments = std::max(needs.segments, ceil_div(matrix.k_tiles, kSegmentKTiles));
        needs.panels = std::max(needs.panels, ceil_div(matrix.k_tiles, int{matrix.format.panel_k_tiles}));
        needs.grids = matrix.format.grids;
        needs.tables.include(matrix.format.codes);
        needs.own_inputs |= parts.paired && matrix.order;
    }
    return needs;
}

int most_tiles(const LinearParts& parts) {
    return std::ranges::max(std::span(parts.all, parts.count), {}, &LinearPart::tiles_per_block).tiles_per_block;
}

// False if the input leaves too little shared memory.
bool run_one_token(Pass& pass, OneTokenLinearArgs args) {
    GemvNeeds needs = needs_of(args.parts, pass.starts_early());
    const int wave = pass.device().multiprocessors;
    needs.blocks = divide_among_blocks(args.parts, wave, kMostOneTokenTiles);
    if (needs.blocks > wave)
        needs.blocks = divide_among_blocks(args.parts, 2 * wave, kMostOneTokenTiles);  // see fit_one_token
    needs.tiles = most_tiles(args.parts);
    if (args.token) needs.extra_bytes = needs.tiles * kTileRows * kChannelBytes;
    const std::optional<OneTokenLayout> block = fit_one_token(pass.device(), needs, kFewestWarps);
    if (!block) return false;
    args.block = *block;
    args.upcoming = pass.upcoming(needs.blocks);
    launch_one_token_linear(pass.stream, args);
    return true;
}

// With K in up to that many parts. False if they leave too little room for the warps.
bool plan_splits(FewTokensLinearArgs& args, const Device& device, GemvNeeds needs, int k_splits) {
    const int segments = needs.segments;
    needs.segments = ceil_div(segments, k_splits);
    args.k_splits = ceil_div(segments, needs.segments);
    args.ranges = divide_among_blocks(args.parts, std::max(device.multiprocessors / args.k_splits, 1), kMostTiles);
    needs.blocks = args.ranges * args.k_splits;
    needs.tiles = most_tiles(args.parts);
    args.block_tiles = needs.tiles * needs.matrices;
    const std::optional<FewTokensLayout> block = fit_few_tokens(device, needs, needs.segments > 1 ? kFewestWarps : 1);
    if (block) args.block = *block;
    return block.has_value();
}

int most_segments(int tokens) { return (tokens > kGemvTokens ? kMostUnsplitSegments : kMostSegments) / tokens; }

// Splits K into the fewest parts that suit the card.
void plan_few_tokens(FewTokensLinearArgs& args, const Device& device, int tokens, bool starts_early) {
    GemvNeeds needs = needs_of(args.parts, starts_early);
    needs.tokens = tokens;
    for (int k_splits = ceil_div(needs.segments, most_segments(tokens)); !plan_splits(args, device, needs, k_splits);
         ++k_splits)
        KERF_ASSERT(k_splits < needs.segments);
}

// Where each part's product goes.
using Outputs = std::array<float*, op::Linear::kMaxParts>;

// The GEMV's epilogue has the length that every published model uses.
bool is_fusable(const Convolution& conv) { return conv && conv.length == kFusedTaps; }

// Without the outputs and convolutions.
LinearParts parts_of(const Pass& pass, const op::Linear& op) {
    static_assert(LinearParts::kMax == op::Linear::kMaxParts);
    LinearParts parts{.paired = op.pair.has_value(), .pair = op.pair.value_or(Gating{})};
    for (const op::Linear::Part& part : op.parts) {
        const bool is_short = part.out != kNoValue && part.out == pass.short_logits;
        parts.all[parts.count++].matrix =
            is_short ? pass.storage.short_head(part.projection) : pass.storage.matrix(part.projection);
    }
    return parts;
}

bool is_reordered(const op::Linear& op) {
    return std::ranges::any_of(op.parts,
                               [](const op::Linear::Part& part) { return part.projection.weight->reordered(); });
}

// Every block of the GEMV holds its whole input. Beyond kGemvTokens that pays only if K need not be split.
bool suits_gemv(const Pass& pass, const op::Linear& op, int tokens) {
    if (tokens <= kGemvTokens) return true;
    if (tokens > kMostDenseGemvTokens || is_reordered(op)) return false;
    FewTokensLinearArgs args{.parts = parts_of(pass, op)};
    GemvNeeds needs = needs_of(args.parts, true);
    needs.tokens = tokens;
    return needs.segments <= most_segments(tokens) && plan_splits(args, pass.device(), needs, 1);
}

void run_gemv(Pass& pass, const op::Linear& op, const Input& input, int tokens, const Outputs& outs) {
    FewTokensLinearArgs args{.residual = pass.storage.value(op.residual), .parts = parts_of(pass, op)};
    for (size_t i = 0; i < op.parts.size(); ++i) {
        args.parts.all[i].out = outs[i];
        if (!is_fusable(op.parts[i].conv)) continue;
        args.parts.all[i].conv = pass.conv(op.parts[i].conv);
        args.tokens = pass.view.tokens;
    }
    const bool reordered = is_reordered(op);
    args.input = with_simple_prologue(pass, input, tokens, !reordered);
    if (tokens == 1 && run_one_token(pass, {{}, args.input, args.residual, args.tokens, {}, args.parts})) return;

    const bool prepared = (tokens > 2 || (tokens == 2 && input.width >= kPreparedWidth)) && !reordered;
    plan_few_tokens(args, pass.device(), tokens, prepared || pass.starts_early());
    args.upcoming = pass.upcoming(args.block.blocks);
    if (args.k_splits > 1)
        args.split_sums = pass.scratch<float>(uint64_t{1} * args.ranges * args.k_splits * tokens * args.split_floats());
    if (prepared) args.prepared = pass.scratch<Segment>(uint64_t{1} * args.k_splits * args.block.segments * tokens);
    launch_few_tokens_linear(pass.stream, args);
}

using Parts = std::span<const op::Linear::Part>;

bool suits_few_tokens_router(const Pass& pass, const op::Linear& op, const op::Linear::Part& part) {
    const int tokens = pass.rows(op.x), width = pass.width(op.x);
    if (!op.routes || op.pair || op.residual != kNoValue || op.input_gate != kNoValue || part.conv) return false;
    if (width % 4 || width > kMostRouterCols || (op.norm && op.norm.gain->size != width)) return false;
    const Weight& weight = *part.projection.weight;
    // With a second wave of blocks, the GEMM is quicker.
    const int blocks = (ceil_div(weight.rows(), kTileRows) + 1) * ceil_div(tokens, kGemvTokens);
    return !weight.reordered() && (tokens <= kGemvTokens || blocks <= pass.device().multiprocessors);
}

void run_few_tokens_router(Pass& pass, Parts parts, const Input& input, int tokens) {
    for (size_t first = 0; first < parts.size(); first += 2) {
        FewTokensRouterArgs args{input};
        for (size_t i = 0; i < 2 && first + i < parts.size(); ++i) {
            args.matrices[i] = pass.storage.matrix(parts[first + i].projection);
            args.out[i] = pass.storage.value(parts[first + i].out);
        }
        launch_few_tokens_router(pass.stream, args, tokens);
    }
}

// All ranks must get the same bits, though some join other matrices to their router. Cards that are alike do so in the
// router for a few tokens, and in the GEMM if each matrix has a launch to itself.
void run_split_router(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    constexpr int kMostScalarTokens = 64;
    KERF_ASSERT(op.input_gate == kNoValue && op.residual == kNoValue && !op.pair);
    const bool alike = pass.ranks_are_alike();
    std::vector<op::Linear::Part> suited, others;
    for (const op::Linear::Part& part : op.parts)
        (alike && suits_few_tokens_router(pass, op, part) ? suited : others).push_back(part);
    run_few_tokens_router(pass, suited, input, tokens);
    if (others.empty()) return;
    if (alike && tokens > kMostScalarTokens) {
        DenseProducts products{.input = input, .tokens = tokens, .may_round = false, .apart = true};
        for (const op::Linear::Part& part : others)
            products.parts.push_back({pass.storage.matrix(part.projection), pass.storage.value(part.out)});
        return multiply(pass, products);
    }
    SplitRouterArgs args{with_simple_prologue(pass, input, tokens, false), tokens};
    for (const op::Linear::Part& part : others) {
        KERF_ASSERT(!part.conv);
        args.parts[args.part_count++] = {pass.storage.matrix(part.projection), pass.storage.value(part.out)};
    }
    launch_split_router(pass.stream, args);
}

void run_gemm(Pass& pass, const op::Linear& op, const Input& input, int tokens, const Outputs& outs) {
    static_assert(GemmArgs::kMaxParts == op::Linear::kMaxParts);
    DenseProducts products{.input = input,
                           .tokens = tokens,
                           .residual = pass.storage.value(op.residual),
                           .pair = op.pair,
                           .may_round = !op.routes};
    for (size_t i = 0; i < op.parts.size(); ++i)
        products.parts.push_back({pass.storage.matrix(op.parts[i].projection), outs[i]});
    multiply(pass, products);
}

void run_products(Pass& pass, const op::Linear& op, const Input& input, int tokens) {
    const bool gemv = suits_gemv(pass, op, tokens);
    const auto convolves_later = [&](const op::Linear::Part& part) {
        return part.conv && !(gemv && is_fusable(part.conv));
    };
    Outputs outs{};
    for (size_t i = 0; i < op.parts.size(); ++i)
        outs[i] = convolves_later(op.parts[i]) ? pass.scratch<float>(int64_t{tokens} * pass.width(op.parts[i].out))
                                               : pass.result(op.parts[i].out);
    gemv ? run_gemv(pass, op, input, tokens, outs) : run_gemm(pass, op, input, tokens, outs);
    for (size_t i = 0; i < op.parts.size(); ++i)
        if (const op::Linear::Part& part = op.parts[i]; convolves_later(part))
            launch_convolution(pass.stream, outs[i], pass.conv(part.conv), pass.width(part.out), pass.runs(),
                               pass.storage.value(part.out));
}

}  // namespace

void run(Pass& pass, const op::Linear& op) {
    const int tokens = pass.rows(op.x);
    const Input input{pass.storage.value(op.x), pass.width(op.x), pass.norm(op.norm), pass.storage.value(op.input_gate),
                      op.input_gating};
    if (op.routes && pass.link) return run_split_router(pass, op, input, tokens);
    const auto suits = [&](const op::Linear::Part& part) { return suits_few_tokens_router(pass, op, part); };
    if (std::ranges::all_of(op.parts, suits)) return run_few_tokens_router(pass, op.parts, input, tokens);
    run_products(pass, op, input, tokens);
}

}  // namespace kerf::cuda
