#include "ggml/scalar/backend.h"

#include <algorithm>
#include <mutex>

#include "base/os/host_memory.h"
#include "ggml/exec/host_program.h"
#include "ggml/multi/mailbox.h"
#include "ggml/scalar/kernels.h"

namespace kerf::scalar {
namespace {

// What WeightRows takes for the whole weight, and its order.
uint64_t unpacked_bytes(const Weight& weight) {
    WeightRows row;
    row.reset(weight.type(), 1, weight.cols());
    const uint64_t bytes = row.codes.size() + row.zeros.size() + row.sub_scales.size() + row.sub_minimums.size() +
                           sizeof(float) * (row.scales.size() + row.minimums.size() + row.row_scales.size());
    return bytes * weight.rows() + (weight.reordered() ? sizeof(int) * weight.cols() : 0);
}

uint64_t page_bytes(const State& state) {
    if (state.kind == State::block_keys) return sizeof(float) * kPageTokens / state.blocks.size * state.head_dim;
    return sizeof(float) * kPageTokens * state.kv_heads * 2 * state.head_dim;
}

class ScalarProgram final : public HostProgram {
public:
    ScalarProgram(Graph source, const Device& device, const Capacity& capacity)
        : HostProgram(std::move(source), device, capacity) {
        // Windowed layers keep every token too: a ring is an optimization, and this backend checks those.
        for (const State& state : graph().states)
            cache_offsets_.push_back(caches_.add(capacity.pages * page_bytes(state)));
        for (const Op& op : graph().ops)
            if (const auto* experts = std::get_if<op::Experts>(&op); experts && experts->ticket)
                mailbox_ = experts->ticket.mailbox.get();
    }

    Footprint footprint() const override {
        Footprint footprint = shared_footprint();
        for (const Placement& placement : placements()) footprint.weights += placement.bytes;
        footprint.cache += caches_.size();
        if (mailbox_) footprint.host = mailbox_->bytes(mailed_tokens());
        return footprint;
    }

    std::vector<Placement> placements() const override {
        std::vector<Placement> all;
        for (const WeightPtr& weight : graph().weights())
            all.push_back({weight, weight->rows(), weight->cols(), unpacked_bytes(*weight), "scalar"});
        return all;
    }

    void load(const LoadProgress& progress) override {
        load_shared();
        cache_memory_ = HostMemory(caches_.size());
        if (mailbox_) {
            mail_memory_ = HostMemory(mailbox_->bytes(mailed_tokens()));
            mailbox_->open(mail_memory_.data(), mailed_tokens());
        }
        const std::vector<Placement> all = placements();
        uint64_t done = 0, total = 0;
        for (const Placement& placement : all) {
            matrices_[placement.weight];
            total += placement.bytes;
        }
        std::mutex reporting;
        pool().for_each(static_cast<int>(all.size()), [&](int index, int) {
            const Weight& weight = *all[index].weight;
            Matrix& matrix = matrices_.at(all[index].weight);
            weight.read(0, weight.rows(), matrix.rows);
            matrix.order = weight.order();
            matrix.inputs = weight.inputs();
            const std::lock_guard lock(reporting);
            if (progress) progress(done += all[index].bytes, total);
        });
    }

private:
    using HostProgram::compute;

    void run_op(size_t index, const Step& step) override {
        std::visit([&](const auto& typed) { compute(typed, step); }, graph().ops[index]);
    }

    void replay(size_t index, const DeltaInputs& logged, int tokens, float* state) override {
        const auto& op = std::get<op::GatedDelta>(graph().ops[index]);
        std::vector<float> unused(static_cast<size_t>(tokens) * width(op.out));
        apply_delta_rule(op.shape, logged, tokens, state, unused.data());
    }

    std::vector<StateArray> state_arrays() const override {
        std::vector<StateArray> arrays = recurrent_arrays();
        for (size_t id = 0; id < cache_offsets_.size(); ++id) {
            const State& state = graph().states[id];
            uint8_t* const first = cache_memory_.data() + cache_offsets_[id];
            const uint64_t bytes = page_bytes(state), key_bytes = sizeof(float) * state.head_dim;
            if (state.kind == State::block_keys)
                arrays.push_back(
                    block_keys_array(state, first, bytes, [=](uint64_t byte) { return byte / key_bytes; }));
            else
                arrays.push_back({StateOf::page, first, bytes, kPageTokens, 0,
                                  [bytes](uint64_t byte) { return byte * kPageTokens / bytes; }});
        }
        return arrays;
    }

