// op::Attention: runs of one token go together through the decode kernel, and longer runs one by one through prefill.
#include <algorithm>

#include "base/numeric.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {
namespace {

class AttentionRunner {
public:
    // Scratch follows the capacity, not the step, because a step may mix runs in any way.
    AttentionRunner(Pass& pass, const op::Attention& op) : pass_(pass), op_(op), cache_(pass.storage.cache(op.state)) {
        const Capacity& capacity = pass.program.capacity();
        const uint64_t heads = op.shape.heads;
        partials_ =
            pass.scratch<float>(std::min(capacity.slots, kGemvTokens) * heads * kMaxSplits * (cache_.padded_dim + 4));
        queries_ = pass.scratch<uint16_t>(capacity.tokens * heads * cache_.padded_dim);
        if (op.shape.window) {
            const CacheShape shape(pass.program.graph().states[op.state],
                                   cache_.ring_pages + ceil_div(capacity.tokens, kPageTokens), capacity.cache);
            long_ring_ = shape.view(pass.scratch<uint8_t>(shape.bytes()));
            long_ring_.ring_pages = shape.pages;
            long_ring_.one_slot = true;
        }
    }

    void run() {
        const std::vector<Run>& runs = pass_.step.runs;
        for (size_t i = 0, token = 0; i < runs.size();) {
            int singles = 0;
            while (singles < kGemvTokens && i + singles < runs.size() && runs[i + singles].length == 1) ++singles;
            if (singles) {
                decode(arguments(token), singles);
            } else {
                prefill(arguments(token), runs[i]);
            }
            token += singles ? singles : runs[i].length;
            i += std::max(singles, 1);
        }
    }

private:
    AttentionArgs arguments(size_t first_token) const {
        const auto rows = [&](ValueId value) { return pass_.storage.value(value) + first_token * pass_.width(value); };
        const AttentionShape& shape = op_.shape;
        return {rows(op_.q),
                rows(op_.k),
                rows(op_.v),
                rows(op_.out),
                pass_.view.tokens + first_token,
                pass_.view.pages,
                cache_,
                pass_.norm(op_.q_norm),
                pass_.norm(op_.k_norm),
                pass_.rotary(op_.rotary),
                pass_.storage.constant(shape.sinks),
                shape.heads,
                shape.head_dim,
                shape.window,
                shape.scale,
                shape.value_eps};
    }

    // One sequence alone fills the card, with two blocks on each multiprocessor, so that its result does not depend on
    // its company.
    void decode(const AttentionArgs& args, int tokens) const {
        const int blocks = cache_.kv_heads * ceil_div(args.heads / cache_.kv_heads, kDecodeHeads);
        const int context = pass_.program.capacity().context,
                  visible = args.window ? std::min(args.window, context) : context;
        const int splits =
            std::clamp(std::min(2 * pass_.device().multiprocessors / blocks, visible / 128), 1, kMaxSplits);
        launch_decode_attention(pass_.stream, args, tokens, splits, partials_);
    }

    void prefill(AttentionArgs args, const Run& run) const {
        if (!args.window) return launch_prefill_attention(pass_.stream, args, run.length, queries_);
        // A slot's ring holds only the window, and the run would overwrite what its own first tokens need. So the run
        // works in a longer ring that all layers share.
        const int before = std::min(run.start, args.window - 1), after = std::min(run.length, args.window);
        launch_copy_cache(pass_.stream, cache_, long_ring_, run.slot, run.start - before, before);
        args.cache = long_ring_;
        launch_prefill_attention(pass_.stream, args, run.length, queries_);
        launch_copy_cache(pass_.stream, long_ring_, cache_, run.slot, run.start + run.length - after, after);
    }

    Pass& pass_;
    const op::Attention& op_;
    CacheView cache_, long_ring_{};
    float* partials_;
    uint16_t* queries_;
};

}  // namespace

void run(Pass& pass, const op::Attention& op) { AttentionRunner(pass, op).run(); }

}  // namespace kerf::cuda
