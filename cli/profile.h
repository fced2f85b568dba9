#pragma once

#include "ggml/exec/program.h"

namespace kerf::cli {

// Where a step of `tokens` tokens spends its time, with the layers folded together. `op_seconds` comes from
// Program::time_ops, and `step_seconds` from steps that were not timed op by op.
std::string profile_table(const Program& program, const std::vector<double>& op_seconds, int tokens,
                          double step_seconds);

}  // namespace kerf::cli
