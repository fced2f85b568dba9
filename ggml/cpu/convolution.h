// The causal convolution, as an op of its own and as the epilogue of a linear layer.
#pragma once

#include "ggml/cpu/projector.h"

namespace kerf::cpu {

class Convolver {
public:
    Convolver(const Convolution& conv, int channels, Context& context);

    void load() const;
    void begin(const Step& step) { context_->find_states(conv_->state, step, histories_); }

    // Convolves the panel's channels of tokens [first, first + tokens) of the step, which must come in order.
    //   x     [tokens, x_stride], from the panel's first channel on
    //   out   [tokens, channels], whole rows
    void apply(const Step& step, int first, int tokens, Panel panel, const float* x, int x_stride, float* out) const;

private:
    const Convolution* conv_;
    const Context* context_;
    int channels_;
    Buffer<float> taps_;             // [length, channels]: transposed, so that channels are lanes
    std::vector<float*> histories_;  // [runs][length - 1, channels]
};

}  // namespace kerf::cpu
