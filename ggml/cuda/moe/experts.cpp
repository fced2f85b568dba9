// op::Experts: two GEMV kernels for a few tokens, or grouped products (grouped.h) for more.
#include <algorithm>

#include "base/numeric.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/gemv/block_fit.h"
#include "ggml/cuda/link/kernels.h"
#include "ggml/cuda/moe/grouped.h"

namespace kerf::cuda {
namespace {

// Of shared memory, so that the row tiles' partial sums leave room for the pipelines.
constexpr int kBytesPerTile = 4096;
constexpr int kFewestWarps = 4;

// How long the memory would rest at the start and at the end of several tokens' gates and ups. Prefetching more than it
// reads in that time gets in the way of the weights that are needed first.
constexpr double kPauseSeconds = 1.5e-6;

int hidden_size(const Mlp& mlp) { return mlp.gate.weight->rows(); }

RouteArgs route_args(const Pass& pass, const op::Route& op) {
    return {.logits = pass.storage.value(op.logits),
            .experts = pass.width(op.logits),
            .count = op.count,
            .renormalize = op.renormalize,
            .ids = pass.storage.value(op.ids),
            .weights = pass.storage.value(op.weights)};
}

class ExpertsRunner {
public:
    ExpertsRunner(Pass& pass, const op::Experts& op)
        : pass_(pass), op_(op), table_(pass.storage.table(op)), tokens_(pass.rows(op.x)) {
        const Storage& storage = pass.storage;
        args_.input =
            with_simple_prologue(pass, {storage.value(op.x), pass.width(op.x), pass.norm(op.norm)}, tokens_, false);
        args_.matrices = storage.matrices(op);
        args_.route = op.route ? route_args(pass, *op.route)
                               : RouteArgs{.experts = static_cast<int>(op.experts.size()),
                                           .count = pass.width(op.ids),
                                           .ids = storage.value(op.ids),
                                           .weights = storage.value(op.weights)};
        args_.shared_gate = storage.value(op.shared_gate);
        args_.residual = storage.value(op.residual);
        args_.tokens = tokens_;
        args_.choices = args_.route.count + (op.shared ? 1 : 0);
        args_.routed_hidden = hidden_size(op.experts[0]);
        args_.shared_hidden = op.shared ? hidden_size(*op.shared) : 0;
        args_.hidden_stride = round_up(std::max(args_.routed_hidden, args_.shared_hidden), kTileRows);
        args_.gating = op.gating;
        args_.out = pass.result(op.out);
    }

    void run() {
        if (op_.ticket && !pass_.fetches_experts()) return run_by_mail();
        if (tokens_ <= kGemvTokens && run_gemv()) return;
        run_grouped_experts(pass_, op_, args_);
    }

private:
    void route_now() {
        if (args_.route.logits) launch_route(pass_.stream, args_.route, tokens_);
        args_.route.logits = nullptr;
    }

    // The card runs the shared expert, as if none were routed, while the CPU runs the others.
    void run_by_mail() {
        const Mailbox::Fields& mail = op_.ticket.mailbox->fields();
        route_now();
        launch_ask(pass_.stream, mail, op_.ticket.number, args_.input, args_.route, tokens_);
        if (op_.shared) {
            args_.route.count = args_.routed_hidden = 0;
            args_.choices = 1;
            args_.hidden_stride = round_up(args_.shared_hidden, kTileRows);
            if (tokens_ > kGemvTokens || !run_gemv())
                launch_combine_experts(pass_.stream, args_, {.shared = run_shared_expert(pass_, op_, args_)});
        }
        pass_.storage.remote_experts().await_answer(pass_.stream, op_.ticket);
        launch_take_answer(pass_.stream, mail, op_.shared ? args_.out : args_.residual, tokens_ * args_.input.width,
                           args_.out);
    }

    bool run_gemv() {
        if (args_.choices > kGemvMaxMatrices) {
            pass_.declined = text("gemv: {} experts a token are more than {}", args_.choices, kGemvMaxMatrices);
            return false;
        }
        const std::optional<Cut> down = cut_rows(args_.input.width, needs_of({kDown}, args_.choices), tokens_, 0);
        if (!down || !(tokens_ == 1 ? run_one_token_ups() : run_few_tokens_ups())) {
            pass_.declined = text("gemv: the experts' inputs do not fit in {} of shared memory",
                                  bytes_text(pass_.device().shared_memory));
            return false;
        }
        args_.upcoming = pass_.upcoming(down->block.blocks);
        args_.block = down->block;
        args_.tiles_per_block = down->tiles_per_block;
        launch_experts_down(pass_.stream, args_);
        return true;
    }