    float* row(ValueId value, int64_t index) const { return data(value) + index * width(value); }

    // Calls visit(run, the row of its first token) for each run.
    template <class Visit>
    static void for_each_run(const Step& step, Visit visit) {
        int first = 0;
        for (const Run& run : step.runs) {
            visit(run, first);
            first += run.length;
        }
    }

    void project(const Projection& projection, const float* x, int tokens, float* y) const {
        linear(matrices_.at(projection.weight), data(projection.bias), x, tokens, y, pool());
    }

    void compute(const op::Embed& op, const Step& step) const {
        std::ranges::fill(floats(op.out, step), 0.0F);
        const std::vector<int> tokens = ids(op, step);
        for (int token = 0; token < std::ssize(tokens); ++token) {
            const int held = tokens[token] - op.first;
            if (held < 0 || held >= op.table->rows()) continue;
            float* const out = data(op.out) + int64_t{token} * op.table->inputs();
            if (const float* given = step.embedding(token))
                std::copy_n(given, width(op.out), out);
            else
                matrices_.at(op.table).dequantize(held, out);
        }
    }

    void compute(const op::RmsNorm& op, const Step& step) const {
        const int size = op.norm.gain->size;
        for (int64_t at = 0; at < int64_t{rows(op.x, step)} * width(op.x); at += size)
            rms_norm(data(op.x) + at, data(op.norm.gain), size, op.norm.eps, data(op.out) + at);
    }

    void compute(const op::Linear& op, const Step& step) const {
        project(op.parts[0].projection, data(op.x), rows(op.x, step), data(op.parts[0].out));
    }

    void compute(const op::Add& op, const Step& step) const {
        const float scale = op.scale ? *data(op.scale) : 1;
        std::transform(data(op.a), row(op.a, rows(op.a, step)), data(op.b), data(op.out),
                       [scale](float a, float b) { return (a + b) * scale; });
    }

    void compute(const op::Gate& op, const Step& step) const {
        std::transform(data(op.gate), row(op.gate, rows(op.gate, step)), data(op.x), data(op.out), op.gating);
    }

    void compute(const op::Rope& op, const Step& step) const {
        std::copy(data(op.x), row(op.x, rows(op.x, step)), data(op.out));
        for_each_run(step, [&](const Run& run, int first) {
            for (int i = 0; i < run.length; ++i)
                for (int at = 0; at < width(op.x); at += op.head_dim)
                    rope(row(op.out, first + i) + at, op.rotary, data(op.rotary.frequencies),
                         step.position(first + i, run.start + i));
        });
    }

    void compute(const op::Attention& op, const Step& step) const {
        const AttentionShape& shape = op.shape;
        const int dim = shape.head_dim;
        auto* cache = reinterpret_cast<float*>(cache_memory_.data() + cache_offsets_[op.state]);
        for_each_run(step, [&](const Run& run, int first) {
            const auto entry = [&](int position, int kv_head) {  // the key, then the value
                const int64_t token = int64_t{run.pages[position / kPageTokens]} * kPageTokens + position % kPageTokens;
                return cache + (token * shape.kv_heads + kv_head) * 2 * dim;
            };
            for (int i = 0; i < run.length; ++i) {
                for (int head = 0; head < shape.kv_heads; ++head) {
                    std::copy_n(row(op.k, first + i) + head * dim, dim, entry(run.start + i, head));
                    float* const value = entry(run.start + i, head) + dim;
                    std::copy_n(row(op.v, first + i) + head * dim, dim, value);
                    if (shape.value_eps > 0) rms_norm(value, nullptr, dim, shape.value_eps, value);
                }
            }
            if (op.q == kNoValue) return;
            pool().for_each(run.length * shape.heads, [&](int index, int) {
                const int i = index / shape.heads, head = index % shape.heads, own = run.start + i;
                const int last = shape.sees_run ? run.start + run.length - 1 : own;
                const int kv_head = head / (shape.heads / shape.kv_heads);
                const auto attend_to = [&](int from, int to, const auto& position_of) {
                    attend(
                        row(op.q, first + i) + head * dim, [&](int key) { return entry(position_of(key), kv_head); },
                        from, to, shape, shape.sinks ? data(shape.sinks) + head : nullptr,
                        row(op.out, first + i) + head * dim);
                };
                if (op.selected == kNoValue)
                    return attend_to(shape.window ? std::max(0, own + 1 - shape.window) : shape.first_key, last,
                                     std::identity());
                attend_to(0, shape.blocks.seen(own) - 1,
                          [&](int key) { return shape.blocks.seen_position(own, row(op.selected, first + i), key); });
            });
        });
    }

