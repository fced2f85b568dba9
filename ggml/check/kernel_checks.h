// Checking a machine's devices and links against the scalar kernels.
#pragma once

#include "ggml/multi/split_program.h"

namespace kerf {

// The largest relative error of any row.
struct Deviation {
    double error = 0, tolerance = 0;
    std::string failure;  // why there is no result

    bool passes() const { return failure.empty() && error <= tolerance; }
};

struct KernelCheck {
    std::string family;
    std::vector<Deviation> by_device;
};

// Each family of kernels, in steps of every size that has kernels of its own.
std::vector<KernelCheck> check_kernels(const std::vector<Device>& devices, const Compiler& compiler = compile);

struct LinkCheck {
    Deviation deviation;
    std::vector<std::string> warnings;  // of a route that does not work
    double token_seconds = 0;           // for one token's sum
    double bytes_per_second = 0;        // each way, in a long step
};

// The sums of a tensor split over two devices.
LinkCheck check_link(const Device& a, const Device& b, const Compiler& compiler = compile);

}  // namespace kerf
