// An estimate of how the time of a decode step grows with its tokens, by which the engine chooses how many to draft.
#pragma once

#include "ggml/exec/program.h"

namespace kerf {

class StepCost {
public:
    // Adds the ops of one of the programs that run a step.
    void add(const Program& program, OpRange ops);

    // In seconds, for a machine of the usual speed. Only ratios are meaningful.
    double operator()(int tokens) const;

private:
    // The seconds that one kind of device takes to read the weights of a one-token step.
    struct Reading {
        double dense = 0, routed = 0;
    };

    Reading on_cards_, on_cpu_;
    double cpu_arithmetic_ = 0;  // the seconds for each token's products
    int experts_ = 1, chosen_ = 1;
};

}  // namespace kerf
