// The core of the GEMV for one token: a block multiplies a few row tiles of a few matrices by it.
//
// Each matrix has warps of its own, which take the panels of its row tiles round-robin, whatever the shape. Each warp
// streams its panels through a private pipeline, which it fills before the previous kernel has finished. Warps leave
// partial sums, which `result` adds in a fixed order: repeated runs agree bit for bit.
//
// A small layer gives a warp one or two panels, so every instruction outside the loop counts as much as one inside, and
// whatever can be done before the input is ready is done then.
#pragma once

#include "ggml/cuda/gemv/panels.cuh"
#include "ggml/cuda/gemv/pipeline.cuh"
#include "ggml/cuda/gemv/roles.cuh"
#include "ggml/cuda/gemv/segments.cuh"

namespace kerf::cuda {

class OneTokenGemv {
public:
    // What a row needs besides its sum. The last two are the kernel's to fetch.
    struct alignas(16) Terms {
        float factor, bias, residual, weight;
    };

    // `read_again` says that other blocks may want the same weights.
    __device__ __forceinline__ OneTokenGemv(const OneTokenLayout& block, const WarpRole& role, const RowRange& range,
                                            bool read_again)
        : block_(block),
          role_(role),
          range_(range),
          policy_(read_again ? read_often() : read_once()),
          pipeline_(header().barriers[uniform(warp())],
                    shared_at<uint8_t>(kGemvHeaderBytes) + role.warp * block.stages * block.stage_bytes,
                    block.stage_bytes) {
        fetch_tables(block);
    }

    // Works out this warp's share of its matrix. It takes the matrix's shape alone, so experts that are alike can do
    // this before they are chosen.
    __device__ __forceinline__ void divide(const Matrix& shape) {
        format_ = shape.format;
        tile_bytes_ = shape.tile_bytes;
        tiles_ = shape.k_tiles ? range_.tiles : 0;
        segments_ = (shape.k_tiles + kSegmentKTiles - 1) >> 2;
        panels_ = max((shape.k_tiles + format_.panel_k_tiles - 1) >> (format_.panel_k_tiles >> 1), 1);  // by 1, 2 or 4
        loading_ = {0, role_.number};
        loading_.wrap(panels_);
        multiplying_ = loading_;
        if (role_.scouts) {
            panels_ = 1;
            loading_.tile = tiles_;
        }
    }

    __device__ __forceinline__ void start_loading(const Matrix& matrix) {
        from_ = matrix.tile(range_.first_tile);
        fill_pipeline(block_.early);
        spread_tables(block_);
    }

    // Calls `use(row)` for this thread's share of its matrix's rows. Rows are handed out from the last warp down:
    // those warps prepare the least input, so they are free first.
    template <class Use>
    __device__ __forceinline__ void for_own_rows(Use use) const {
#pragma unroll 1
        for (int row = 32 * (block_.warps_per_matrix - 1 - role_.number) + lane(); row < range_.rows;
             row += 32 * block_.warps_per_matrix)
            use(row);
    }

    // Zeroes a row's partial sums. Call it for each row.
    __device__ __forceinline__ void clear(int row) const {
#pragma unroll
        for (int i = 0; i < kMostWarpsPerMatrix / 4; ++i)
            if (i < block_.quads) partials(role_.matrix_index)[i * block_.row_stride + row] = {};
        if (row == 0 && role_.matrix_index == 0) header().zeros[0] = header().zeros[1] = {};
    }

    // For each row, after start_loading. The factor and the bias come from DRAM like the weights, in the background.
    __device__ __forceinline__ void fetch_terms(const Matrix& matrix, int row) const {
        const float* factor = reinterpret_cast<const float*>(from_ + (row >> 4) * tile_bytes_) + (row & 15);
        Terms& own = terms(role_.matrix_index, row);
        copy_float_async(&own.factor, factor, true);
        copy_float_async(&own.bias, matrix.bias ? matrix.bias + range_.first_row + row : factor, matrix.bias);
    }

    // Waits for the previous kernel. `x` is the input of this warp's matrix.
    __device__ __forceinline__ void prepare(const Input& input, const Matrix& matrix, const float* x) {
        const InputPreparer preparer(input, matrix, 0, segments_, 1);
        preparer.run(x, block_.own_inputs ? role_.number : role_.warp,
                     block_.own_inputs ? block_.warps_per_matrix : block_.warps, segments(),
                     [&] { fill_pipeline(block_.stages); });
        fill_pipeline(block_.stages);
        if (block_.tables.end) pipeline_.await_tables();
    }

    // Begins and ends with a barrier. The scout comes here straight from `divide`.
    __device__ __forceinline__ void multiply(const Input& input, const Upcoming& upcoming = {}) {
        if (!role_.scouts) block_barrier(block_);
        if (input.norm.gain && (role_.scouts || role_.warp == block_.warps_per_matrix - 1)) find_norm(input);
        with_dequantizer(format_, shared_tables(block_), [&]<class D>(const D& dequantizer) {
            if constexpr (D::kCodes == Codes::int4 || D::kCodes == Codes::e2m1 || D::kCodes == Codes::iq3_s) {
                if (format_.group_shift >= ByGroups<D>::kGroupShift)
                    return multiply_share(ByGroups<D>{dequantizer, segments(), header().zeros});
            }
            multiply_share(ByTokens<D>{dequantizer, segments(), 1});
        });
        if (!role_.scouts) finish_products(block_, role_, upcoming);
    }

