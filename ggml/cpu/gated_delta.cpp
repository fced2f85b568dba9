// The gated delta rule, token by token, with a task for each value head of each run.
#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class GatedDelta : public Operation {
public:
    GatedDelta(const op::GatedDelta& op, Context& context) : op_(op), context_(context) {}

    void run(const Step& step) override {
        const int heads = op_.shape.value_heads;
        context_.find_states(op_.state, step, states_);
        context_.parallel(static_cast<int>(step.runs.size()) * heads, [&](int index, int /*thread*/) {
            int first_row = 0;
            for (const Run& run : std::span(step.runs).first(index / heads)) first_row += run.length;
            run_head(first_row, step.runs[index / heads].length, index % heads, states_[index / heads]);
        });
    }

private:
    void run_head(int first_row, int length, int head, float* states) const {
        const DeltaShape& shape = op_.shape;
        float* state = states + int64_t{head} * shape.key_dim * shape.value_dim;
        const float rate = context_.constant(shape.decay)[head], bias = context_.constant(shape.time_bias)[head];
        const int query_col = shape.key_head(head) * shape.key_dim, keys_width = shape.key_heads * shape.key_dim;

        for (int row = first_row, end = row + length; row < end; row += DeltaSpan::kMaxTokens) {
            const int tokens = std::min(DeltaSpan::kMaxTokens, end - row);
            float decays[DeltaSpan::kMaxTokens], strengths[DeltaSpan::kMaxTokens];
            for (int token = 0; token < tokens; ++token) {
                decays[token] = std::exp(rate * softplus(context_.row(op_.a, row + token)[head] + bias));
                strengths[token] = sigmoid(context_.row(op_.b, row + token)[head]);
            }
            const float* qkv = context_.row(op_.qkv, row);
            context_.kernels.apply_delta_rule(
                {tokens, shape.key_dim, shape.value_dim, qkv + query_col, qkv + keys_width + query_col,
                 qkv + 2 * keys_width + head * shape.value_dim, context_.width(op_.qkv), decays, strengths, state,
                 context_.row(op_.out, row) + head * shape.value_dim, context_.width(op_.out)});
        }
    }

    const op::GatedDelta& op_;
    Context& context_;
    std::vector<float*> states_;  // [runs]
};

}  // namespace

OperationPtr compile_op(const op::GatedDelta& op, Context& context) {
    return std::make_unique<GatedDelta>(op, context);
}

}  // namespace kerf::cpu
