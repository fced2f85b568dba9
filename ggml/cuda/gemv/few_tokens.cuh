// The core of the matrix-vector kernel for several tokens: a block multiplies a few tiles of one or two matrices by
// them.
//
// Each matrix is a job, with a team of warps. The panels of its tiles (its strips) form one list, which is divided
// evenly among the team, whatever the shape. Each warp streams its share through a private ring, which it fills before
// the previous kernel has finished. Warps leave partial sums, which `sum` adds in a fixed order: repeated runs agree
// bit for bit.
#pragma once

#include "ggml/cuda/gemv/panels.cuh"
#include "ggml/cuda/gemv/ring.cuh"
#include "ggml/cuda/gemv/segments.cuh"
#include "ggml/cuda/gemv/teams.cuh"

namespace kerf::cuda {

class Strips {
public:
    __device__ __forceinline__ Strips(const MatvecBlock& block, const Member& member, const Patch& patch)
        : block_(block),
          member_(member),
          patch_(patch),
          ring_(header().barriers[member.warp],
                shared_at<uint8_t>(kMatvecHeaderBytes) + member.warp * block.stages * block.stage_bytes,
                block.stage_bytes, false) {}

    // Works out this warp's share of its job, within window number `window` of the columns.
    __device__ __forceinline__ void divide(const Matrix& shape, int window) {
        format_ = shape.format;
        const int window_steps = block_.segments * kSegmentSteps, shift = format_.panel_steps >> 1;  // of 1, 2 or 4
        const int steps = max(0, min(window_steps, shape.steps - window * window_steps));
        segments_ = (steps + kSegmentSteps - 1) >> 2;
        panels_ = (steps + format_.panel_steps - 1) >> shift;
        const int total = patch_.tiles * panels_, share = quotient(total + block_.team - 1, block_.team);
        const int first = member_.rank * share;
        left_ = unloaded_ = max(0, min(share, total - first));
        tile_ = quotient(first, max(panels_, 1));
        panel_ = first - tile_ * panels_;

        from_ = shape.panel(patch_.first_tile + tile_, (window * window_steps >> shift) + panel_) - shape.tiles;
        until_tile_end_ = panels_ - panel_;
        last_bytes_ = format_.header_bytes + (steps - ((panels_ - 1) << shift)) * format_.step_bytes;
        jump_ = shape.tile_bytes - (panels_ - 1) * format_.panel_bytes();
    }

    __device__ __forceinline__ void start_loading(const Matrix& matrix) {
        from_ += reinterpret_cast<uintptr_t>(matrix.tiles);
        fill_ring(block_.early);
        fetch_terms(matrix);
    }

    // One of these two comes after await_inputs. `x` is the first token's input for this warp's job.
    __device__ __forceinline__ void stage(const Input& input, const Matrix& matrix, const float* x, int window) {
        const Stager stager(input, matrix, window * block_.segments * kSegmentCols, segments_, block_.tokens,
                            input.width);
        stager.run(x, block_.own_inputs ? member_.rank : member_.warp, block_.own_inputs ? block_.team : block_.warps,
                   segments(), [&] { fill_ring(block_.stages); });
    }
    __device__ __forceinline__ void copy_staged(const Segment* staged, int window) {
        const auto* from = reinterpret_cast<const uint4*>(staged + window * block_.segments * block_.tokens);
        for (int i = threadIdx.x; i < segments_ * block_.tokens * kSegmentBytes / 16; i += blockDim.x)
            copy_async(reinterpret_cast<uint4*>(segments()) + i, from + i);
        commit_copies();
        fill_ring(block_.stages);
        await_copies<0>();
    }

    // Begins and ends with a barrier.
    __device__ __forceinline__ void multiply(bool normed) {
        fill_ring(block_.stages);
        __syncthreads();
        if (normed && member_.warp == block_.team - 1) add_squares();
        with_decoder(format_.codes, [&]<class D>(D) { multiply_share(ByTokens<D>{segments(), block_.tokens}); });
        commit_copies();
        await_copies<0>();
        __syncthreads();
    }

    // Row `row` of the patch times a token, before the bias and any norm over the whole row.
    __device__ __forceinline__ float sum(int job, int row, int token) const {
        const Strip& strip = strips()[job * patch_.tiles + (row >> 4)];
        const int count = strip.last - strip.first + 1, stride = block_.tokens * kTileRows;
        const float* partial = partials(strip.first, token) + (row & 15);
        float total = 0;
#pragma unroll 1
        for (int i = 0; i < count; i += 4, partial += 4 * stride) {
#pragma unroll
            for (int j = 0; j < 4; ++j)
                if (i + j < count) total += partial[j * stride];
        }
        return total * strip.factors[row & 15];
    }

    __device__ __forceinline__ float bias(int job, int row) const {
        return strips()[job * patch_.tiles + (row >> 4)].biases[row & 15];
    }

