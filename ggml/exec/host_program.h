// What the backends that compute on the host share: the values' memory, the constants, and the ops too small to tune.
#pragma once

#include <unordered_map>

#include "base/os/host_memory.h"
#include "base/thread_pool.h"
#include "ggml/exec/memory_plan.h"
#include "ggml/exec/program.h"

namespace kerf {

class HostTransport;

class HostProgram : public Program {
public:
    void write(ValueId value, std::span<const float> rows) final;
    void read(ValueId value, std::span<float> rows) final;
    void write_history(int slot, std::span<const uint16_t> history) final;

    // For kernels, once loaded. The pointers are null for kNoValue and for a null constant.
    float* data(ValueId value) const;
    const float* data(const ConstantPtr& constant) const;
    int width(ValueId value) const { return graph().values[value].width; }
    int rows(ValueId value, const Step& step) const;
    ThreadPool& pool() const { return *pool_; }

    // The state of a convolution or delta rule for this run's slot, zeroed first if the run starts a sequence.
    float* recurrent_state(StateId state, const Run& run) const;

protected:
    HostProgram(Graph graph, Device device, const Capacity& capacity);

    // Covers the values, constants, recurrent states and histories. Weights and KV caches are the backend's.
    Footprint shared_footprint() const;
    void load_shared();
    std::vector<StateArray> recurrent_arrays() const;

    void compute(const op::Route& op, const Step& step) const;
    void compute(const op::SelectOutputs& op, const Step& step) const;
    void compute(const op::Sample& op, const Step& step) const;
    void compute(const op::AllReduce& op, const Step& step) const;
    void compute(const op::Gather& op, const Step& step) const;
    void compute(const op::Collect& op, const Step& step) const;
    void compute(const op::Answer& op, const Step& step) const;
    void compute(const op::LayerNorm& op, const Step& step) const;
    void compute(const op::Pointwise& op, const Step& step) const;
    void compute(const op::JoinRows& op, const Step& step) const;

    // The step's rows of a value. Empty for kNoValue.
    std::span<float> floats(ValueId value, const Step& step) const;

private:
    uint16_t* history(int slot) const;

    MemoryPlan values_;
    Layout constants_, states_;
    std::unordered_map<ConstantPtr, uint64_t> constant_offsets_;
    std::vector<uint64_t> state_offsets_;
    uint64_t history_offset_ = 0;
    int history_width_ = 0;
    HostMemory value_memory_, constant_memory_, state_memory_;
    std::unique_ptr<ThreadPool> pool_;
    HostTransport* transport_ = nullptr;  // of a rank
};

}  // namespace kerf