    // This thread's number in the epilogue, where the scout repeats the first warp.
    __device__ __forceinline__ int thread() const { return 32 * role_.warp + lane(); }

    // What to multiply results by.
    __device__ __forceinline__ float norm(const Input& input) const { return input.norm.gain ? header().norm : 1; }

    __device__ __forceinline__ Terms& terms(int matrix_index, int row) const {
        return shared_at<Terms>(block_.terms_at)[matrix_index * block_.row_stride + row];
    }

    // Row `row` of the range times the input, times `norm`, plus the bias.
    __device__ __forceinline__ float result(int matrix_index, int row, float norm) const {
        const float4* quads = partials(matrix_index) + row;
        float total = 0;
#pragma unroll
        for (int i = 0; i < kMostWarpsPerMatrix / 4; ++i) {
            const float4 quad = i < block_.quads ? quads[i * block_.row_stride] : float4{};
            total += (quad.x + quad.y) + (quad.z + quad.w);
        }
        const Terms& own = terms(matrix_index, row);
        return total * own.factor * norm + own.bias;
    }

private:
    struct Header {
        uint64_t barriers[kGemvMaxWarps][kGemvMaxStages];
        uint4 zeros[2];
        float norm;
    };
    static_assert(sizeof(Header) <= kGemvHeaderBytes && sizeof(Terms) == kRowTermBytes);
    static_assert(kTileRows == 16 && kSegmentKTiles == 4);

    struct Cursor {
        int tile, panel;

        __device__ __forceinline__ void wrap(int panels) {
#pragma unroll 1
            for (; panel >= panels; panel -= panels) ++tile;
        }
    };

    static __device__ __forceinline__ Header& header() { return *shared_at<Header>(0); }
    __device__ __forceinline__ Segment* segments() const {
        return shared_at<Segment>(block_.segments_at) + (block_.own_inputs ? role_.matrix_index * block_.segments : 0);
    }

    // [quad][row]: four warps' sums of a row.
    __device__ __forceinline__ float4* partials(int matrix_index) const {
        return shared_at<float4>(block_.partials_at) + matrix_index * block_.quads * block_.row_stride;
    }

    __device__ __forceinline__ void fill_pipeline(int stages) {
#pragma unroll 1
        for (; filled_ < stages && loading_.tile < tiles_; ++filled_) load(filled_);
    }

    __device__ __forceinline__ void load(int stage) {
        const int at = kFactorBytes + loading_.panel * format_.panel_bytes();
        pipeline_.load(stage, from_ + static_cast<unsigned>(loading_.tile * tile_bytes_ + at),
                       min(format_.panel_bytes(), tile_bytes_ - at), policy_);
        loading_.panel += block_.warps_per_matrix;
        loading_.wrap(panels_);
    }

    __device__ __forceinline__ void find_norm(const Input& input) const {
        float total = 0;
#pragma unroll 1
        for (int i = lane(); i < segments_; i += 32) total += segments()[i].squares;
        total = warp_sum(total);
        const float norm = norm_scale(input, total);
        keep(norm);
        if (lane() == 0 && !role_.scouts) header().norm = norm;
    }

    template <class Product>
    __device__ __forceinline__ void multiply_share(const Product& product) {
        auto* const own = reinterpret_cast<float*>(partials(role_.matrix_index) + lane() / 4);
        int stage = 0, lap = role_.scouts ? kLapBeforeFirst : 0;
#pragma unroll 1
        for (auto& [tile, panel] = multiplying_; tile < tiles_; multiplying_.wrap(panels_)) {
            // Warps enter a row tile at different panels, so that panel's number picks a partial sum of the warp's own.
            float* const out = own + 4 * ((panel >> 2) * block_.row_stride + tile * kTileRows) + (panel & 3);
            float sums[4] = {};
#pragma unroll 1
            do {
                pipeline_.await(stage, lap);
                product.add(format_, pipeline_.stage(stage), panel, sums);
                __syncwarp();
                if (loading_.tile < tiles_) load(stage);
                if (++stage == block_.stages) stage = 0, lap ^= 1;
            } while ((panel += block_.warps_per_matrix) < panels_);
            product.settle(sums);
            if (role_.scouts) return keep(sums[0] + sums[2]);
            constexpr int kLowerRow = 4 * 8;  // from the sum of row g to that of row g + 8
            if (lane() % 4 == 0) {
                out[0] = sums[0];
                out[kLowerRow] = sums[2];
            }
        }
    }

    const OneTokenLayout& block_;
    const WarpRole role_;
    const RowRange range_;
    const uint64_t policy_;
    PanelPipeline pipeline_;
    Format format_;
    int tile_bytes_, tiles_, segments_, panels_;  // the last two of one tile
    const uint8_t* from_;
    Cursor loading_, multiplying_;
    int filled_ = 0;
};

}  // namespace kerf::cuda
