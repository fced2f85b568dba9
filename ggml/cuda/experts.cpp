// op::Experts: two matrix-vector kernels for a few tokens, or products grouped by expert for many.
#include <algorithm>

#include "ggml/base/numeric.h"
#include "ggml/cuda/products.h"

namespace kerf::cuda {
namespace {

enum Role : uint8_t { kGate, kUp, kDown };

int hidden_size(const Mlp& mlp) { return mlp.gate.weight->rows(); }

class ExpertsRunner {
public:
    ExpertsRunner(Pass& pass, const op::Experts& op)
        : pass_(pass), op_(op), table_(pass.storage.table(op)), tokens_(pass.rows(op.x)) {
        const Storage& storage = pass.storage;
        args_.input =
            with_simple_prologue(pass, {storage.value(op.x), pass.width(op.x), pass.norm(op.norm)}, tokens_, false);
        args_.table = storage.matrices(table_);
        args_.ids = storage.value(op.ids);
        args_.weights = storage.value(op.weights);
        args_.shared_gate = storage.value(op.shared_gate);
        args_.residual = storage.value(op.residual);
        args_.experts = static_cast<int>(op.experts.size());
        args_.chosen = pass.width(op.ids);
        args_.slots = args_.chosen + (op.shared ? 1 : 0);
        args_.gating = op.gating;
        args_.out = storage.value(op.out);
    }

    void run() {
        if (tokens_ > kDecodeTokens || !run_matvec()) run_grouped();
    }

private:
    int panel_bytes(Role role) const {
        return std::max(table_.routed[role].panel_bytes, table_.shared[role].panel_bytes);
    }

    // Each (token, slot) is multiplied by itself: so few tokens seldom share an expert.
    bool run_matvec() {
        if (args_.slots > kMatvecMaxJobs) {
            pass_.declined = text("matvec: {} experts a token are more than {}", args_.slots, kMatvecMaxJobs);
            return false;
        }
        const int multiprocessors = pass_.device().multiprocessors;
        args_.hidden_stride =
            round_up(std::max(hidden_size(op_.experts[0]), op_.shared ? hidden_size(*op_.shared) : 0), kTileRows);
        ExpertArgs up = args_, down = args_;

        const int hidden_tiles = args_.hidden_stride / kTileRows;
        int cols = 0;
        bool reordered = false;
        for (const MatrixLimits& limits :
             {table_.routed[kGate], table_.routed[kUp], table_.shared[kGate], table_.shared[kUp]}) {
            cols = std::max(cols, limits.cols);
            reordered |= limits.reordered;
        }
        up.tiles_per_block =
            std::min(ceil_div(hidden_tiles, std::max(multiprocessors / args_.slots, 1)), kMaxStrips / 2);
        const auto up_block =
            fit_matvec(pass_, {0, std::max(panel_bytes(kGate), panel_bytes(kUp)),
                               ceil_div(cols, kSegmentCols) * (reordered ? 2 : 1), 2 * up.tiles_per_block, 1});

        const int out_tiles = ceil_div(args_.input.width, kTileRows);
        const int segments = args_.chosen * ceil_div(table_.routed[kDown].cols, kSegmentCols) +
                             ceil_div(table_.shared[kDown].cols, kSegmentCols);
        down.tiles_per_block = std::min(ceil_div(out_tiles, multiprocessors), kMaxStrips);
        const auto down_block =
            fit_matvec(pass_, {0, panel_bytes(kDown), segments, args_.slots * down.tiles_per_block, 1});
        if (!up_block || !down_block) return false;

        up.block = *up_block;
        down.block = *down_block;
        up.hidden = down.hidden =
            pass_.scratch<float>(static_cast<uint64_t>(tokens_) * args_.slots * args_.hidden_stride);
        launch_experts_up(pass_.stream, up, ceil_div(hidden_tiles, up.tiles_per_block), tokens_);
        launch_experts_down(pass_.stream, down, ceil_div(out_tiles, down.tiles_per_block), tokens_);
        return true;
    }

