// A graph compiled for one device.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ggml/exec/device.h"
#include "ggml/graph/graph.h"
#include "ggml/graph/step.h"

namespace kerf {

// Every byte that a program takes on its device.
struct Footprint {
    uint64_t weights = 0, cache = 0, scratch = 0;
    uint64_t host = 0;  // of a card's program: pinned memory, which is not on the device and not in the total

    uint64_t total() const { return weights + cache + scratch; }
    Footprint& operator+=(const Footprint& other);
};

// How one weight is stored, and what multiplies by it when decoding.
struct Placement {
    WeightPtr weight;
    int padded_rows = 0, padded_cols = 0;
    uint64_t bytes = 0;
    std::string kernel;
    std::vector<std::string> declined;  // "kernel: reason" for each faster one; not empty means that it is slow
};

// What a program remembers belongs either to a slot (recurrent and convolution states, window rings) or to a page.
enum class StateOf : uint8_t { slot, page };

// Device memory with an item for each slot, or for each page, one after the other.
struct StateArray {
    StateOf owner;
    uint8_t* first;
    uint64_t item_bytes;

    // Of keys and values. Position p is in entry p % entries of an item, and a ring needs only its window's.
    int entries = 0, window = 0;
    std::function<uint64_t(uint64_t byte)> entry_of;

    bool in_host_memory = false;  // whatever the device is, and only the host uses it
};

// The slots' rings of a State::block_keys, and its pages, in which each of the kPageTokens / blocks.size keys has its
// bytes where `key_of(byte)` says.
StateArray ring_array(const State& state, uint8_t* first);
StateArray block_keys_array(const State& state, uint8_t* first, uint64_t page_bytes,
                            std::function<uint64_t(uint64_t byte)> key_of);

// Told how many of the weights' bytes are in place. It may throw to cancel, and is called by one thread at a time.
using LoadProgress = std::function<void(uint64_t done, uint64_t total)>;

// Ops [first, end) of a program's graph.
struct OpRange {
    size_t first = 0, end = 0;
};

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

    // What loading has found that the user should know, such as a link between cards that does not work.
    virtual std::vector<std::string> warnings() const { return {}; }

    // Checks the step against the capacity, and runs it. It may return before the device has finished.
    // If another thread sets `cancel`, it throws Status::cancelled within a few ops. The slots' own states are then
    // unknown, and so are the pages from each run's start on.
    void run(const Step& step, const std::atomic<bool>* cancel = nullptr);

    // The same for some of the ops, so that other programs may run in between. The slices of one step, in order and
    // with no other step among them, give the bits that `run` gives. Not for a split, nor for a graph that routes.
    void run_slice(const Step& step, OpRange ops, const std::atomic<bool>* cancel = nullptr);

    // Must follow a step that has drafts, before anything else uses the program's state. Leaves each run's slot as if
    // only the first kept[run] of its drafts had been fed. It may return before the device has finished.
    virtual void keep_drafts(const Step& step, std::span<const int> kept) = 0;

    // For a backend to call while it runs a step: between ops, and inside long ones.
    void throw_if_cancelled() const;

    // The ops of the step that is executing.
    OpRange op_range() const { return op_range_; }

    // Waits until the device has finished all that it was given, and throws if that failed, or gave up on a peer.
    virtual void finish() {}

    // The longest step that uses the graph's mailbox. In longer ones the device fetches those experts and runs them.
    virtual int mailed_tokens() const { return capacity_.tokens; }

    // The leading rows of an external value. `read` waits for the step.
    virtual void write(ValueId value, std::span<const float> rows) = 0;
    virtual void read(ValueId value, std::span<float> rows) = 0;

    // Replaces what a slot's penalties remember: an entry per column of the logits (see kInPrompt).
    virtual void write_history(int slot, std::span<const uint16_t> history) = 0;

    // Those that run on one device each, which for all but a split is just this one.
    virtual std::vector<Program*> parts() { return {this}; }

    // Of such a part. While `seconds` is set, every step adds the time of each of the trunk's ops to its entry, and is
    // a little slower for it. All parts of a split are timed, or none.
    virtual void time_ops(std::vector<double>* seconds) { op_seconds_ = seconds; }

    // The state of one slot or page of a loaded program, less the history, in a layout of the backend's own.
    virtual uint64_t state_bytes(StateOf owner) const;
    virtual void read_state(StateOf owner, int index, std::span<uint8_t> state);
    virtual void write_state(StateOf owner, int index, std::span<const uint8_t> state);

    // Copies one slot's or page's state over another's without leaving the device, in order with the steps.
    virtual void copy_state(StateOf owner, int from, int to);

    // Zeroes the entries that a sequence of `tokens` has no use for, in what was read of its slot or its last page.
    // They hold what other sequences left there.
    virtual void blank_unused(StateOf owner, int tokens, std::span<uint8_t> state) const;

    // Programs of one model, in one release, can exchange states if these are equal.
    virtual std::string state_layout() const;

protected:
    Program(Graph graph, Device device, const Capacity& capacity);

    // Runs the ops of op_range(), which are the trunk's, and then the draft passes that the step asks for.
    virtual void execute(const Step& step) = 0;

    // Of the step that is executing.
    bool cancellable() const { return cancel_ != nullptr; }
    const std::atomic<bool>* cancel_flag() const { return cancel_; }
    std::vector<double>* op_seconds() const { return op_seconds_; }
    bool sliced() const { return op_range_.end - op_range_.first < graph_.trunk_ops(); }

    virtual std::vector<StateArray> state_arrays() const { return {}; }

    // Between the host and the device, after the last step. It is complete on return.
    virtual void copy(void* to, const void* from, size_t bytes) const;

    // Within the device, after the last step and before the next. It may return first.
    virtual void copy_on_device(void* to, const void* from, size_t bytes) const { copy(to, from, bytes); }

    // The width of the logits that the graph samples from, or 0.
    int sampled_width() const;

    // Sets `pass` to the step of the first draft pass, as it would be if no draft were right. Each run's first token is
    // left open, and the runs end where the last pass may. False if this program has no such pass to run.
    bool plan_draft_pass(const Step& step, Step& pass) const;

    // Asserts that the host may write or read this many floats of the value.
    void check_transfer(ValueId value, size_t floats) const;

private:
    struct StateItem {
        std::span<uint8_t> bytes;
        bool in_host_memory;
    };
    std::vector<StateItem> state_items(StateOf owner, int index) const;

    Graph graph_;
    Device device_;
    Capacity capacity_;
    int embedded_tokens_ = INT32_MAX;
    size_t remembering_ops_;
    std::vector<double>* op_seconds_ = nullptr;
    const std::atomic<bool>* cancel_ = nullptr;  // of the step that is executing
    OpRange op_range_;                           // likewise
};

std::unique_ptr<Program> compile(const Graph& graph, const Device& device, const Capacity& capacity);

}  // namespace kerf
