// What the backends that compute on the host share: the values' memory, the constants, and the ops too small to tune.
#pragma once

#include <unordered_map>

#include "base/os/host_memory.h"
#include "base/thread_pool.h"
#include "ggml/exec/memory_plan.h"
#include "ggml/exec/ngram_reader.h"
#include "ggml/exec/program.h"

namespace kerf {

class HostTransport;

// Consecutive tokens' inputs to a delta rule, and how far apart their rows lie.
struct DeltaInputs {
    const float *qkv, *b, *a;
    int qkv_stride, gate_stride;

    DeltaInputs from(int64_t row) const {
        return {.qkv = qkv + row * qkv_stride,
                .b = b + row * gate_stride,
                .a = a + row * gate_stride,
                .qkv_stride = qkv_stride,
                .gate_stride = gate_stride};
    }
};

class HostProgram : public Program {
public:
    void keep_drafts(const Step& step, std::span<const int> kept) final;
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

    // What the step's draft number `draft` logs of that state (see State).
    float* draft_log(StateId state, int draft) const;

    // The ids whose rows the op gives, in order.
    std::vector<int> ids(const op::Embed& op, const Step& step) const;

    DeltaInputs inputs(const op::GatedDelta& op) const;  // from the step's first token on
    void log_drafts(const op::GatedDelta& op, const Step& step) const;

    // The two ends of op::SelectBlocks. The first gives `store` the key of each block that the step completes, with the
    // position of its last token. The second makes one token's queries.
    using KeyStore = std::function<void(const Run& run, int position, const float* key)>;
    void make_block_keys(const op::SelectBlocks& op, const Step& step, const KeyStore& store) const;
    void make_queries(const op::SelectBlocks& op, int row, const Position& position, float* out, int stride) const;

protected:
    HostProgram(Graph graph, Device device, const Capacity& capacity);

    // Covers the values, constants, recurrent states and histories. Weights and KV caches are the backend's.
    Footprint shared_footprint() const;
    void load_shared();
    std::vector<StateArray> recurrent_arrays() const;

    // The backend's part: computing one op of the graph, and applying logged tokens to a slot's state of a delta rule.
    virtual void run_op(size_t index, const Step& step) = 0;
    virtual void replay(size_t index, const DeltaInputs& logged, int tokens, float* state) = 0;

    void compute(const op::PreviousRow& op, const Step& step) const;
    void compute(const op::BeginDraft& op, const Step& step);
    void compute(const op::EndDraft& op, const Step& step);
    void compute(const op::BlockConv& op, const Step& step) const;
    void compute(const op::Candidates& op, const Step& step) const;
    void compute(const op::EndBlock& op, const Step& step) const;
    void compute(const op::Lookup& op, const Step& step) const;
    void compute(const op::Slice& op, const Step& step) const;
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
    void compute(const op::WriteStreams& op, const Step& step) const;
    void compute(const op::GateStreams& op, const Step& step) const;
    void compute(const op::EmbedNgrams& op, const Step& step);

    // The step's rows of a value. Empty for kNoValue.
    std::span<float> floats(ValueId value, const Step& step) const;

private:
    void execute(const Step& step) final;
    float* stored_state(StateId state, int slot) const;
    void restore_history(StateId state, const Run& run, int first_draft, int kept) const;
    uint16_t* history(int slot) const;
    void draw(const op::Sample& op, const Run& run, int first_row, std::span<const int> drafts) const;
    void advance_draft(size_t run, int token, int positions);
    int select(const op::EndBlock& op, const Run& run, int position, int64_t row, const float* before) const;

    MemoryPlan values_;
    Layout constants_, states_;
    std::unordered_map<ConstantPtr, uint64_t> constant_offsets_;
    std::vector<uint64_t> state_offsets_, log_offsets_;
    uint64_t history_offset_ = 0;
    int history_width_ = 0;
    HostMemory value_memory_, constant_memory_, state_memory_;
    std::unique_ptr<ThreadPool> pool_;
    std::vector<NgramReader> ngrams_;
    Step draft_step_;  // of the draft pass under way
    int draft_passes_ = 0;
    HostTransport* transport_ = nullptr;  // of a rank
};

}  // namespace kerf
