// Where everything that a graph needs lives on the card. Offsets are fixed from shapes alone, before any memory exists.
#pragma once

#include <unordered_map>

#include "ggml/cuda/attention/kernels.h"
#include "ggml/cuda/gemv/block_fit.h"
#include "ggml/cuda/moe/kernels.h"
#include "ggml/cuda/moe/remote_experts.h"
#include "ggml/exec/program.h"

namespace kerf::cuda {

// A weight in the weights region: its tiles, then its order if it has one.
struct PackedWeight {
    Matrix shape;
    uint64_t tiles, order, bytes;
};

// Of one cache of keys and values, or of a step's own (PrefillArgs::fresh).
struct CacheShape {
    int kv_heads, padded_dim, pages;
    bool fp8;

    CacheShape(const State& state, int page_count, CacheType type);
    uint64_t bytes() const;
    CacheView view(uint8_t* memory) const;
};

// The matrices of an Experts op, as ExpertMatrices::table lists them. It is empty if the card never runs routed ones.
struct ExpertTable {
    uint64_t offset = 0;
    bool regular = false;
    bool paired = true;                 // each expert's gate and up have one format and no order
    bool shared_has_shape = false;      // the shared expert has the routed ones' shape, and no order
    bool shared_is_alike = false;       // and their formats too
    MatrixLimits routed[3], shared[3];  // gate, up, down
};

class Storage {
public:
    Storage(const Graph& graph, const Capacity& capacity, int sampled_width, uint64_t step_bytes);

    // Sets aside a second place for the values and the step, for the first half of a step that is cut in two (see
    // cut_step). It comes before reserve_scratch.
    void reserve_leading_half();

    // Returns use(), during which `value` and `step` are that half's.
    template <class Use>
    auto in_leading_half(Use use) {
        const std::unique_ptr<Storage, void (*)(Storage*)> restorer(this, [](Storage* own) { own->swap_halves(); });
        swap_halves();
        return use();
    }

    // Sets aside the scratch that the busiest op uses.
    void reserve_scratch(uint64_t bytes);
    Footprint footprint() const;

    // Allocates, and uploads the weights and constants.
    void load(const Device& device, cudaStream_t stream, const LoadProgress& progress);

    // Those of the graph, and any copy of the head's first rows.
    std::vector<WeightPtr> weights() const;
    const PackedWeight& packed(const WeightPtr& weight) const { return packed_.at(weight); }
    Matrix matrix(const Projection& projection) const;
    Matrix short_head(const Projection& head) const;  // its first kCommonTokens rows, or their copy
    const ExpertTable& table(const op::Experts& op) const { return tables_.at(op.out); }
    ExpertMatrices matrices(const op::Experts& op) const;
    const uint8_t* grids() const { return weights_.at(grids_); }  // if any weight needs them (grid_tables.h)
    const RemoteExperts& remote_experts() const { return remote_; }

    // Null for a null constant and for kNoValue.
    const float* constant(const ConstantPtr& constant) const;
    float* value(ValueId value) const;

    // Draws and drafts are written straight to pinned memory, which spares every step a copy.
    bool in_host_memory(ValueId value) const { return pinned_values_.contains(value); }

    // Pinned memory for the rows that the host looks up for a step. Those of its padding are left from earlier steps.
    float* looked_up(ValueId value) const;

    float* recurrent_state(StateId state) const { return cache_.at<float>(states_[state]); }
    float* draft_log(StateId state) const { return cache_.at<float>(draft_logs_[state]); }
    uint16_t* block_keys(StateId state) const { return cache_.at<uint16_t>(block_keys_.at(state)); }
    CacheView cache(StateId state) const;
    std::vector<StateArray> state_arrays() const;
    uint16_t* history() const { return cache_.at<uint16_t>(history_); }

    uint64_t step_bytes() const { return step_bytes_; }
    uint8_t* step() const { return scratch_.at(step_); }
    uint8_t* draft_step() const { return scratch_.at(draft_step_); }  // as large, if the graph has a draft pass
    uint64_t op_scratch_bytes() const { return scratch_.size() - op_scratch_; }
    uint8_t* op_scratch() const { return scratch_.at(op_scratch_); }

private:
    void swap_halves();
    void place_weights();
    std::vector<const Projection*> table_projections(const op::Experts& op) const;
    Matrix table_entry(const op::Experts& op, const Projection& projection, size_t index) const;
    Matrix remote_matrix(const op::Experts& op, size_t index) const;
    bool needs_grids() const;
    void place_table(const op::Experts& op);
    bool is_regular(const op::Experts& op) const;
    void place_states(int sampled_width);
    CacheShape cache_shape(const State& state) const;
    void place_pinned_values();
    void upload_small_things(cudaStream_t stream) const;

    const Graph& graph_;
    const Capacity& capacity_;
    const WeightPtr short_head_;  // or null
    Region weights_, cache_, scratch_;
    RemoteExperts remote_;
    Layout pinned_;
    PinnedMemory pinned_memory_;
    std::unordered_map<ValueId, uint64_t> pinned_values_, looked_up_;
    std::unordered_map<WeightPtr, PackedWeight> packed_;
    std::unordered_map<ConstantPtr, uint64_t> constants_;
    std::unordered_map<ValueId, ExpertTable> tables_;  // by the output of an Experts op
    std::unordered_map<StateId, uint64_t> block_keys_;
    std::vector<uint64_t> values_, states_, draft_logs_;
    std::vector<uint64_t> other_values_;  // of the half that is not in use
    uint64_t other_step_ = 0;
    std::vector<int64_t> state_floats_;  // per slot, padded
    uint64_t small_bytes_ = 0;           // constants and tables, which lead the weights region
    uint64_t grids_ = 0, history_ = 0, step_ = 0, draft_step_ = 0, step_bytes_ = 0, op_scratch_ = 0;
};

}  // namespace kerf::cuda
