#include "ggml/cuda/moe/grouped.h"

#include <algorithm>
#include <bit>

#include "base/numeric.h"
#include "ggml/cuda/gemm/products.h"

namespace kerf::cuda {
namespace {

constexpr int kSmallestGroup = 16;

class GroupedExperts {
public:
    // A shared expert that is like the routed ones is one more choice of every token, which saves its own launches.
    GroupedExperts(Pass& pass, const op::Experts& op, const ExpertArgs& args)
        : pass_(pass),
          op_(op),
          args_(args),
          table_(pass.storage.table(op)),
          choices_(args.route.count + table_.shared_is_alike),
          pairs_(args.tokens * choices_) {}

    void run() {
        const float* shared = op_.shared && !table_.shared_is_alike ? run_shared_expert(pass_, op_, args_) : nullptr;
        sort();
        const bool fetched = op_.ticket && !pass_.stream.dry;
        if (fetched) pass_.storage.remote_experts().acquire(pass_.stream.handle);

        // The gates and ups are spent once the last operand is made, and the results take their place.
        const int64_t hidden = args_.routed_hidden, width = round_up(args_.input.width, 4);
        const bool bf16 = rounds(kDown);
        auto* const ups =
            pass_.scratch<float>(pairs_ * std::max((table_.paired ? 1 : 2) * hidden, width / (bf16 ? 2 : 1)));
        float *const gates = table_.paired ? nullptr : ups + pairs_ * hidden, *const results = ups;
        if (table_.paired) {
            multiply(kGate, args_.input, ups, {.paired = true, .pair = op_.gating});
        } else {
            multiply(kGate, args_.input, gates);
            multiply(kUp, args_.input, ups);
        }
        multiply(kDown, {ups, args_.routed_hidden, {}, gates, op_.gating}, results, {.bf16_out = bf16});
        if (fetched) pass_.storage.remote_experts().release(op_, pass_.stream.handle);
        launch_combine_experts(
            pass_.stream, args_,
            {.row_of_pair = sorted_.row, .choices = choices_, .routed = results, .bf16 = bf16, .shared = shared});
    }

private:
    // What a block should have room for, so that few experts need a second group and read their weights twice. It
    // changes only after a power of two of tokens, which is where scratch is sized.
    int wanted_group() const {
        const int usual =
            ceil_div(static_cast<int>(std::bit_ceil<unsigned>(args_.tokens)) * args_.route.count, args_.route.experts);
        return kernel_tokens(usual + usual / 4);
    }

    bool rounds(Role role) const {
        return std::ranges::all_of(table_.routed[role].formats, [&](const Format& format) {
            return rounds_to_int8(pass_.device(), format, wanted_group());
        });
    }

    GemmBlock fit(Role role, int tokens) const {
        return fit_gemm_block(
            pass_.device(),
            {.formats = table_.routed[role].formats, .int8 = rounds(role), .tokens = tokens, .grouped = true});
    }

    void sort() {
        int group_tokens = wanted_group();
        for (const Role role : {kGate, kUp, kDown}) group_tokens = fit(role, group_tokens).tokens;
        const int first_groups = std::min(args_.route.experts + table_.shared_is_alike, pairs_);
        sorted_ = {.token = pass_.scratch<int>(pairs_),
                   .expert = pass_.scratch<int>(pairs_),
                   .row = pass_.scratch<int>(pairs_),
                   .groups = pass_.scratch<TokenGroup>(first_groups + pairs_ / kSmallestGroup),
                   .group_count = std::min(first_groups + pairs_ / group_tokens, pairs_),
                   .group_tokens = group_tokens};
        launch_sort_pairs(pass_.stream, args_.route, args_.tokens, pass_.view.header, choices_, sorted_);
    }

    // The gates and ups take a row of the input for each token, and the downs one for each pair.
    void multiply(Role role, const Input& input, float* out, GemmArgs args = {}) {
        const ScratchScope scope(pass_);
        const MatrixLimits& limits = table_.routed[role];
        const Matrix& first = args_.matrices.first[role];
        const int* const token_of_pair = role == kDown ? nullptr : sorted_.token;
        // Matrices with an order of their own each need their own copy of a token.
        const bool by_pair = limits.reordered || role == kDown;
        args.table = args_.matrices.table + role;
        const OperandSource source{.input = input,
                                   .matrix = first,
                                   .table = args.table,
                                   .rows = by_pair ? token_of_pair : nullptr,
                                   .experts = limits.reordered ? sorted_.expert : nullptr,
                                   .holds_next = role == kGate};  // until the groups are sorted
        args.x = make_operand(pass_, source, by_pair ? pairs_ : args_.tokens, limits.cols, rounds(role));
        args.x_rows = by_pair ? nullptr : token_of_pair;
        args.block = fit(role, sorted_.group_tokens);
        args.groups = sorted_.groups;
        args.row_blocks = row_blocks(first, args.block, args.paired);
        const int tiles = args.row_blocks * sorted_.group_count;
        args.grid = {.tiles = tiles, .units = args.x.units, .whole_tiles = tiles};
        args.part_count = 1;
        args.parts[0].out = out;
        launch_gemm(pass_.stream, args);
    }

    Pass& pass_;
    const op::Experts& op_;
    const ExpertArgs& args_;
    const ExpertTable& table_;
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
