// The ops with weights on a residual of several streams.
#include "ggml/cpu/operation.h"
#include "ggml/cpu/projector.h"

namespace kerf::cpu {
namespace {

// A projection with room for its staged inputs.
class StagedProduct {
public:
    StagedProduct(const Projection& projection, int inputs, Context& context)
        : projector_(projection, context),
          cutter_(projector_.rows(), context.threads()),
          staged_(context.scratch.reserve<uint8_t>(projector_.staged_bytes(), inputs)),
          spare_(context.per_thread<float>(projector_.padded_cols())),
          tiles_(context.per_thread<float>(kPanelRows * std::min(inputs, kBlockTokens))) {}

    void stage(int input, const float* x, int thread) const { projector_.stage(x, spare_[thread], staged_[input]); }

    int panels() const { return cutter_.count(projector_.rows()); }

    // Calls use(input, panel, its rows of the product) for each of the first `inputs`.
    template <class Use>
    void multiply(int index, int inputs, int thread, Use use) const {
        const Panel panel = cutter_.panel(index, projector_.rows());
        for (int first = 0; first < inputs; first += kBlockTokens) {
            const int count = std::min(kBlockTokens, inputs - first);
            const void* staged[kBlockTokens];
            for (int i = 0; i < count; ++i) staged[i] = staged_[first + i];
            projector_.multiply(panel, staged, count, tiles_[thread], projector_.weights(panel.following()));
            for (int i = 0; i < count; ++i) use(first + i, panel, tiles_[thread] + i * kPanelRows);
        }
    }

private:
    Projector projector_;
    PanelCutter cutter_;
    Buffer<uint8_t> staged_;
    Buffer<float> spare_, tiles_;
};

class ReadStreams : public Operation {
public:
    ReadStreams(const op::ReadStreams& op, Context& context)
        : op_(op),
          context_(context),
          size_(context.width(op.out)),
          share_(1 / static_cast<float>(op.mixer.streams)),
          down_(op.mixer.down, context.most_rows(op.x), context),
          up_(op.mixer.up, context.most_rows(op.x), context),
          normalized_(context.scratch.reserve<float>(context.width(op.x), context.most_rows(op.x))),
          low_(context.scratch.reserve<float>(op.mixer.down.weight->rows(), context.most_rows(op.x))) {
        if (op.gates != kNoValue) inject_.emplace(op.mixer.inject, context.most_rows(op.x), context);
    }

    void run(const Step& step) override {
        const int tokens = context_.rows(op_.x, step), injecting = inject_ ? inject_->panels() : 0;
        if (tokens == 0) return;
        context_.parallel(tokens, [&](int token, int thread) { normalize(token, thread); });
        context_.parallel(injecting + down_.panels(), [&](int index, int thread) {
            index < injecting ? make_gates(index, tokens, thread) : go_down(index - injecting, tokens, thread);
        });
        context_.parallel(tokens, [&](int token, int thread) { up_.stage(token, low_[token], thread); });
        context_.parallel(up_.panels(), [&](int index, int thread) { go_up(index, tokens, thread); });
        context_.parallel(tokens, [&](int token, int /*thread*/) { average(token); });
    }

private:
    void normalize(int token, int thread) const {
        const Norm& norm = op_.mixer.norm;
        for (int at = 0; at < context_.width(op_.x); at += size_)
            context_.kernels.normalize(context_.row(op_.x, token) + at, size_, context_.constant(norm.gain) + at, size_,
                                       norm.eps, normalized_[token] + at);
        down_.stage(token, normalized_[token], thread);
        if (inject_) inject_->stage(token, normalized_[token], thread);
    }

    void make_gates(int index, int tokens, int thread) const {
        inject_->multiply(index, tokens, thread, [&](int token, Panel panel, const float* sums) {
            std::transform(sums, sums + panel.rows, context_.row(op_.gates, token) + panel.first,
                           [this](float sum) { return 2 * sigmoid(sum * share_); });
        });
    }

    void go_down(int index, int tokens, int thread) const {
        down_.multiply(index, tokens, thread, [&](int token, Panel panel, const float* sums) {
            std::transform(sums, sums + panel.rows, low_[token] + panel.first,
                           [this](float sum) { return silu(sum * share_); });
        });
    }

    void go_up(int index, int tokens, int thread) const {
        up_.multiply(index, tokens, thread, [&](int token, Panel panel, const float* sums) {
            float* const values = normalized_[token] + panel.first;
            context_.kernels.gate({Gating::glu}, sums, values, panel.rows, values);
        });
    }

    void average(int token) const {
        float* const out = context_.row(op_.out, token);
        std::fill_n(out, size_, 0.0F);
        for (int at = 0; at < context_.width(op_.x); at += size_)
            context_.kernels.add_scaled(out, share_, normalized_[token] + at, size_, out);
    }

    const op::ReadStreams& op_;
    Context& context_;
    const int size_;
    const float share_;
    StagedProduct down_, up_;
    std::optional<StagedProduct> inject_;
    Buffer<float> normalized_, low_;
};

// Each stream of each token is an input of the product.
class ProjectStreams : public Operation {
public:
    ProjectStreams(const op::ProjectStreams& op, Context& context)
        : op_(op),
          context_(context),
          size_(op.projection.weight->rows()),
          streams_(context.width(op.x) / size_),
          product_(op.projection, context.most_rows(op.x) * streams_, context),
          normalized_(context.per_thread<float>(size_)) {}

    void run(const Step& step) override {
        const int inputs = context_.rows(op_.x, step) * streams_;
        context_.parallel(inputs, [&](int input, int thread) {
            const float* gain = context_.constant(op_.norm.gain) + input % streams_ * size_;
            context_.kernels.normalize(stream(op_.x, input), size_, gain, size_, op_.norm.eps, normalized_[thread]);
            product_.stage(input, normalized_[thread], thread);
        });
        context_.parallel(product_.panels(), [&](int index, int thread) {
            product_.multiply(index, inputs, thread, [&](int input, Panel panel, const float* sums) {
                std::copy_n(sums, panel.rows, stream(op_.out, input) + panel.first);
            });
        });
    }

private:
    float* stream(ValueId value, int64_t index) const { return context_.row(value, 0) + index * size_; }

    const op::ProjectStreams& op_;
    Context& context_;
    const int size_, streams_;
    StagedProduct product_;
    Buffer<float> normalized_;
};

}  // namespace

OperationPtr compile_op(const op::ReadStreams& op, Context& context) {
    return std::make_unique<ReadStreams>(op, context);
}

OperationPtr compile_op(const op::ProjectStreams& op, Context& context) {
    return std::make_unique<ProjectStreams>(op, context);
}

}  // namespace kerf::cpu
