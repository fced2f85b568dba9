#include "ggml/cpu/convolution.h"

#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class CausalConv : public Operation {
public:
    CausalConv(const op::CausalConv& op, Context& context)
        : op_(op), context_(context), convolver_(op.conv, context.width(op.x), context) {}

    void load() override { convolver_.load(); }

    void run(const Step& step) override {
        const int channels = context_.width(op_.x);
        convolver_.begin(step);
        const PanelCutter cutter(channels, context_.threads());
        context_.parallel(cutter.count(channels), [&](int index, int /*thread*/) {
            const Panel panel = cutter.panel(index, channels);
            convolver_.apply(step, 0, context_.rows(op_.x, step), panel, context_.row(op_.x, 0) + panel.first, channels,
                             context_.row(op_.out, 0));
        });
    }

private:
    const op::CausalConv& op_;
    Context& context_;
    Convolver convolver_;
};

}  // namespace

Convolver::Convolver(const Convolution& conv, int channels, Context& context)
    : conv_(&conv),
      context_(&context),
      channels_(channels),
      taps_(context.parameters.reserve<float>(conv.taps->size)) {}

void Convolver::load() const {
    const float* taps = context_->constant(conv_->taps);
    for (int tap = 0; tap < conv_->length; ++tap)
        for (int channel = 0; channel < channels_; ++channel)
            taps_.data()[tap * channels_ + channel] = taps[channel * conv_->length + tap];
}

void Convolver::apply(const Step& step, int first, int tokens, Panel panel, const float* x, int x_stride,
                      float* out) const {
    const bool remembers = conv_->length > 1;
    int run_end = -first, drafts_end = 0;
    for (size_t index = 0; index < step.runs.size(); ++index) {
        const Run& run = step.runs[index];
        const int begin = std::max(run_end, 0), end = std::min(run_end += run.length, tokens);
        drafts_end += run.drafts;
        float* history = remembers ? histories_[index] + panel.first : nullptr;
        const auto convolve = [&](int64_t from, int count) {
            context_->kernels.convolve({count, panel.rows, conv_->length, x + from * x_stride, x_stride,
                                        taps_.data() + panel.first, history, out + from * channels_ + panel.first,
                                        channels_});
        };
        const int first_draft = remembers ? std::min(run_end - run.drafts, end) : end;
        if (begin < first_draft) convolve(begin, first_draft - begin);
        for (int token = std::max(begin, first_draft); token < end; ++token) {
            float* log = context_->program().draft_log(conv_->state, drafts_end - (run_end - token));
            std::copy_n(history, panel.rows, log + panel.first);
            convolve(token, 1);
        }
    }
}

OperationPtr compile_op(const op::CausalConv& op, Context& context) {
    return std::make_unique<CausalConv>(op, context);
}

}  // namespace kerf::cpu
