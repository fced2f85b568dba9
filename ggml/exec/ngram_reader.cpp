#include "ggml/exec/ngram_reader.h"

#include <algorithm>

#include "base/numeric.h"
#include "base/os/bus_error_handler.h"

namespace kerf {

NgramReader::NgramReader(const op::EmbedNgrams& op, int slots)
    : op_(&op),
      past_(static_cast<int>(op.table->multipliers.size()) - 1),
      latest_(std::make_unique<int[]>(static_cast<size_t>(slots) * past_)),
      with_drafts_(slots) {
    int64_t end = 0;
    for (const WeightPtr& shard : op.table->shards) shard_ends_.push_back(end += shard->rows());
}

std::vector<NgramReader> NgramReader::all_of(const Graph& graph, int slots) {
    std::vector<NgramReader> all;
    for (const Op& op : graph.ops)
        if (const auto* embed = std::get_if<op::EmbedNgrams>(&op)) all.emplace_back(*embed, slots);
    return all;
}

// The ids before `token` are those of its sequence.
void NgramReader::choose_rows(const int* token) {
    const NgramTable& table = *op_->table;
    const auto hashed = [&](int id, int back) { return static_cast<uint64_t>(id) * table.multipliers[back]; };
    const size_t heads = table.heads.size() / past_;
    uint64_t hash = hashed(*token, 0);
    bool ended = false;
    for (int back = 1; back <= past_; ++back) {
        ended = ended || token[-back] == table.boundary;
        hash ^= hashed(ended ? table.boundary : token[-back], back);
        for (const NgramTable::Head& head : std::span(table.heads).subspan((back - 1) * heads, heads)) {
            const int64_t remainder = static_cast<int64_t>(hash) % head.size;
            rows_.push_back(head.offset + remainder + (remainder < 0 ? head.size : 0));
        }
    }
}

void NgramReader::read_row(int64_t row, WeightRows& stored, float* out) const {
    const auto index = std::ranges::upper_bound(shard_ends_, row) - shard_ends_.begin();
    const Weight& shard = *op_->table->shards.at(index);
    shard.read(static_cast<int>(row - (shard_ends_[index] - shard.rows())), 1, stored);
    stored.dequantize(0, out);
}

void NgramReader::read(const Step& step, ThreadPool& pool, float* out) {
    const NgramTable& table = *op_->table;
    rows_.clear();
    int token = 0;
    for (const Run& run : step.runs) {
        if (run.start == 0) std::fill_n(latest(run.slot), past_, table.boundary);
        ids_.assign(latest(run.slot), latest(run.slot) + past_);
        for (const int end = token + run.length; token < end; ++token) {
            ids_.push_back(step.embedding(token) ? table.image_token : step.tokens[token]);
            choose_rows(&ids_.back());
        }
        std::copy(ids_.end() - past_, ids_.end(), latest(run.slot));
        with_drafts_[run.slot].assign(ids_.end() - past_ - run.drafts, ids_.end());
    }

    // Waking the threads takes longer than a decode step's rows do.
    constexpr size_t kRowsInATask = 128;
    const BusErrorHandler for_mapped_files;
    const size_t width = table.shards[0]->inputs();
    const auto read_rows = [&](int task, int /*thread*/) {
        WeightRows stored;
        for (size_t i = task * kRowsInATask; i < std::min((task + 1) * kRowsInATask, rows_.size()); ++i)
            read_row(rows_[i], stored, out + i * width);
    };
    pool.for_each(static_cast<int>(ceil_div(rows_.size(), kRowsInATask)), read_rows);
}

void NgramReader::keep_drafts(const Step& step, std::span<const int> kept) {
    for (size_t index = 0; index < kept.size(); ++index)
        if (const Run& run = step.runs[index]; run.drafts > 0)
            std::copy_n(&with_drafts_[run.slot][kept[index]], past_, latest(run.slot));
}

StateArray NgramReader::state_array() const {
    return {.owner = StateOf::slot,
            .first = reinterpret_cast<uint8_t*>(latest_.get()),
            .item_bytes = sizeof(int) * past_,
            .in_host_memory = true};
}

}  // namespace kerf
