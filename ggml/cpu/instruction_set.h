// Which kernels this machine can run.
#pragma once

#include <string>
#include <vector>

#include "ggml/cpu/kernels.h"

namespace kerf::cpu {

struct InstructionSet {
    std::string name;
    const Kernels* kernels;
    std::string lacking;  // why this CPU cannot run it; empty if it can
};

// Those that this build has, best first. The last is the portable one, which runs anywhere.
const std::vector<InstructionSet>& known_instruction_sets();

// For this CPU.
ReadPattern best_read_pattern();

}  // namespace kerf::cpu
