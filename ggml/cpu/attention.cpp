// Causal attention. A task reads one KV head for all of its query heads: for a block of tokens in a prompt, and for a
// segment of the context when a run has one token. A token that sees only some blocks of keys is a task by itself. How
// the work is cut depends on the step alone, not on the threads.
#include "ggml/cpu/kv_cache.h"
#include "ggml/cpu/operation.h"
#include "ggml/cpu/rotator.h"

namespace kerf::cpu {
namespace {

constexpr int kMaxSegments = 32, kMinSegmentTokens = 2 * kPageTokens;

const KvCache& cache_of(const op::Attention& op, Context& context) {
    std::shared_ptr<const KvCache>& cache = context.kv_caches[op.state];
    if (!cache) cache = std::make_shared<KvCache>(op.shape, context, context.cache);
    return *cache;
}

class Attention : public Operation {
public:
    Attention(const op::Attention& op, Context& context)
        : op_(op),
          shape_(op.shape),
          context_(context),
          owns_cache_(!context.kv_caches.contains(op.state)),
          cache_(cache_of(op, context)),
          rotator_(op.rotary, context),
          group_(shape_.heads / shape_.kv_heads),
          dim_(cache_.padded_dim()),
          block_tokens_(std::clamp(Queries::kMaxRows / group_, 1, kStripRows)) {
        const Capacity& capacity = context.capacity();
        const int64_t segments = std::min(kMaxSegments, ceil_div(capacity.context, kMinSegmentTokens));
        queries_ = context.scratch.reserve<float>(int64_t{capacity.tokens} * group_ * dim_, shape_.kv_heads);
        segment_sums_ = context.scratch.reserve<float>(
            group_ * (dim_ + 2), segments * std::min(capacity.slots, capacity.tokens) * shape_.kv_heads);
        block_sums_ = context.per_thread<float>(block_tokens_ * group_ * (dim_ + 2));
        keys_ = context.per_thread<float>(dim_);
        values_ = context.per_thread<float>(dim_);
        if (!shares_ring_onward(context.program().graph().trunk_ops())) return;
        const int long_runs = std::min(capacity.slots, capacity.tokens / cache_.batch());
        rings_ = context.scratch.reserve<uint8_t>(cache_.ring_bytes(), int64_t{long_runs} * shape_.kv_heads);
    }

    // A run of more than one batch overwrites what its first tokens see. If a later layer has the same ring, it is put
    // back as it was.
    void run(const Step& step) override {
        if (!shares_ring_onward(context_.program().op_range().end)) return append_and_attend(step);
        for_each_overwritten_ring(step, [](auto ring, uint8_t* copy) { std::ranges::copy(ring, copy); });
        append_and_attend(step);
        for_each_overwritten_ring(step, [](auto ring, uint8_t* copy) { std::copy_n(copy, ring.size(), ring.data()); });
    }

    void list_state(std::vector<StateArray>& arrays) const override {
        if (!owns_cache_) return;
        for (int head = 0; head < shape_.kv_heads; ++head) arrays.push_back(cache_.state_array(head));
    }

private:
    struct Token {
        const Run* run;
        int row, position;
    };
    // Consecutive tokens; or one token and positions [begin, end) (if it is sparse, those of the keys it sees), whose
    // sums are kept for merging.
    struct Block {
        Token first;
        int tokens;
        int segment = -1, begin = 0, end = 0;
    };
    struct Split {
        int row, first_segment, segments;
    };

    bool shares_ring_onward(size_t end) const {
        return shape_.window > 0 && context_.program().graph().shares_cache_onward(op_, end);
    }

    // Calls visit(a ring, the place for its copy).
    template <class Visit>
    void for_each_overwritten_ring(const Step& step, Visit visit) const {
        int copy = 0;
        for (const Run& run : step.runs)
            for (int head = 0; run.length > cache_.batch() && head < shape_.kv_heads; ++head)
                visit(cache_.ring(run.slot, head), rings_[copy++]);
    }

