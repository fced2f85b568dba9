// Attention without a mask. Keys and values are laid out as cache pages, in scratch, so that the causal kernel serves.
#include "ggml/cpu/kv_cache.h"
#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class FullAttention : public Operation {
public:
    FullAttention(const op::FullAttention& op, Context& context)
        : op_(op),
          context_(context),
          cache_({.heads = 1, .kv_heads = 1, .head_dim = op.head_dim}, context, context.scratch),
          dim_(cache_.padded_dim()),
          blocks_(context.per_thread<float>(Queries::kMaxRows * (2 * dim_ + 2))) {}

    // Head by head, so that what all threads read stays in the cache, and cancelling need not wait for the whole.
    void run(const Step& step) override {
        const Run& run = step.runs[0];
        for (int col = 0; col < context_.width(op_.q); col += op_.head_dim) {
            context_.throw_if_cancelled();
            context_.parallel(ceil_div(run.length, kPageTokens), [&](int page, int /*thread*/) {
                for (int row = page * kPageTokens; row < std::min((page + 1) * kPageTokens, run.length); ++row)
                    cache_.append(run, row, 0, context_.row(op_.k, row) + col, context_.row(op_.v, row) + col);
            });
            context_.parallel(ceil_div(run.length, Queries::kMaxRows), [&](int block, int thread) {
                attend(run, block * Queries::kMaxRows, col, blocks_[thread]);
            });
        }
    }

private:
    void attend(const Run& run, int first, int col, float* memory) const {
        const int rows = std::min(Queries::kMaxRows, run.length - first), size = op_.head_dim;
        const float scale = 1 / std::sqrt(static_cast<float>(size));
        const Queries block{rows, memory, memory + rows * dim_, memory + 2 * rows * dim_,
                            memory + rows * (2 * dim_ + 1)};
        std::fill_n(memory, rows * (2 * dim_ + 2), 0.0F);
        std::fill_n(block.maxima, rows, -INFINITY);
        for (int i = 0; i < rows; ++i) {
            const float* query = context_.row(op_.q, first + i) + col;
            std::transform(query, query + size, memory + i * dim_, [scale](float x) { return x * scale; });
        }
        cache_.attend(run, 0, 0, run.length, block);
        for (int i = 0; i < rows; ++i)
            std::transform(block.values + i * dim_, block.values + i * dim_ + size,
                           context_.row(op_.out, first + i) + col,
                           [total = block.totals[i]](float sum) { return sum / total; });
    }

    const op::FullAttention& op_;
    Context& context_;
    KvCache cache_;  // of one head
    const int dim_;
    Buffer<float> blocks_;  // [threads][queries, sums of values, maxima, totals]
};

}  // namespace

OperationPtr compile_op(const op::FullAttention& op, Context& context) {
    return std::make_unique<FullAttention>(op, context);
}

}  // namespace kerf::cpu
