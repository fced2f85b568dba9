// The biases and masks of a step's steered runs, as the bytes that the sampler reads.
#pragma once

#include "ggml/graph/step.h"

namespace kerf::cuda {

// It begins with a DrawSteering for each output row of the step, which points into what follows.
uint64_t steering_bytes(const Capacity& capacity, int vocabulary);

// Has the runs' masks made. The buffer is then to be copied to `on_card`. Returns the bytes used.
uint64_t write_steering(const Step& step, int vocabulary, uint8_t* buffer, const uint8_t* on_card);

}  // namespace kerf::cuda
