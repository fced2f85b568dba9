// Rotary position embedding, as an op of its own and inside attention.
#pragma once

#include "ggml/cpu/context.h"

namespace kerf::cpu {

class Rotator {
public:
    // Without frequencies, it leaves heads as they are.
    Rotator(const Rotary& rotary, Context& context);

    // Sets the position by which this thread turns heads.
    void aim(const Position& position, int thread) const;
    void turn(float* head, int thread) const;

private:
    const Rotary& rotary_;
    const Context& context_;
    int pairs_;
    Buffer<float> turns_;  // [threads][cosines and sines, pairs]
};

}  // namespace kerf::cpu
