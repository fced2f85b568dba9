#pragma once

#include "ggml/exec/program.h"

namespace kerf::cuda {

std::vector<Device> devices(const std::string& list);

std::unique_ptr<Program> compile(Graph fused, const Device& device, const Capacity& capacity);

}  // namespace kerf::cuda
