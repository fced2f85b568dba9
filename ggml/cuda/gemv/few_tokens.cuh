// The core of the GEMV for up to `Eights` times eight tokens: a block multiplies a few row tiles of one or two matrices
// by them.
//
// Each matrix has warps of its own. The panels of its row tiles form one list, which is divided evenly among those
// warps, whatever the shape. Each warp streams its share through a private pipeline, which it fills before the previous
// kernel has finished. Warps leave partial sums, which `sum` adds in a fixed order: repeated runs agree bit for bit.
#pragma once

#include "ggml/cuda/gemv/panels.cuh"
#include "ggml/cuda/gemv/pipeline.cuh"
#include "ggml/cuda/gemv/roles.cuh"
#include "ggml/cuda/gemv/segments.cuh"

namespace kerf::cuda {

template <int Eights>
class FewTokensGemv {
public:
    __device__ __forceinline__ FewTokensGemv(const FewTokensLayout& block, const WarpRole& role, const RowRange& range)
        : block_(block),
          role_(role),
          range_(range),
          pipeline_(header().barriers[uniform(warp())],
                    shared_at<uint8_t>(kGemvHeaderBytes) + role.warp * block.stages * block.stage_bytes,
                    block.stage_bytes) {
        fetch_tables(block);
    }

    // Works out this warp's share of its matrix, within one split of K.
    __device__ __forceinline__ void divide(const Matrix& shape, int k_split) {
        format_ = shape.format;
        const int split_k_tiles = block_.segments * kSegmentKTiles, shift = format_.panel_k_tiles >> 1;  // of 1, 2 or 4
        const int k_tiles = max(0, min(split_k_tiles, shape.k_tiles - k_split * split_k_tiles));
        segments_ = (k_tiles + kSegmentKTiles - 1) >> 2;
        panels_ = (k_tiles + format_.panel_k_tiles - 1) >> shift;
        const int total = range_.tiles * panels_,
                  share = quotient(total + block_.warps_per_matrix - 1, block_.warps_per_matrix);
        const int first = role_.number * share;
        left_ = unloaded_ = max(0, min(share, total - first));
        if (role_.scouts) {
            left_ = min(left_, 1);
            unloaded_ = 0;
        }
        tile_ = quotient(first, max(panels_, 1));
        panel_ = first - tile_ * panels_;

        from_ = shape.panel(range_.first_tile + tile_, (k_split * split_k_tiles >> shift) + panel_) - shape.tiles;
        until_tile_end_ = panels_ - panel_;
        last_bytes_ = format_.header_bytes + (k_tiles - ((panels_ - 1) << shift)) * format_.k_tile_bytes;
        jump_ = shape.tile_bytes - (panels_ - 1) * format_.panel_bytes();
    }

    __device__ __forceinline__ void start_loading(const Matrix& matrix) {
        from_ += reinterpret_cast<uintptr_t>(matrix.tiles);
        fill_pipeline(block_.early);
        fetch_terms(matrix);
        spread_tables(block_);
    }

    // One of these two comes after await_inputs. `x` is the first token's input for this warp's matrix.
    __device__ __forceinline__ void prepare(const Input& input, const Matrix& matrix, const float* x, int k_split) {
        const InputPreparer preparer(input, matrix, k_split * block_.segments * kSegmentCols, segments_, block_.tokens);
        preparer.run(x, block_.own_inputs ? role_.number : role_.warp,
                     block_.own_inputs ? block_.warps_per_matrix : block_.warps, segments(),
                     [&] { fill_pipeline(block_.stages); });
    }
    __device__ __forceinline__ void copy_prepared(const Segment* prepared, int k_split) {
        const auto* from = reinterpret_cast<const uint4*>(prepared + k_split * block_.segments * block_.tokens);
        for (int i = threadIdx.x; i < segments_ * block_.tokens * kSegmentBytes / 16; i += block_.working_threads())
            copy_async(reinterpret_cast<uint4*>(segments()) + i, from + i);
        commit_copies();
        fill_pipeline(block_.stages);
        await_copies<0>();
    }

    // Begins and ends with a barrier. The scout comes here straight from `divide`.
    __device__ __forceinline__ void multiply(bool normed, const Upcoming& upcoming) {
        if (!role_.scouts) {
            fill_pipeline(block_.stages);
            if (block_.tables.end) pipeline_.await_tables();
            block_barrier(block_);
        }
        if (normed && !role_.scouts && role_.warp == block_.warps_per_matrix - 1) add_squares();
        with_dequantizer(format_, shared_tables(block_), [&]<class D>(const D& dequantizer) {
            multiply_share(ByTokens<D, Eights>{dequantizer, segments(), block_.tokens});
        });
        if (!role_.scouts) finish_products(block_, role_, upcoming);
    }

    // Row `row` of the range times a token, before the bias and any norm over the whole row.
    __device__ __forceinline__ float sum(int matrix_index, int row, int token) const {
        const TileTerms& entry = entries()[matrix_index * range_.tiles + (row >> 4)];
        const int first = role_.scouts ? 0 : entry.first, count = role_.scouts ? 1 : entry.last - first + 1;
        const int stride = block_.tokens * kTileRows;
        const float* partial = partials(first, token) + (row & 15);
        float total = 0;
#pragma unroll 1
        for (int i = 0; i < count; i += 4, partial += 4 * stride) {
#pragma unroll
            for (int j = 0; j < 4; ++j)
                if (i + j < count) total += partial[j * stride];
        }
        return total * entry.factors[row & 15];
    }

