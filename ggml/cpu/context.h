// What the ops of one program share: its kernels, threads, values, weights and memory.
#pragma once

#include "ggml/cpu/kernels.h"
#include "ggml/cpu/weights.h"
#include "ggml/exec/host_program.h"

namespace kerf::cpu {

class KvCache;

class Context {
public:
    Context(const HostProgram& program, const Kernels& chosen)
        : kernels(chosen), weights(program.graph().weights(), parameters), program_(program) {}

    const Kernels& kernels;
    Region parameters, cache;
    Region scratch;  // one op's at a time: it keeps nothing, and may hold NaN
    PackedWeights weights;
    std::unordered_map<StateId, std::shared_ptr<const KvCache>> kv_caches;  // two ops may use one
    std::unordered_map<StateId, Buffer<uint8_t>> block_keys;                // likewise; a row for each page

    const Capacity& capacity() const { return program_.capacity(); }
    int threads() const { return std::max(program_.device().threads, 1); }
    int width(ValueId value) const { return program_.width(value); }
    int most_rows(ValueId value) const {
        return program_.graph().values[value].rows == Rows::tokens ? capacity().tokens : capacity().outputs;
    }

    // Scratch with a row for each thread.
    template <class T>
    Buffer<T> per_thread(int64_t count) {
        return scratch.reserve<T>(count, threads());
    }

    // The rest is for a loaded program.
    int rows(ValueId value, const Step& step) const { return program_.rows(value, step); }
    float* row(ValueId value, int64_t index) const { return program_.data(value) + index * width(value); }
    const float* constant(const ConstantPtr& values) const { return program_.data(values); }
    void throw_if_cancelled() const { program_.throw_if_cancelled(); }
    const HostProgram& program() const { return program_; }

    // Sets `states` to that of each run. Call it once in a step, as it clears those of sequences that start.
    void find_states(StateId state, const Step& step, std::vector<float*>& states) const {
        states.clear();
        for (const Run& run : step.runs) states.push_back(program_.recurrent_state(state, run));
    }

    // Returns `x` if there is no norm, and else `out`, to which it has written the result.
    const float* normalized(const Norm& norm, const float* x, int count, float* out) const {
        if (!norm) return x;
        kernels.normalize(x, count, constant(norm.gain), norm.gain->size, norm.eps, out);
        return out;
    }

    // Calls task(index, thread) for each index below `count`.
    template <class Task>
    void parallel(int count, const Task& task) const {
        program_.pool().for_each_in_shares(count, std::cref(task));
    }

private:
    const HostProgram& program_;
};

}  // namespace kerf::cpu
