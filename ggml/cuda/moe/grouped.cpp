#include "ggml/cuda/moe/grouped.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/numeric.h"
#include "ggml/cuda/device/limits.h"
#include "ggml/cuda/gemm/packed_quad.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/gemv/block_fit.h"

namespace kerf::cuda {
namespace {

// Experts take the GEMV for as long as they get this many tokens on average.
constexpr int kMostGemvGroup = 4;

class GroupedExperts {
public:
    // A shared expert that is like the routed ones is one more choice of every token, which saves its own launches.
    GroupedExperts(Pass& pass, const op::Experts& op, const ExpertArgs& args)
        : pass_(pass),
          op_(op),
          args_(args),
          table_(pass.storage.table(op)),
          gemv_(usual_group() <= kMostGemvGroup || args.tokens <= kGemvTokens),
          takes_shared_(gemv_ ? table_.shared_has_shape : table_.shared_is_alike),
          choices_(args.route.count + takes_shared_),
          pairs_(args.tokens * choices_) {}

    void run() {
        const float* shared = op_.shared && !takes_shared_ ? run_shared_expert(pass_, op_, args_) : nullptr;
        sort();
        const bool fetched = op_.ticket && !pass_.stream.dry;
        if (fetched) pass_.storage.remote_experts().acquire(pass_.stream.handle);

        // The gates and ups are spent once the last operand is made, and the results take their place.
        const int64_t hidden = args_.routed_hidden, width = args_.input.width;
        const int64_t result_floats = gemv_ ? width : 2 * PackedQuad::count_for(args_.input.width);
        const bool paired = table_.paired && !gemv_;
        auto* const ups = pass_.scratch<float>(pairs_ * std::max((paired ? 1 : 2) * hidden, result_floats));
        float *const gates = paired ? nullptr : ups + pairs_ * hidden, *const results = ups;
        // Matrices with an order of their own each need their own operand.
        if (table_.routed[kGate].reordered || table_.routed[kUp].reordered) {
            multiply(kGate, args_.input, {gates});
            multiply(kUp, args_.input, {ups});
        } else {
            paired ? multiply(kGate, args_.input, {ups}, {.paired = true, .pair = op_.gating})
                   : multiply(kGate, args_.input, {gates, ups});
        }
        multiply(kDown, {ups, args_.routed_hidden, {}, gates, op_.gating}, {results}, {.packs = !gemv_});
        if (fetched) pass_.storage.remote_experts().release(op_, pass_.stream.handle);
        launch_combine_experts(
            pass_.stream, args_,
            {.row_of_pair = sorted_.row, .choices = choices_, .routed = results, .packed = !gemv_, .shared = shared});
    }

private:
    // It changes only after a power of two of tokens, which is where scratch is sized.
    int usual_group() const {
        return ceil_div(static_cast<int>(std::bit_ceil<unsigned>(args_.tokens)) * args_.route.count,
                        args_.route.experts);
    }

    // What a block of the GEMM should have room for, so that few experts need a second group and read their weights
    // twice.
    int wanted_group() const { return kernel_tokens(usual_group() + usual_group() / 4, false); }

    // The gates and ups share an operand, and so decide together.
    bool rounds(Role role) const {
        const auto all_round = [&](Role own) {
            return std::ranges::all_of(table_.routed[own].formats, [&](const Format& format) {
                return rounds_to_int8(pass_.device(), format, usual_group());
            });
        };
        return !gemv_ && (role == kDown ? all_round(kDown) : all_round(kGate) && all_round(kUp));
    }

    GemmBlock fit(Role role, int tokens) const {
        return fit_gemm_block(
            pass_.device(),
            {.formats = table_.routed[role].formats, .int8 = rounds(role), .tokens = tokens, .grouped = true});
    }

    void sort() {
        int group_tokens = gemv_ ? kGemvTokens : wanted_group();
        const auto has_room = [&](Role role) { return fit(role, group_tokens).tokens == group_tokens; };
        while (!gemv_ && !std::ranges::all_of(std::array{kGate, kUp, kDown}, has_room)) group_tokens -= 16;
        const int first_groups = std::min(args_.route.experts + takes_shared_, pairs_);
        sorted_ = {.token = pass_.scratch<int>(pairs_),
                   .expert = pass_.scratch<int>(pairs_),
                   .row = pass_.scratch<int>(pairs_),
                   .groups = pass_.scratch<TokenGroup>(first_groups + pairs_ / kGemvTokens),
                   .used_groups = pass_.scratch<int>(1),
                   .group_count = std::min(first_groups + pairs_ / group_tokens, pairs_),
                   .group_tokens = group_tokens};
        launch_sort_pairs(pass_.stream, args_.route, args_.tokens, pass_.view.header, choices_, sorted_);
    }

    // By the matrices of `role`, and by those of the next role if there is a second output. The gates and ups take a
    // row of the input for each token, and the downs one for each pair.
    void multiply(Role role, const Input& input, std::array<float*, 2> out, GemmArgs args = {}) {
        const ScratchScope scope(pass_);
        const MatrixLimits& limits = table_.routed[role];
        const int* const token_of_pair = role == kDown ? nullptr : sorted_.token;
        // Matrices with an order of their own each need their own copy of a token.
        const bool by_pair = limits.reordered || role == kDown;
        const OperandSource source{.input = input,
                                   .matrix = args_.matrices.first[role],
                                   .table = args_.matrices.table + role,
                                   .rows = by_pair ? token_of_pair : nullptr,
                                   .experts = limits.reordered ? sorted_.expert : nullptr,
                                   .holds_next = role == kGate};  // until the groups are sorted
        args.x = make_operand(pass_, source, by_pair ? pairs_ : args_.tokens, limits.cols, rounds(role));
        args.x_rows = by_pair ? nullptr : token_of_pair;
        if (gemv_) return run_gemv(role, args.x, args.x_rows, out);
        if (role == kDown && run_narrow_downs(args.x, out[0])) return;
        run_gemm(role, args, out[0]);
        if (out[1]) run_gemm(kUp, args, out[1]);
    }