    void run_grouped() {
        const uint64_t width = args_.input.width, hidden = hidden_size(op_.experts[0]);
        float* shared = op_.shared ? pass_.scratch<float>(tokens_ * width) : nullptr;
        if (op_.shared) run_shared(*op_.shared, shared);

        const int group_count = pairs() / kGemmTokens + std::min(args_.experts, pairs());
        sorted_ = {pass_.scratch<int>(pairs()),
                   pass_.scratch<int>(pairs()),
                   pass_.scratch<int>(pairs()),
                   pass_.scratch<int>(args_.experts),
                   pass_.scratch<TokenGroup>(group_count),
                   group_count};
        launch_sort_pairs(pass_.stream, args_.ids, tokens_, args_.chosen, args_.experts, sorted_);

        // The gates and ups are spent once the last operand is made, and the results take their place.
        auto* const gates = pass_.scratch<float>(pairs() * std::max(2 * hidden, width));
        float *const ups = gates + pairs() * hidden, *const results = gates;
        if (table_.routed[kGate].reordered || table_.routed[kUp].reordered) {
            multiply_own_copies(kGate, args_.input, sorted_.token, gates);
            multiply_own_copies(kUp, args_.input, sorted_.token, ups);
        } else {
            const ScratchScope scope(pass_);
            const Operand x = new_operand(kGate, tokens_);
            launch_make_operand(pass_.stream, {args_.input, first_expert(kGate)}, tokens_, x);
            multiply(kGate, x, sorted_.token, gates);
            multiply(kUp, x, sorted_.token, ups);
        }
        multiply_own_copies(kDown, {ups, static_cast<int>(hidden), {}, gates, op_.gating}, nullptr, results);
        launch_combine_experts(pass_.stream, args_, sorted_.row, results, shared, tokens_);
    }

    void run_shared(const Mlp& mlp, float* out) {
        const ScratchScope scope(pass_);
        const int hidden = hidden_size(mlp);
        auto *gate = pass_.scratch<float>(static_cast<uint64_t>(tokens_) * hidden),
             *up = pass_.scratch<float>(static_cast<uint64_t>(tokens_) * hidden);
        DenseProducts products(pass_, args_.input, tokens_);
        products.multiply(pass_.storage.matrix(mlp.gate), nullptr, gate);
        products.multiply(pass_.storage.matrix(mlp.up), nullptr, up);
        DenseProducts(pass_, {up, hidden, {}, gate, op_.gating}, tokens_)
            .multiply(pass_.storage.matrix(mlp.down), nullptr, out);
    }

    int pairs() const { return tokens_ * args_.chosen; }

    Matrix first_expert(Role role) const {
        const Mlp& mlp = op_.experts[0];
        return pass_.storage.matrix(role == kGate ? mlp.gate : role == kUp ? mlp.up : mlp.down);
    }

    Operand new_operand(Role role, int rows) {
        const int stride = table_.routed[role].cols;
        return {pass_.scratch<uint16_t>(static_cast<uint64_t>(rows) * stride), pass_.scratch<float>(rows), stride};
    }

    // With a row of the operand for each pair, in the column order of that pair's expert.
    void multiply_own_copies(Role role, const Input& input, const int* source, float* out) {
        const ScratchScope scope(pass_);
        const Operand x = new_operand(role, pairs());
        launch_make_operand(pass_.stream, {input, {}, args_.table + role, source, sorted_.expert}, pairs(), x);
        multiply(role, x, nullptr, out);
    }

    void multiply(Role role, const Operand& x, const int* source, float* out) {
        GemmArgs args{x, first_expert(role), args_.table + role, sorted_.groups, source};
        args.out = out;
        args.tile_stage_bytes = table_.routed[role].header_and_step_bytes;
        run_gemm(pass_, args, sorted_.group_count);
    }

    Pass& pass_;
    const op::Experts& op_;
    const ExpertTable& table_;
    const int tokens_;
    ExpertArgs args_{};
    SortedPairs sorted_{};
};

}  // namespace

void run(Pass& pass, const op::Experts& op) { ExpertsRunner(pass, op).run(); }

}  // namespace kerf::cuda
