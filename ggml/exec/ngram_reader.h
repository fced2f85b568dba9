// op::EmbedNgrams, for every backend. A table may be larger than RAM, so its rows are read from its files, step by
// step.
#pragma once

#include "base/thread_pool.h"
#include "ggml/exec/program.h"

namespace kerf {

class NgramReader {
public:
    // The op must outlive it.
    NgramReader(const op::EmbedNgrams& op, int slots);

    // One for each such op of the graph, in order.
    static std::vector<NgramReader> all_of(const Graph& graph, int slots);

    ValueId value() const { return op_->out; }

    // Writes the step's rows of that value, and moves its slots on.
    void read(const Step& step, ThreadPool& pool, float* out);

    // As Program::keep_drafts.
    void keep_drafts(const Step& step, std::span<const int> kept);

    StateArray state_array() const;

private:
    int* latest(int slot) const { return &latest_[static_cast<size_t>(slot) * past_]; }
    void choose_rows(const int* token);
    void read_row(int64_t row, WeightRows& stored, float* out) const;

    const op::EmbedNgrams* op_;
    int past_;                                   // tokens before its last that an n-gram has
    std::vector<int64_t> shard_ends_;            // in rows
    std::unique_ptr<int[]> latest_;              // [slots, past_]: ids, oldest first
    std::vector<std::vector<int>> with_drafts_;  // by slot: those before its last run's drafts, and the drafts
    std::vector<int> ids_;                       // of one run, after the slot's latest
    std::vector<int64_t> rows_;                  // [tokens, heads]
};

}  // namespace kerf
