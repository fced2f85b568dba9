// The tuned CPU backend. docs/cpu.md describes its layouts and kernels.
#pragma once

#include "ggml/exec/program.h"

namespace kerf::cpu {

// The instruction sets that this machine can run, best first. The last is always "portable".
std::vector<std::string> instruction_sets();

// Uses the kernels of device.instruction_set, or the best ones if that is empty.
std::unique_ptr<Program> compile(Graph fused, const Device& device, const Capacity& capacity);

}  // namespace kerf::cpu
