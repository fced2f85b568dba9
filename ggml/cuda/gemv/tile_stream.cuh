// A warp's way through whole row tiles, which may be of any matrices. Its pipeline runs on from one tile to the next,
// so it never drains, and no warp has to wait for another. A tile's first stage also has its factors.
#pragma once

#include "ggml/cuda/gemv/panels.cuh"
#include "ggml/cuda/gemv/pipeline.cuh"
#include "ggml/cuda/gemv/roles.cuh"

namespace kerf::cuda {

// A row tile in global memory.
struct TileSource {
    const uint8_t* first = nullptr;
    int bytes = 0, panel_bytes = 0;
    bool read_again = false;  // by another warp

    __device__ __forceinline__ static TileSource of(const Matrix& matrix, int tile, bool read_again = false) {
        return {matrix.tile(tile), matrix.tile_bytes, matrix.format.panel_bytes(), read_again};
    }
};

// Shares `count` things among as few workers as take no more turns than all `workers` would, so that they end together.
__device__ __forceinline__ int even_workers(int count, int workers) {
    const int turns = max(quotient(count + workers - 1, workers), 1);
    return uniform(quotient(count + turns - 1, turns));
}

// By the whole block, whose next barrier completes the tables.
__device__ __forceinline__ PanelPipeline make_pipeline(const GemvLayout& block) {
    const int own = uniform(warp());
    const PanelPipeline pipeline(
        shared_at<uint64_t>(0) + own * kGemvMaxStages,
        shared_at<uint8_t>(kGemvHeaderBytes) + (own < block.warps ? own : 0) * block.stages * block.stage_bytes,
        block.stage_bytes);
    fetch_tables(block);
    spread_tables(block);
    if (block.tables.end) await_copies<0>();
    return pipeline;
}

// `next_tile()` gives the TileSource of each of the warp's tiles in turn, and then an empty one. A scout loads
// nothing, and may multiply one panel.
template <class NextTile>
class TileStream {
public:
    __device__ __forceinline__ TileStream(const GemvLayout& block, const PanelPipeline& pipeline, NextTile next_tile,
                                          bool scouts = false)
        : block_(block),
          pipeline_(pipeline),
          next_tile_(next_tile),
          lap_(scouts ? kLapBeforeFirst : 0),
          ended_(scouts) {}

    __device__ __forceinline__ void start() {
#pragma unroll 1
        for (int stage = 0; stage < block_.stages; ++stage) load(stage);
    }

    // Takes the next tile, and gives the factors of rows g and g + 8. For each panel it calls
    // multiply(the dequantizer, the panel's number, await), which calls await() once for the panel in shared memory.
    template <class Multiply>
    __device__ __forceinline__ float2 multiply_tile(const Format& format, int k_tiles, Multiply multiply) {
        float2 factors;
        with_dequantizer(format, shared_tables(block_), [&]<class D>(const D& dequantizer) KERF_INLINE_LAMBDA {
            int index = 0;
#pragma unroll 1
            do {
                multiply(dequantizer, index, [&] {
                    pipeline_.await(stage_, lap_);
                    const uint8_t* stage = pipeline_.stage(stage_);
                    if (index == 0)
                        factors = {load_at<float>(stage, lane() / 4), load_at<float>(stage, lane() / 4 + 8)};
                    return stage + (index == 0 ? kFactorBytes : 0);
                });
                __syncwarp();
                load(stage_);
                if (++stage_ == block_.stages) stage_ = 0, lap_ ^= 1;
            } while (++index * D::kPanelKTiles < k_tiles);
        });
        return factors;
    }

private:
    __device__ __forceinline__ void load(int stage) {
        int bytes = panel_bytes_;
        if (left_ <= 0) {
            if (ended_) return;
            const TileSource tile = next_tile_();
            left_ = uniform(tile.bytes);
            if ((ended_ = left_ == 0)) return;
            from_ = uniform(reinterpret_cast<uintptr_t>(tile.first));
            panel_bytes_ = uniform(tile.panel_bytes);
            policy_ = uniform(tile.read_again) ? read_often() : read_once();
            bytes = kFactorBytes + panel_bytes_;
        }
        pipeline_.load(stage, reinterpret_cast<const uint8_t*>(from_), min(bytes, left_), policy_);
        from_ += bytes;
        left_ -= bytes;
    }

    const GemvLayout& block_;
    PanelPipeline pipeline_;
    NextTile next_tile_;
    int stage_ = 0, lap_;  // where multiplying stands

    // Where loading stands.
    uintptr_t from_ = 0;
    int left_ = 0, panel_bytes_ = 0;
    uint64_t policy_ = 0;
    bool ended_;
};

}  // namespace kerf::cuda
