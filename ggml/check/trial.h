// Running a small graph over one sequence of random inputs.
#pragma once

#include "ggml/exec/program.h"
#include "ggml/graph/ops.h"

namespace kerf {

class Trial {
public:
    // The lengths of the sequence's steps. In `run`, each longer step ends in that many drafts, of which half are kept.
    explicit Trial(std::vector<int> steps, int drafts = 0);

    const Capacity& capacity() const { return capacity_; }

    // Loads the program, and returns the result's rows of all steps. The inputs are the same in every call.
    std::vector<float> run(Program& program, const std::vector<Tensor>& inputs, Tensor result) const;

    // Of a loaded program, for each of the steps: the shortest of a few times.
    std::vector<double> seconds(Program& program, int repeats) const;

private:
    Step step_of(int start, int tokens) const;

    std::vector<int> steps_, pages_;
    Capacity capacity_;
};

}  // namespace kerf