    __device__ __forceinline__ float bias(int matrix_index, int row) const {
        return entries()[matrix_index * range_.tiles + (row >> 4)].biases[row & 15];
    }

    // Of a token's x within this split of K, if the input has a norm.
    __device__ __forceinline__ float squares(int token) const { return header().squares[token]; }

private:
    struct Header {
        uint64_t barriers[kGemvMaxWarps][kGemvMaxStages];
        float squares[8 * Eights];
    };
    static_assert(sizeof(Header) <= kGemvHeaderBytes && kTileRows == 16 && kSegmentKTiles == 4);

    struct alignas(16) TileTerms {
        float factors[kTileRows], biases[kTileRows];
        int first, last;  // the indices of its partial sums
    };
    static_assert(sizeof(TileTerms) == kTileEntryBytes);

    static __device__ __forceinline__ Header& header() { return *shared_at<Header>(0); }
    __device__ __forceinline__ TileTerms* entries() const { return shared_at<TileTerms>(block_.entries_at); }
    __device__ __forceinline__ Segment* segments() const {
        return shared_at<Segment>(block_.segments_at) +
               (block_.own_inputs ? role_.matrix_index * block_.segments * block_.tokens : 0);
    }

    // Warps take row tiles in order, so the sum of their numbers is unique to each tile and warp that meet.
    __device__ __forceinline__ float* partials(int tile_plus_warp, int token) const {
        return shared_at<float>(block_.partials_at) + (tile_plus_warp * block_.tokens + token) * kTileRows;
    }

    // Factors and biases come from DRAM like the weights, and arrive in the background. Half a warp takes each.
    __device__ __forceinline__ void fetch_terms(const Matrix& matrix) const {
#pragma unroll 1
        for (int tile = role_.number; tile < range_.tiles; tile += block_.warps_per_matrix) {
            const int row = range_.first_row + tile * kTileRows + lane() % 16;
            const bool is_factor = lane() < 16, is_bias = !is_factor && matrix.bias && row < matrix.rows;
            const auto* factors = reinterpret_cast<const float*>(matrix.tile(range_.first_tile + tile));
            TileTerms& entry = entries()[role_.matrix_index * range_.tiles + tile];
            copy_float_async((is_factor ? entry.factors : entry.biases) + lane() % 16,
                             is_bias ? matrix.bias + row : factors + lane() % 16, is_factor || is_bias);
            if (lane() == 0) {
                entry.first = 0;
                entry.last = -1;
            }
        }
    }

    __device__ __forceinline__ void fill_pipeline(int stages) {
#pragma unroll 1
        for (; filled_ < stages && unloaded_ > 0; ++filled_) load(filled_);
    }

    __device__ __forceinline__ void load(int stage) {
        --unloaded_;
        const bool last = --until_tile_end_ == 0;
        pipeline_.load(stage, reinterpret_cast<const uint8_t*>(from_), last ? last_bytes_ : format_.panel_bytes(),
                       read_once());
        from_ += last ? jump_ : format_.panel_bytes();
        if (last) until_tile_end_ = panels_;
    }

    __device__ __forceinline__ void add_squares() const {
        constexpr int kLanes = 4 / Eights;  // for each token
        const int token = min(lane() / kLanes, block_.tokens - 1);
        float total = 0;
#pragma unroll 4
        for (int i = lane() % kLanes; i < segments_; i += kLanes)
            total += segments()[i * block_.tokens + token].squares;
        total = warp_sum<kLanes>(total);
        if (lane() % kLanes == 0) header().squares[lane() / kLanes] = total;
    }

    template <class Product>
    __device__ __forceinline__ void multiply_share(const Product& product) {
        int stage = 0, lap = role_.scouts ? kLapBeforeFirst : 0;
#pragma unroll 1
        for (; left_ > 0; ++tile_, panel_ = 0) {
            const int first = panel_, end = min(panels_, first + left_);
            float sums[4 * Eights] = {};
#pragma unroll 1
            for (; panel_ < end; ++panel_) {
                pipeline_.await(stage, lap);
                product.add(format_, pipeline_.stage(stage), panel_, sums);
                __syncwarp();
                if (unloaded_ > 0) load(stage);
                if (++stage == block_.stages) stage = 0, lap ^= 1;
            }
            if (role_.scouts) {
#pragma unroll
                for (int i = 1; i < 4 * Eights; ++i) sums[0] += sums[i];
                return keep(sums[0]);
            }
            flush(sums, first == 0, end == panels_);
            left_ -= end - first;
        }
    }

    __device__ __forceinline__ void flush(const float (&sums)[4 * Eights], bool began, bool ended) const {
        const int entry = role_.matrix_index * range_.tiles + tile_, at = entry + role_.warp;
#pragma unroll
        for (int i = 0; i < 4 * Eights; ++i) {
            const int token = i / 4 * 8 + lane() % 4 * 2 + i % 2;
            if (token < block_.tokens) partials(at, token)[lane() / 4 + i / 2 % 2 * 8] = sums[i];
        }
        if (began && lane() == 0) entries()[entry].first = at;
        if (ended && lane() == 0) entries()[entry].last = at;
    }

    const FewTokensLayout& block_;
    const WarpRole role_;
    const RowRange range_;
    PanelPipeline pipeline_;
    Format format_;
    int segments_, panels_;    // of one row tile
    int tile_, panel_, left_;  // the next panel to multiply, and how many are left
    uintptr_t from_;           // the next panel to load
    int unloaded_, until_tile_end_, last_bytes_, jump_, filled_ = 0;
};

}  // namespace kerf::cuda
