#include "ggml/cpu/rotator.h"

#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

class Rope : public Operation {
public:
    Rope(const op::Rope& op, Context& context) : op_(op), context_(context), rotator_(op.rotary, context) {}

    void run(const Step& step) override {
        const int width = context_.width(op_.x);
        int first_row = 0;
        for (const Run& run : step.runs) {
            context_.parallel(run.length, [&](int token, int thread) {
                float* out = context_.row(op_.out, first_row + token);
                std::copy_n(context_.row(op_.x, first_row + token), width, out);
                rotator_.aim(step.position(first_row + token, run.start + token), thread);
                for (int col = 0; col < width; col += op_.head_dim) rotator_.turn(out + col, thread);
            });
            first_row += run.length;
        }
    }

private:
    const op::Rope& op_;
    Context& context_;
    Rotator rotator_;
};

}  // namespace

Rotator::Rotator(const Rotary& rotary, Context& context)
    : rotary_(rotary),
      context_(context),
      pairs_(rotary ? rotary.frequencies->size : 0),
      turns_(context.per_thread<float>(2 * pairs_)) {}

void Rotator::aim(const Position& position, int thread) const {
    if (!rotary_) return;
    const float* frequencies = context_.constant(rotary_.frequencies);
    for (int i = 0; i < pairs_; ++i) {
        // f32 would lose late positions' phase.
        const double angle = static_cast<double>(position[rotary_.axis(i)]) * frequencies[i];
        turns_[thread][i] = static_cast<float>(std::cos(angle) * rotary_.magnitude);
        turns_[thread][pairs_ + i] = static_cast<float>(std::sin(angle) * rotary_.magnitude);
    }
}

void Rotator::turn(float* head, int thread) const {
    context_.kernels.rotate(turns_[thread], turns_[thread] + pairs_, pairs_, head);
}

OperationPtr compile_op(const op::Rope& op, Context& context) { return std::make_unique<Rope>(op, context); }

}  // namespace kerf::cpu
