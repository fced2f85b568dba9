// Timing a device's products, with 4-bit weights.
#pragma once

#include "ggml/exec/device.h"

namespace kerf {

struct StepSpeed {
    int tokens;
    double bytes_per_second, multiply_adds_per_second;  // the first is of the weights
};

// In MLPs that are too large for the device's caches. It takes a few seconds.
std::vector<StepSpeed> time_products(const Device& device, const std::vector<int>& steps);

// In an expert that gets a few tokens. The first call for a number of threads takes some milliseconds.
double cpu_multiply_adds_per_second(const Device& cpu);

}  // namespace kerf