    void append_and_attend(const Step& step) {
        for (int done = 0; plan_batch(step, done); done += cache_.batch()) {
            const auto each = [&](const auto& items, int heads, auto body) {
                const int count = static_cast<int>(items.size());
                context_.parallel(count * heads, [&](int index, int thread) {
                    (this->*body)(items[index % count], index / count, thread);
                });
            };
            context_.parallel(static_cast<int>(tokens_.size()),
                              [&](int index, int thread) { prepare(step, tokens_[index], thread); });
            if (op_.q == kNoValue) continue;
            each(blocks_, shape_.kv_heads, &Attention::attend);
            each(splits_, shape_.kv_heads, &Attention::merge);
        }
    }

    int first_seen(int position) const {
        return shape_.window ? std::max(position - shape_.window + 1, 0) : std::min(shape_.first_key, position);
    }

    int end_seen(const Run& run, int position) const { return shape_.sees_run ? run.start + run.length : position + 1; }

    bool is_sparse(int position) const {
        return op_.selected != kNoValue && shape_.blocks.complete(position) > shape_.blocks.chosen;
    }

    // Lists the work for the tokens of each run from `done` on, as many as the cache takes at once.
    bool plan_batch(const Step& step, int done) {
        tokens_.clear();
        blocks_.clear();
        splits_.clear();
        int first_row = 0;
        for (const Run& run : step.runs) {
            const int end = std::min(run.length, done + cache_.batch());
            for (int i = done; i < end; ++i) {
                tokens_.push_back({&run, first_row + i, run.start + i});
                if (run.length == 1)
                    split_context(tokens_.back());
                else if ((i - done) % block_tokens_ == 0 || is_sparse(run.start + i))
                    blocks_.push_back({tokens_.back(), 1});
                else
                    ++blocks_.back().tokens;
            }
            first_row += run.length;
        }
        return !tokens_.empty();
    }

    void split_context(const Token& token) {
        const bool sparse = is_sparse(token.position);
        const int begin = sparse ? 0 : first_seen(token.position);
        const int end = sparse ? shape_.blocks.seen(token.position) : token.position + 1;
        const int length = std::max(round_up(ceil_div(end - begin, kMaxSegments), kPageTokens), kMinSegmentTokens);
        if (end - begin <= length) return blocks_.push_back({token, 1});
        const int first_segment = splits_.empty() ? 0 : splits_.back().first_segment + splits_.back().segments;
        Split& split = splits_.emplace_back(Split{token.row, first_segment, 0});
        for (int from = begin; from < end; from += length)
            blocks_.push_back({token, 1, first_segment + split.segments++, from, std::min(from + length, end)});
    }

    float* queries_of(int row, int head) const { return queries_[head] + int64_t{row} * group_ * dim_; }

    void prepare(const Step& step, const Token& token, int thread) const {
        const int dim = shape_.head_dim;
        rotator_.aim(step.position(token.row, token.position), thread);
        const auto prepare_head = [&](ValueId from, int head, const Norm& norm, float* out) {
            const float* x = context_.row(from, token.row) + head * dim;
            if (context_.normalized(norm, x, dim, out) == x) std::copy_n(x, dim, out);
            rotator_.turn(out, thread);
        };
        for (int head = 0; op_.q != kNoValue && head < shape_.heads; ++head) {
            float* query = queries_of(token.row, head / group_) + head % group_ * dim_;
            prepare_head(op_.q, head, op_.q_norm, query);
            std::transform(query, query + dim, query, [scale = shape_.scale](float x) { return x * scale; });
        }
        for (int head = 0; head < shape_.kv_heads; ++head) {
            prepare_head(op_.k, head, op_.k_norm, keys_[thread]);
            const float* value = context_.row(op_.v, token.row) + head * dim;
            if (shape_.value_eps > 0) {
                context_.kernels.normalize(value, dim, nullptr, dim, shape_.value_eps, values_[thread]);
                value = values_[thread];
            }
            cache_.append(*token.run, token.position, head, keys_[thread], value);
        }
    }

    Queries sums_in(float* memory, int row, int tokens, int head) const {
        const int rows = tokens * group_;
        return {rows, queries_of(row, head), memory, memory + rows * dim_, memory + rows * (dim_ + 1)};
    }

    float* segment_memory(int segment, int head) const { return segment_sums_[segment * shape_.kv_heads + head]; }