    void compute(const op::SelectBlocks& op, const Step& step) const {
        const KeyBlocks& blocks = op.blocks;
        const int dim = width(op.k);
        const auto key_at = [&](const Run& run, int position) {
            const int64_t token = int64_t{run.pages[position / kPageTokens]} * kPageTokens + position % kPageTokens;
            return reinterpret_cast<float*>(cache_memory_.data() + cache_offsets_[op.state]) +
                   token / blocks.size * dim;
        };
        make_block_keys(op, step, [&](const Run& run, int position, const float* key) {
            std::copy_n(key, dim, key_at(run, position));
        });
        if (op.q == kNoValue) return;
        for_each_run(step, [&](const Run& run, int first) {
            pool().for_each(run.length, [&](int i, int) {
                const int position = run.start + i;
                std::vector<float> queries(width(op.q)), scores(blocks.complete(position));
                make_queries(op, first + i, step.position(first + i, position), queries.data(), dim);
                for (int block = 0; block < std::ssize(scores); ++block)
                    for (int at = 0; at < width(op.q); at += dim)
                        scores[block] += std::max(dot(&queries[at], key_at(run, blocks.last(block)), dim), 0.0F);
                choose_blocks(scores, blocks.taken(position), row(op.out, first + i));
            });
        });
    }

    std::vector<float> normalized_streams(ValueId x, const Norm& norm, int size, const Step& step) const {
        std::vector<float> out(floats(x, step).size());
        for (size_t at = 0; at < out.size(); at += size)
            rms_norm(data(x) + at, data(norm.gain) + at % width(x), size, norm.eps, &out[at]);
        return out;
    }

    void compute(const op::ReadStreams& op, const Step& step) const {
        const StreamMixer& mixer = op.mixer;
        const int tokens = rows(op.x, step);
        const size_t size = width(op.out);
        const auto streams = static_cast<float>(mixer.streams);
        const std::vector<float> normalized = normalized_streams(op.x, mixer.norm, width(op.out), step);
        std::vector<float> low(static_cast<size_t>(tokens) * mixer.down.weight->rows()), shares(normalized.size());
        project(mixer.down, normalized.data(), tokens, low.data());
        for (float& value : low) value = silu(value / streams);
        project(mixer.up, low.data(), tokens, shares.data());
        std::ranges::fill(floats(op.out, step), 0.0F);
        for (size_t at = 0; at < normalized.size(); ++at)
            data(op.out)[at / width(op.x) * size + at % size] += sigmoid(shares[at]) * normalized[at] / streams;
        if (op.gates == kNoValue) return;
        project(mixer.inject, normalized.data(), tokens, data(op.gates));
        for (float& gate : floats(op.gates, step)) gate = 2 * sigmoid(gate / streams);
    }

    void compute(const op::ProjectStreams& op, const Step& step) const {
        const int size = op.projection.weight->rows();
        project(op.projection, normalized_streams(op.x, op.norm, size, step).data(),
                rows(op.x, step) * (width(op.x) / size), data(op.out));
    }

    void compute(const op::FullAttention& op, const Step& step) const {
        const int dim = op.head_dim, tokens = rows(op.q, step);
        const AttentionShape shape{.head_dim = dim, .scale = 1 / std::sqrt(static_cast<float>(dim))};
        std::vector<float> entries(size_t{2} * dim * tokens);  // of one head: each key, then its value
        const auto entry = [&](int token) { return &entries[size_t{2} * dim * token]; };
        for (int col = 0; col < width(op.q); col += dim) {
            for (int token = 0; token < tokens; ++token)
                std::copy_n(row(op.v, token) + col, dim, std::copy_n(row(op.k, token) + col, dim, entry(token)));
            pool().for_each(tokens, [&](int token, int) {
                attend(row(op.q, token) + col, entry, 0, tokens - 1, shape, nullptr, row(op.out, token) + col);
            });
        }
    }

    void compute(const op::CausalConv& op, const Step& step) const {
        int draft = 0;
        for_each_run(step, [&](const Run& run, int first) {
            float* history = recurrent_state(op.conv.state, run);
            for (int i = 0; i < run.length; ++i) {
                if (i >= run.certain() && op.conv.length > 1)
                    std::copy_n(history, width(op.x), draft_log(op.conv.state, draft++));
                convolve(row(op.x, first + i), data(op.conv.taps), width(op.x), op.conv.length, history,
                         row(op.out, first + i));
            }
        });
    }