    bool run_one_token_ups() {
        GemvNeeds needs = needs_of({kGate, kUp}, 2);
        needs.best_warps = kUpWarps;
        const bool routes = args_.route.experts <= kMostRoutedInBlock;
        if (routes) {
            needs.extra_bytes = args_.route.top_k_bytes();
            needs.best_warps = std::max(needs.best_warps, ceil_div(args_.route.experts, 32));
        }
        const std::optional<Cut> cut = cut_rows(args_.hidden_stride, needs, args_.choices, 1);
        if (!cut) return false;
        if (!routes || args_.route.experts > 32 * cut->block.warps) route_now();
        reserve_hidden();
        args_.block = cut->block;
        args_.tiles_per_block = cut->tiles_per_block;
        launch_experts_up(pass_.stream, args_);
        return true;
    }

    bool run_few_tokens_ups() {
        GemvNeeds needs = needs_of({kGate, kUp}, 2);
        if (needs.own_inputs || args_.route.experts > kMostRoutedInBlock || args_.route.count == 0) return false;
        needs.tokens = tokens_;
        needs.blocks = pass_.device().multiprocessors;
        const int most_units =
            std::min(tokens_ * args_.route.count, args_.route.experts) * ceil_div(args_.routed_hidden, kTileRows) +
            ceil_div(args_.shared_hidden, kTileRows);
        needs.tiles = ceil_div(most_units, needs.blocks);
        needs.best_warps = std::clamp(2 * needs.tiles, needs.best_warps, kMostUpWarps);
        needs.extra_bytes = kFewTokensUpBytes + tokens_ * args_.route.top_k_bytes();
        std::optional<GemvLayout> block = fit_tile_streams(pass_.device(), needs, tokens_ + kFewestWarps);
        if (!block) return false;
        block->has_scout = true;  // it publishes the routing
        args_.prefetch_bytes = round_up(static_cast<int>(kPauseSeconds * pass_.device().bandwidth), 128);
        reserve_hidden();
        launch_few_tokens_experts_up(pass_.stream, args_, *block);
        return true;
    }

    void reserve_hidden() {
        args_.hidden = pass_.scratch<float>(static_cast<uint64_t>(tokens_) * args_.choices * args_.hidden_stride);
    }

    struct Cut {
        OneTokenLayout block;
        int tiles_per_block;
    };

    // Cuts `rows` into ranges so that the grid fills the card once: with a block on each multiprocessor for one token,
    // and two for more. Each range is taken by `blocks_per_range` blocks, one for each token or choice. The grid has
    // `extra` further blocks, which multiply nothing.
    std::optional<Cut> cut_rows(int rows, GemvNeeds needs, int blocks_per_range, int extra) const {
        const int tiles = ceil_div(rows, kTileRows);
        const int places = (tokens_ > 1 ? 2 : 1) * pass_.device().multiprocessors - extra;
        const int wave = std::max(places / blocks_per_range, 1);
        const int most = std::max(pass_.device().shared_memory / kBytesPerTile / needs.matrices, 1);
        needs.tiles = ceil_div(tiles, round_up(ceil_div(tiles, most), wave));
        needs.blocks = extra + blocks_per_range * ceil_div(tiles, needs.tiles);
        const std::optional<OneTokenLayout> block = fit_one_token(pass_.device(), needs, kFewestWarps);
        return block ? std::optional(Cut{*block, needs.tiles}) : std::nullopt;
    }

    GemvNeeds needs_of(std::initializer_list<Role> roles, int matrices) const {
        GemvNeeds needs{.matrices = matrices, .grids = pass_.storage.grids()};
        for (const Role role : roles) {
            needs.include(table_.routed[role]);
            needs.include(table_.shared[role]);
            needs.own_inputs |= role == kDown;
        }
        return needs;
    }

    Pass& pass_;
    const op::Experts& op_;
    const ExpertTable& table_;
    const int tokens_;
    ExpertArgs args_{};
};

}  // namespace

void run(Pass& pass, const op::Route& op) { launch_route(pass.stream, route_args(pass, op), pass.rows(op.logits)); }

void run(Pass& pass, const op::Experts& op) { ExpertsRunner(pass, op).run(); }

}  // namespace kerf::cuda
