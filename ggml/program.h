// A graph compiled for one device.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ggml/device.h"
#include "ggml/graph.h"
#include "ggml/step.h"

namespace kerf {

// Every byte that a program takes on its device.
struct Footprint {
    uint64_t weights = 0, cache = 0, scratch = 0;
    uint64_t total() const { return weights + cache + scratch; }
};

// How one weight is stored, and what multiplies by it when decoding.
struct Placement {
    WeightPtr weight;
    int padded_rows = 0, padded_cols = 0;
    uint64_t bytes = 0;
    std::string kernel;
    std::vector<std::string> declined;  // "kernel: reason" for each faster one; not empty means that it is slow
};

// Told how many of the weights' bytes are in place. It may throw to cancel, and is called by one thread at a time.
using LoadProgress = std::function<void(uint64_t done, uint64_t total)>;

// Compiling reads no weight and touches no device, so a plan costs little. Only `load` allocates.
// One thread at a time may use a program.
class Program {
public:
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;
    virtual ~Program() = default;

    const Graph& graph() const { return graph_; }  // after fusion; external values keep their ids
    const Device& device() const { return device_; }
    const Capacity& capacity() const { return capacity_; }

    virtual Footprint footprint() const = 0;
    virtual std::vector<Placement> placements() const = 0;

    virtual void load(const LoadProgress& progress) = 0;

    // Checks the step against the capacity, and runs it. It may return before the device has finished.
    void run(const Step& step);

    // The leading rows of an external value. `read` waits for the step.
    virtual void write(ValueId value, std::span<const float> rows) = 0;
    virtual void read(ValueId value, std::span<float> rows) = 0;

    // Replaces what a slot's penalties remember: an entry per column of the logits (see kInPrompt).
    virtual void write_history(int slot, std::span<const uint16_t> history) = 0;

    // While `seconds` is set, every step adds the time of each of graph().ops to its entry, and is a little slower for
    // it. False if the backend cannot do that.
    virtual bool time_ops(std::vector<double>* /*seconds*/) { return false; }

protected:
    Program(Graph graph, Device device, const Capacity& capacity);

    virtual void execute(const Step& step) = 0;

    // The width of the logits that the graph samples from, or 0.
    int sampled_width() const;

    // Asserts that the host may write or read this many floats of the value.
    void check_transfer(ValueId value, size_t floats) const;

private:
    Graph graph_;
    Device device_;
    Capacity capacity_;
    int embedded_tokens_ = INT32_MAX;
};

std::unique_ptr<Program> compile(const Graph& graph, const Device& device, const Capacity& capacity);

}  // namespace kerf