    void attend(const Block& block, int head, int thread) const {
        const auto [run, row, position] = block.first;
        float* memory = block.segment < 0 ? block_sums_[thread] : segment_memory(block.segment, head);
        const Queries all = sums_in(memory, row, block.tokens, head);
        std::fill_n(memory, all.rows * (dim_ + 2), 0.0F);
        std::fill_n(all.maxima, all.rows, -INFINITY);
        if (is_sparse(position)) {
            if (block.segment >= 0) return attend_to_selected(block.first, head, block.begin, block.end, all);
            attend_to_selected(block.first, head, 0, shape_.blocks.seen(position), all);
            return write_result({&all, 1}, row, head);
        }
        if (block.segment >= 0) return cache_.attend(*run, head, block.begin, block.end, all);

        // The tokens share what all of them see, and take the rest alone: none ever multiplies a value that it must
        // not see, which may be NaN, by a weight of zero.
        const int shared_end = end_seen(*run, position),
                  shared_begin = std::min(first_seen(position + block.tokens - 1), shared_end);
        cache_.attend(*run, head, shared_begin, shared_end, all);
        for (int i = 0; i < block.tokens; ++i) {
            const Queries own = slice(all, i * group_, group_, dim_);
            const int begin = first_seen(position + i);
            cache_.attend(*run, head, begin, shared_begin, own);
            cache_.attend(*run, head, std::max(begin, shared_end), end_seen(*run, position + i), own);
            write_result({&own, 1}, row + i, head);
        }
    }

    // Numbers [begin, end) of the keys that the token sees, from the start of a block. Adjacent blocks go together.
    void attend_to_selected(const Token& token, int head, int begin, int end, const Queries& queries) const {
        const KeyBlocks& blocks = shape_.blocks;
        const float* selected = context_.row(op_.selected, token.row);
        int from = 0, to = 0;
        for (int key = begin; key < end; key += blocks.size) {
            if (const int start = blocks.seen_position(token.position, selected, key); start != to) {
                cache_.attend(*token.run, head, from, to, queries);
                from = to = start;
            }
            to += std::min(blocks.size, end - key);
        }
        cache_.attend(*token.run, head, from, to, queries);
    }

    void merge(const Split& split, int head, int /*thread*/) const {
        Queries parts[kMaxSegments];
        for (int i = 0; i < split.segments; ++i)
            parts[i] = sums_in(segment_memory(split.first_segment + i, head), split.row, 1, head);
        write_result(std::span(parts, split.segments), split.row, head);
    }

    // Each part has a row for each query head of `kv_head`.
    void write_result(std::span<const Queries> parts, int row, int kv_head) const {
        for (int member = 0; member < group_; ++member) {
            const int head = kv_head * group_ + member;
            float maximum = -INFINITY;
            for (const Queries& part : parts) maximum = std::max(maximum, part.maxima[member]);
            float total = shape_.sinks ? std::exp(context_.constant(shape_.sinks)[head] - maximum) : 0;
            for (const Queries& part : parts) total += part.totals[member] * std::exp(part.maxima[member] - maximum);

            float* out = context_.row(op_.out, row) + head * shape_.head_dim;
            std::fill_n(out, shape_.head_dim, 0.0F);
            for (const Queries& part : parts)
                context_.kernels.add_scaled(out, std::exp(part.maxima[member] - maximum) / total,
                                            part.values + member * dim_, shape_.head_dim, out);
        }
    }

    const op::Attention& op_;
    const AttentionShape& shape_;
    Context& context_;
    const bool owns_cache_;
    const KvCache& cache_;
    Rotator rotator_;
    const int group_, dim_, block_tokens_;
    Buffer<float> queries_;                    // [kv_heads][tokens, group, dim]
    Buffer<float> segment_sums_, block_sums_;  // see sums_in
    Buffer<float> keys_, values_;
    Buffer<uint8_t> rings_;  // copies
    std::vector<Token> tokens_;
    std::vector<Block> blocks_;
    std::vector<Split> splits_;
};

}  // namespace

OperationPtr compile_op(const op::Attention& op, Context& context) { return std::make_unique<Attention>(op, context); }

}  // namespace kerf::cpu