    void run_gemv(Role first_role, const Operand& x, const int* x_rows, std::array<float*, 2> out) const {
        GroupedGemvArgs args{.matrices = args_.matrices,
                             .sorted = sorted_,
                             .shared_expert = args_.route.experts,
                             .first_role = first_role,
                             .roles = out[1] ? 2 : 1,
                             .tiles = args_.matrices.first[first_role].tile_count(),
                             .x = x,
                             .x_rows = x_rows,
                             .out = {out[0], out[1]}};
        GemvNeeds needs{.blocks = pass_.device().multiprocessors, .grids = pass_.storage.grids()};
        for (int role = first_role; role < first_role + args.roles; ++role) {
            needs.include(table_.routed[role]);
            if (takes_shared_) needs.include(table_.shared[role]);
        }
        const int products = sorted_.group_count * args.roles;
        needs.tiles = ceil_div(products * args.tiles, needs.blocks);
        needs.tokens = 0;  // the kernel holds them in a form of its own
        // There is room for a full group at least, and for all that a block can meet if memory is left.
        const int block_products = products / needs.blocks + 2,
                  product_bytes = block_products * GroupedGemvArgs::kProductBytes;
        const int room = std::min(kGemvTokens * args.held_row_bytes(), pass_.device().shared_memory / 2);
        needs.extra_bytes = product_bytes + room;
        const auto block = fit_tile_streams(pass_.device(), needs, 1);
        if (!block)
            throw Error(Status::unsupported, "{} has too little shared memory for these experts",
                        pass_.device().name());
        args.block = *block;
        args.block.has_scout = false;
        args.rows_at = args.block.segments_at + product_bytes;
        args.held_rows =
            std::min((pass_.device().shared_memory - kGemvStaticSharedBytes - args.rows_at) / args.held_row_bytes(),
                     block_products * kGemvTokens);
        args.block.shared_bytes =
            std::max(args.block.shared_bytes, args.rows_at + args.held_rows * args.held_row_bytes());
        launch_grouped_gemv(pass_.stream, args);
    }

    // False if the downs are not narrow, or their block finds no room.
    bool run_narrow_downs(const Operand& x, float* out) const {
        const MatrixLimits& limits = table_.routed[kDown];
        if (x.int8 || limits.cols > kNarrowCols) return false;
        constexpr int kTurns = 4;  // of a warp, which repay the block's loading of the tokens
        NarrowDownsArgs args{.groups = sorted_.groups,
                             .table = args_.matrices.table + kDown,
                             .group_count = sorted_.group_count,
                             .group_tokens = sorted_.group_tokens,
                             .tile_bytes = kFactorBytes + limits.panels * limits.panel_bytes,
                             .x = x,
                             .out = out};
        for (const int blocks : {3, 2, 1}) {
            args.warps = NarrowDownsArgs::kResidentWarps / blocks;
            args.ranges = ceil_div(args_.input.width, kWarpRows * args.warps * kTurns);
            if (args.shared_bytes() > shared_memory_per_block(pass_.device(), blocks)) continue;
            launch_narrow_downs(pass_.stream, args);
            return true;
        }
        return false;
    }

    void run_gemm(Role role, GemmArgs args, float* out) const {
        args.table = args_.matrices.table + role;
        args.block = fit(role, sorted_.group_tokens);
        args.groups = sorted_.groups;
        args.row_blocks = row_blocks(args_.matrices.first[role], args.block, args.paired);
        const int output_tiles = args.row_blocks * sorted_.group_count;
        args.grid = {.output_tiles = output_tiles, .units = args.x.units, .whole_tiles = output_tiles};
        args.part_count = 1;
        args.parts[0].out = out;
        launch_gemm(pass_.stream, args);
    }

    Pass& pass_;
    const op::Experts& op_;
    const ExpertArgs& args_;
    const ExpertTable& table_;
    const bool gemv_, takes_shared_;
    const int choices_, pairs_;
    SortedPairs sorted_{};
};

}  // namespace

void run_grouped_experts(Pass& pass, const op::Experts& op, const ExpertArgs& args) {
    GroupedExperts(pass, op, args).run();
}

const float* run_shared_expert(Pass& pass, const op::Experts& op, const ExpertArgs& args) {
    const Matrix(&matrices)[3] = args.matrices.shared;
    auto* const out = pass.scratch<float>(int64_t{args.tokens} * args.input.width);
    const ScratchScope scope(pass);
    auto* const hidden = pass.scratch<float>(int64_t{args.tokens} * args.shared_hidden);
    multiply(pass, {.input = args.input,
                    .tokens = args.tokens,
                    .parts = {{matrices[kGate], hidden}, {matrices[kUp]}},
                    .pair = op.gating});
    multiply(pass, {.input = {hidden, args.shared_hidden}, .tokens = args.tokens, .parts = {{matrices[kDown], out}}});
    return out;
}

}  // namespace kerf::cuda
