// Ops that make each row of their result alone: the embedding, and the norms, sums and gates that fusion has left.
#include <functional>

#include "ggml/cpu/matrix.h"
#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class Rowwise : public Operation {
public:
    using Body = std::function<void(int row, float* out)>;

    Rowwise(ValueId out, Context& context, Body body) : out_(out), context_(context), body_(std::move(body)) {}

    void run(const Step& step) override {
        context_.parallel(context_.rows(out_, step),
                          [&](int row, int /*thread*/) { body_(row, context_.row(out_, row)); });
    }

private:
    ValueId out_;
    Context& context_;
    Body body_;
};

class Embed : public Operation {
public:
    Embed(const op::Embed& op, Context& context)
        : op_(op),
          context_(context),
          table_(context.weights[op.table]),
          stored_(context.per_thread<float>(op.table->reordered() ? op.table->cols() : 0)) {}

    void run(const Step& step) override {
        const std::vector<int> ids = context_.program().ids(op_, step);
        context_.parallel(static_cast<int>(ids.size()), [&](int row, int thread) {
            float* out = context_.row(op_.out, 0) + int64_t{row} * op_.table->inputs();
            std::fill_n(out, op_.table->inputs(), 0.0F);
            const int held = ids[row] - op_.first;
            if (held < 0 || held >= op_.table->rows()) return;
            if (const float* given = step.embedding(row)) {
                std::copy_n(given, op_.table->inputs(), out);
                return;
            }

            WeightRows unpacked;
            unpack_row(table_.matrix, held, op_.table->cols(), unpacked);
            if (!op_.table->reordered()) return unpacked.dequantize(0, out);

            unpacked.dequantize(0, stored_[thread]);
            const std::span<const int> order = table_.column_order();
            for (size_t col = 0; col < order.size(); ++col)
                if (order[col] >= 0) out[order[col]] += stored_[thread][col];
        });
    }

private:
    const op::Embed& op_;
    Context& context_;
    const PackedWeight& table_;
    Buffer<float> stored_;
};

class Add : public Operation {
public:
    Add(const op::Add& op, Context& context)
        : op_(op), context_(context), normalized_(context.per_thread<float>(op.b_norm ? context.width(op.b) : 0)) {}

    void run(const Step& step) override {
        const int width = context_.width(op_.out);
        const float scale = op_.scale ? *context_.constant(op_.scale) : 1;
        context_.parallel(context_.rows(op_.out, step), [&](int row, int thread) {
            float* out = context_.row(op_.out, row);
            const float* a = context_.normalized(op_.a_norm, context_.row(op_.a, row), width, out);
            const float* b = context_.normalized(op_.b_norm, context_.row(op_.b, row), width, normalized_[thread]);
            std::transform(a, a + width, b, out, [scale](float x, float y) { return (x + y) * scale; });
        });
    }

private:
    const op::Add& op_;
    Context& context_;
    Buffer<float> normalized_;
};

}  // namespace

OperationPtr compile_op(const op::Embed& op, Context& context) { return std::make_unique<Embed>(op, context); }

OperationPtr compile_op(const op::RmsNorm& op, Context& context) {
    return std::make_unique<Rowwise>(op.out, context, [&op, &context](int row, float* out) {
        context.normalized(op.norm, context.row(op.x, row), context.width(op.x), out);
    });
}

OperationPtr compile_op(const op::Add& op, Context& context) { return std::make_unique<Add>(op, context); }

OperationPtr compile_op(const op::Gate& op, Context& context) {
    return std::make_unique<Rowwise>(op.out, context, [&op, &context](int row, float* out) {
        context.kernels.gate(op.gating, context.row(op.gate, row), context.row(op.x, row), context.width(op.x), out);
    });
}

}  // namespace kerf::cpu