    void apply_delta_rule(const DeltaShape& shape, const DeltaInputs& in, int tokens, float* states, float* out) const {
        const int keys = shape.key_heads * shape.key_dim;
        pool().for_each(shape.value_heads, [&](int head, int) {
            for (int64_t token = 0; token < tokens; ++token) {
                const DeltaInputs own = in.from(token);
                const float* q = own.qkv + shape.key_head(head) * shape.key_dim;
                const float* v = own.qkv + 2 * keys + head * shape.value_dim;
                const float time = softplus(own.a[head] + data(shape.time_bias)[head]);
                delta_rule(q, q + keys, v, sigmoid(own.b[head]), data(shape.decay)[head] * time, shape,
                           states + int64_t{head} * shape.key_dim * shape.value_dim,
                           out + (token * shape.value_heads + head) * shape.value_dim);
            }
        });
    }

    void compute(const op::GatedDelta& op, const Step& step) const {
        log_drafts(op, step);
        for_each_run(step, [&](const Run& run, int first) {
            float* states = recurrent_state(op.state, run);
            apply_delta_rule(op.shape, inputs(op).from(first), run.certain(), states, row(op.out, first));
            if (run.drafts == 0) return;
            std::vector<float> copy(states, states + graph().states[op.state].floats);
            const int first_draft = first + run.certain();
            apply_delta_rule(op.shape, inputs(op).from(first_draft), run.drafts, copy.data(), row(op.out, first_draft));
        });
    }

    struct Use {
        int token;
        float weight;
    };

    // Adds one expert's weighted results to the rows of the tokens that use it.
    void apply(const op::Experts& op, const Mlp& expert, const std::vector<Use>& uses) const {
        const int count = static_cast<int>(uses.size());
        const size_t size = width(op.x), hidden = expert.gate.weight->rows();
        std::vector<float> x(count * size), gate(count * hidden), up(count * hidden);
        for (int i = 0; i < count; ++i) std::copy_n(row(op.x, uses[i].token), size, &x[i * size]);
        project(expert.gate, x.data(), count, gate.data());
        project(expert.up, x.data(), count, up.data());
        std::transform(gate.begin(), gate.end(), up.begin(), up.begin(), op.gating);
        project(expert.down, up.data(), count, x.data());
        for (int i = 0; i < count; ++i)
            for (size_t j = 0; j < size; ++j) row(op.out, uses[i].token)[j] += uses[i].weight * x[i * size + j];
    }

    void ask_by_mail(const op::Experts& op, const Step& step) const {
        const Mailbox::Fields& mail = mailbox_->fields();
        for (const auto& [value, to] : {std::pair{op.x, mail.x}, {op.ids, mail.ids}, {op.weights, mail.weights}})
            std::ranges::copy(floats(value, step), to);
        Mailbox::raise(mail.asked, op.ticket.number);
        mailbox_->await(mail.answered, op.ticket.number);
        std::copy_n(mail.result, floats(op.out, step).size(), data(op.out));
    }

    void compute(const op::Experts& op, const Step& step) const {
        const int tokens = rows(op.x, step);
        std::vector<std::vector<Use>> routed(op.experts.size());
        std::vector<Use> shared;
        for (int token = 0; token < tokens; ++token) {
            for (int slot = 0; slot < width(op.ids); ++slot)
                routed.at(static_cast<size_t>(row(op.ids, token)[slot]))
                    .push_back({token, row(op.weights, token)[slot]});
            if (op.shared) shared.push_back({token, sigmoid(data(op.shared_gate)[token])});
        }
        if (op.ticket) {
            ask_by_mail(op, step);
        } else {
            std::ranges::fill(floats(op.out, step), 0.0F);
            for (size_t expert = 0; expert < routed.size(); ++expert) apply(op, op.experts[expert], routed[expert]);
        }
        if (op.shared) apply(op, *op.shared, shared);
    }

    std::unordered_map<WeightPtr, Matrix> matrices_;
    Layout caches_;
    std::vector<uint64_t> cache_offsets_;
    HostMemory cache_memory_, mail_memory_;
    Mailbox* mailbox_ = nullptr;  // whose client this is
};

}  // namespace

std::unique_ptr<Program> compile(Graph graph, const Device& device, const Capacity& capacity) {
    return std::make_unique<ScalarProgram>(std::move(graph), device, capacity);
}

}  // namespace kerf::scalar
