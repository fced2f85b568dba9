// A step as the bytes that the kernels read.
#pragma once

#include "ggml/cuda/attention/schedule.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

// Where each part lies depends on the shape alone. Page tables come last, so a captured graph stays valid as its
// sequences grow.
class StepBuffer {
public:
    // It holds a schedule for each of `attention`, which must outlive it.
    StepBuffer(const StepShape& shape, std::span<const AttentionGeometry> attention);

    static uint64_t largest(const Capacity& capacity, std::span<const AttentionGeometry> attention);

    const StepShape& shape() const { return shape_; }
    StepView view(const uint8_t* buffer) const;
    const AttentionSchedule* schedule(const uint8_t* buffer, const AttentionGeometry& geometry) const;

    // Pads the step to the shape. Returns the bytes used.
    uint64_t write(const Step& step, uint8_t* buffer) const;

private:
    StepShape shape_;
    std::span<const AttentionGeometry> attention_;
    uint64_t runs_, tokens_, outputs_, draws_, pages_;
    std::vector<uint64_t> schedules_;
};

}  // namespace kerf::cuda
