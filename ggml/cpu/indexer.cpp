// op::SelectBlocks. The keys in a page are a packed f16 matrix (layout.h), so scoring them is a product like any other.
#include <numeric>

#include "ggml/cpu/matrix.h"
#include "ggml/cpu/operation.h"
#include "ggml/scalar/kernels.h"

namespace kerf::cpu {
namespace {

constexpr int kBatchTokens = 16;  // that are scored together
constexpr int kTaskPages = 32;

class SelectBlocks : public Operation {
public:
    SelectBlocks(const op::SelectBlocks& op, Context& context)
        : op_(op),
          blocks_(op.blocks),
          context_(context),
          dim_(context.width(op.k)),
          heads_(op.q == kNoValue ? 0 : context.width(op.q) / dim_),
          page_(describe_matrix({Codes::f16}, kPageTokens / blocks_.size, dim_)),
          owns_keys_(!context.block_keys.contains(op.state)) {
        const Capacity& capacity = context.capacity();
        if (owns_keys_)
            context.block_keys[op.state] =
                context.cache.reserve<uint8_t>(page_.strips * page_.strip_bytes, capacity.pages);
        keys_ = context.block_keys[op.state];
        const int batch = std::min(kBatchTokens, capacity.tokens);
        queries_ = context.scratch.reserve<float>(page_.cols, batch * heads_);
        scores_ = context.scratch.reserve<float>(capacity.context / blocks_.size, batch);
        products_ = context.per_thread<float>(batch * heads_ * page_.strips * kStripRows);
        inputs_.resize(static_cast<size_t>(batch) * heads_);
    }

    void load() override {
        for (int query = 0; query < std::ssize(inputs_); ++query) inputs_[query] = queries_[query];
    }

    void run(const Step& step) override {
        context_.program().make_block_keys(
            op_, step, [this](const Run& run, int position, const float* key) { store(run, position, key); });
        if (op_.q == kNoValue) return;
        int first_row = 0;
        for (const Run& run : step.runs) {
            for (int done = 0; done < run.length; done += kBatchTokens)
                select(step, {&run, first_row + done, run.start + done, std::min(kBatchTokens, run.length - done)});
            first_row += run.length;
        }
    }

    void list_state(std::vector<StateArray>& arrays) const override {
        if (!owns_keys_) return;
        const auto key_of = [this](uint64_t byte) {
            const uint64_t at = byte % page_.strip_bytes;
            const uint64_t row = at < kLineBytes ? at / sizeof(float) : at / sizeof(uint16_t) % kStripRows;
            return (byte / page_.strip_bytes * kStripRows + row) % page_.rows;
        };
        arrays.push_back(
            block_keys_array(context_.program().graph().states[op_.state], keys_[0], keys_[1] - keys_[0], key_of));
    }

private:
    // Consecutive tokens of a run.
    struct Batch {
        const Run* run;
        int row, position, tokens;
    };

    void store(const Run& run, int position, const float* key) const {
        const int row = position % kPageTokens / blocks_.size;
        uint8_t* const strip = keys_[run.pages[position / kPageTokens]] + row / kStripRows * page_.strip_bytes;
        reinterpret_cast<float*>(strip)[row % kStripRows] = 1;
        auto* const columns = reinterpret_cast<uint16_t*>(strip + kLineBytes) + row % kStripRows;
        for (int i = 0; i < page_.cols; ++i) columns[i * kStripRows] = i < dim_ ? to_f16(key[i]) : 0;
    }

    void select(const Step& step, const Batch& batch) const {
        const int complete = blocks_.complete(batch.position + batch.tokens - 1);
        if (complete <= blocks_.chosen) {
            for (int i = 0; i < batch.tokens; ++i) {
                float* const out = context_.row(op_.out, batch.row + i);
                std::iota(out, out + complete, 0.0F);
            }
            return;
        }
        context_.parallel(batch.tokens, [&](int i, int /*thread*/) {
            float* const queries = queries_[i * heads_];
            std::fill(queries, queries_[(i + 1) * heads_], 0.0F);
            context_.program().make_queries(op_, batch.row + i, step.position(batch.row + i, batch.position + i),
                                            queries, page_.cols);
        });
        const int pages = blocks_.last(complete - 1) / kPageTokens + 1;
        context_.parallel(ceil_div(pages, kTaskPages), [&](int task, int thread) {
            for (int page = task * kTaskPages; page < std::min((task + 1) * kTaskPages, pages); ++page)
                score(batch, page, std::min(page + 1, pages - 1), complete, products_[thread]);
        });
        context_.parallel(batch.tokens, [&](int i, int /*thread*/) {
            const int position = batch.position + i;
            scalar::choose_blocks({scores_[i], static_cast<size_t>(blocks_.complete(position))},
                                  blocks_.taken(position), context_.row(op_.out, batch.row + i));
        });
    }

    // Rows of the page that are not among the `complete` blocks may hold anything, which no other row's sum sees.
    void score(const Batch& batch, int page, int next_page, int complete, float* products) const {
        Matrix matrix = page_;
        matrix.data = keys_[batch.run->pages[page]];
        const int stride = page_.strips * kStripRows;
        context_.kernels.multiply({.matrix = &matrix,
                                   .first_strip = 0,
                                   .strips = page_.strips,
                                   .inputs = inputs_.data(),
                                   .tokens = batch.tokens * heads_,
                                   .out = products,
                                   .out_stride = stride,
                                   .next = keys_[batch.run->pages[next_page]]});
        const int first = page * page_.rows - blocks_.last(0) / blocks_.size;  // the block of its first row
        const int begin = std::max(-first, 0), end = std::min(page_.rows, complete - first);
        for (int i = 0; i < batch.tokens; ++i) {
            float* const scores = scores_[i];
            for (int row = begin; row < end; ++row) scores[first + row] = 0;
            for (int head = 0; head < heads_; ++head, products += stride)
                for (int row = begin; row < end; ++row) scores[first + row] += std::max(products[row], 0.0F);
        }
    }

    const op::SelectBlocks& op_;
    const KeyBlocks& blocks_;
    Context& context_;
    const int dim_, heads_;
    const Matrix page_;
    const bool owns_keys_;
    Buffer<uint8_t> keys_;
    Buffer<float> queries_, scores_, products_;  // [tokens * heads], [tokens], [threads]
    std::vector<const void*> inputs_;            // the rows of queries_
};

}  // namespace

OperationPtr compile_op(const op::SelectBlocks& op, Context& context) {
    return std::make_unique<SelectBlocks>(op, context);
}

}  // namespace kerf::cpu