    // Of a token's x within the window, if the input has a norm.
    __device__ __forceinline__ float squares(int token) const { return header().squares[token]; }

private:
    struct Header {
        uint64_t barriers[kMatvecMaxWarps][kMatvecMaxStages];
        float squares[kDecodeTokens];
    };
    static_assert(sizeof(Header) <= kMatvecHeaderBytes && kTileRows == 16 && kSegmentSteps == 4);

    struct alignas(16) Strip {
        float factors[kTileRows], biases[kTileRows];
        int first, last;  // of its partial sums
    };
    static_assert(sizeof(Strip) == kStripEntryBytes);

    static __device__ __forceinline__ Header& header() { return *shared_at<Header>(0); }
    __device__ __forceinline__ Strip* strips() const { return shared_at<Strip>(block_.strips_at); }
    __device__ __forceinline__ Segment* segments() const {
        return shared_at<Segment>(block_.segments_at) +
               (block_.own_inputs ? member_.job * block_.segments * block_.tokens : 0);
    }

    // Warps take strips in order, so strip + warp is unique to each pair that meets.
    __device__ __forceinline__ float* partials(int strip_plus_warp, int token) const {
        return shared_at<float>(block_.partials_at) + (strip_plus_warp * block_.tokens + token) * kTileRows;
    }

    // Factors and biases come from DRAM like the weights, and arrive in the background. Half a warp takes each.
    __device__ __forceinline__ void fetch_terms(const Matrix& matrix) const {
#pragma unroll 1
        for (int tile = member_.rank; tile < patch_.tiles; tile += block_.team) {
            const int row = patch_.first_row + tile * kTileRows + lane() % 16;
            const bool is_factor = lane() < 16, is_bias = !is_factor && matrix.bias && row < matrix.rows;
            const auto* factors = reinterpret_cast<const float*>(matrix.tile(patch_.first_tile + tile));
            Strip& strip = strips()[member_.job * patch_.tiles + tile];
            copy_float_async((is_factor ? strip.factors : strip.biases) + lane() % 16,
                             is_bias ? matrix.bias + row : factors + lane() % 16, is_factor || is_bias);
            if (lane() == 0) strip.first = 0, strip.last = -1;
        }
    }

    __device__ __forceinline__ void fill_ring(int stages) {
#pragma unroll 1
        for (; filled_ < stages && unloaded_ > 0; ++filled_) load(filled_);
    }

    __device__ __forceinline__ void load(int stage) {
        --unloaded_;
        const bool last = --until_tile_end_ == 0;
        ring_.load(stage, reinterpret_cast<const uint8_t*>(from_), last ? last_bytes_ : format_.panel_bytes());
        from_ += last ? jump_ : format_.panel_bytes();
        if (last) until_tile_end_ = panels_;
    }

    // Four lanes for each token.
    __device__ __forceinline__ void add_squares() const {
        const int token = min(lane() / 4, block_.tokens - 1);
        float total = 0;
#pragma unroll 4
        for (int i = lane() % 4; i < segments_; i += 4) total += segments()[i * block_.tokens + token].squares;
        total = warp_sum<4>(total);
        if (lane() % 4 == 0) header().squares[lane() / 4] = total;
    }

    template <class Product>
    __device__ __forceinline__ void multiply_share(const Product& product) {
        int stage = 0, lap = 0;
#pragma unroll 1
        for (; left_ > 0; ++tile_, panel_ = 0) {
            const int first = panel_, end = min(panels_, first + left_);
            float sums[4] = {};
#pragma unroll 1
            for (; panel_ < end; ++panel_) {
                ring_.await(stage, lap);
                product.add(format_, ring_.stage(stage), panel_, sums);
                __syncwarp();
                if (unloaded_ > 0) load(stage);
                if (++stage == block_.stages) stage = 0, lap ^= 1;
            }
            flush(sums, first == 0, end == panels_);
            left_ -= end - first;
        }
    }

    __device__ __forceinline__ void flush(const float (&sums)[4], bool began, bool ended) const {
        const int strip = member_.job * patch_.tiles + tile_, at = strip + member_.warp;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = lane() % 4 * 2 + i % 2;
            if (token < block_.tokens) partials(at, token)[lane() / 4 + i / 2 * 8] = sums[i];
        }
        if (began && lane() == 0) strips()[strip].first = at;
        if (ended && lane() == 0) strips()[strip].last = at;
    }

    const MatvecBlock& block_;
    const Member member_;
    const Patch patch_;
    Ring ring_;
    Format format_;
    int segments_, panels_;    // of one strip
    int tile_, panel_, left_;  // where multiplying stands
    uintptr_t from_;           // and loading
    int unloaded_, until_tile_end_, last_bytes_, jump_, filled_ = 0;
};

}  // namespace kerf::cuda
