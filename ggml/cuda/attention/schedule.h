// Which thread block attends for which queries over which keys. The host works that out once a step for all layers of
// one geometry, so one launch serves any mixture of runs, and a captured launch any lengths. It needs no CUDA.
//
// A query tile is up to tile_rows() (token, query head) pairs of one run and one KV head. Tiles that fill whole waves
// of blocks take all of their keys. The keys of the rest are cut into pieces, until those fill the card too.
#pragma once

#include "ggml/cuda/step_shape.h"
#include "ggml/exec/device.h"
#include "ggml/graph/graph.h"

namespace kerf::cuda {

constexpr int kMaxHeadDim = 512, kAttentionWarps = 8;

// Heads are padded to 64, 128, 256 or 512 elements. Throws if this one is wider.
int padded_head_dim(int head_dim);

// A warp has registers for the sums of 256 elements. Neighbouring warps share a wider head, each taking a part of it.
constexpr int parts_of(int dim) { return dim > 256 ? 2 : 1; }

constexpr int tile_rows(int dim) { return 16 * kAttentionWarps / parts_of(dim); }
constexpr int tile_keys(int dim) { return dim > 128 ? 8192 / dim : 64; }
constexpr int attention_blocks_per_multiprocessor(int dim) { return dim > 64 ? 1 : 2; }

struct AttentionWork {
    int first_token, kv_head;  // the first is the run's
    int first_row, rows;       // counted from the run's first token
    int first_key, end_key;    // positions
    int piece, pieces;         // of this query tile, which lie side by side in the schedule
};

// Followed by `count` of AttentionWork.
struct alignas(16) AttentionSchedule {
    int count;
    int first_piece, pieces;  // the stretch of the list in which tiles are cut

    KERF_HOST_DEVICE const AttentionWork& work(int index) const {
        return reinterpret_cast<const AttentionWork*>(this + 1)[index];
    }
};

struct AttentionGeometry {
    int kv_heads = 0, group = 0, padded_dim = 0;
    int window = 0;
    bool unmasked = false;  // every token sees all of its run, and nothing before it
    int wave = 0;           // the blocks that the card runs at once

    static AttentionGeometry of(const op::Attention& op, const Device& device);
    static AttentionGeometry of(const op::FullAttention& op, const Graph& graph, const Device& device);

    // Each once.
    static std::vector<AttentionGeometry> all_of(const Graph& graph, const Device& device);

    bool operator==(const AttentionGeometry&) const = default;

    // If every run has one token, the decode kernel needs no schedule.
    bool is_scheduled(const StepShape& shape) const { return unmasked || shape.longest_run > 1; }

    // Bounds for all steps of a shape, which never shrink as it grows.
    int most_tiles(const StepShape& shape) const;
    int most_pieces(const StepShape& shape) const;
    int most_work(const StepShape& shape) const { return most_tiles(shape) + most_pieces(shape); }
    uint64_t schedule_bytes(const StepShape& shape) const {
        return sizeof(AttentionSchedule) + most_work(shape) * sizeof(AttentionWork);
    }
};

void write_schedule(const AttentionGeometry& geometry, const StepShape& shape, std::span<const Run> runs,
                    AttentionSchedule* schedule);

}  // namespace kerf::cuda
