// The gated delta rule, token by token, with a task for each value head of each run.
#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class GatedDelta : public Operation {
public:
    GatedDelta(const op::GatedDelta& op, Context& context)
        : op_(op), context_(context), head_floats_(int64_t{op.shape.key_dim} * op.shape.value_dim) {
        if (context.capacity().drafts == 0) return;
        copies_ = context.per_thread<float>(head_floats_);
        unused_ = context.per_thread<float>(context.capacity().drafts * op.shape.value_dim);
    }

    // Drafts work on a copy of their head's state, which stays in the processor's cache.
    void run(const Step& step) override {
        const int heads = op_.shape.value_heads, width = context_.width(op_.out);
        const DeltaInputs inputs = context_.program().inputs(op_);
        context_.find_states(op_.state, step, states_);
        context_.program().log_drafts(op_, step);
        context_.parallel(static_cast<int>(step.runs.size()) * heads, [&](int index, int thread) {
            const Run& run = step.runs[index / heads];
            const int head = index % heads;
            int row = 0;
            for (const Run& before : std::span(step.runs).first(index / heads)) row += before.length;
            const auto out = [&] { return context_.row(op_.out, row) + head * op_.shape.value_dim; };
            float* state = states_[index / heads] + head * head_floats_;
            run_head(head, inputs.from(row), run.certain(), state, out(), width);
            if (run.drafts == 0) return;
            row += run.certain();
            std::copy_n(state, head_floats_, copies_[thread]);
            run_head(head, inputs.from(row), run.drafts, copies_[thread], out(), width);
        });
    }

    void replay(const DeltaInputs& logged, int tokens, float* state) override {
        context_.parallel(op_.shape.value_heads, [&](int head, int thread) {
            run_head(head, logged, tokens, state + head * head_floats_, unused_[thread], op_.shape.value_dim);
        });
    }

private:
    void run_head(int head, const DeltaInputs& inputs, int length, float* state, float* out, int out_stride) const {
        const DeltaShape& shape = op_.shape;
        const float rate = context_.constant(shape.decay)[head], bias = context_.constant(shape.time_bias)[head];
        const int query_col = shape.key_head(head) * shape.key_dim, keys_width = shape.key_heads * shape.key_dim;

        for (int row = 0; row < length; row += DeltaSpan::kMaxTokens) {
            const int tokens = std::min(DeltaSpan::kMaxTokens, length - row);
            float decays[DeltaSpan::kMaxTokens], strengths[DeltaSpan::kMaxTokens];
            for (int token = 0; token < tokens; ++token) {
                const DeltaInputs own = inputs.from(row + token);
                decays[token] = std::exp(rate * softplus(own.a[head] + bias));
                strengths[token] = sigmoid(own.b[head]);
            }
            const float* qkv = inputs.from(row).qkv;
            context_.kernels.apply_delta_rule({tokens, shape.key_dim, shape.value_dim, qkv + query_col,
                                               qkv + keys_width + query_col,
                                               qkv + 2 * keys_width + head * shape.value_dim, inputs.qkv_stride, decays,
                                               strengths, state, out + int64_t{row} * out_stride, out_stride});
        }
    }

    const op::GatedDelta& op_;
    Context& context_;
    const int64_t head_floats_;
    std::vector<float*> states_;     // [runs]
    Buffer<float> copies_, unused_;  // for each thread: a head's state, and the results of a replay
};

}  // namespace

OperationPtr compile_op(const op::GatedDelta& op, Context& context) {
    return std::make_unique<GatedDelta>(op, context);
}

}  // namespace kerf::cpu
