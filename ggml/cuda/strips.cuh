// The core of every matrix-vector kernel: one block multiplies a few tiles of a few matrices by up to eight tokens.
//
// Decoding is bound by memory, so the aim is to have loads in flight at all times. The block's panels form one list,
// which is divided evenly among its warps, whatever the shape. Each warp streams its share through a private ring in
// shared memory, and fills that ring before the previous kernel has finished. Warps leave partial sums, which `result`
// adds in a fixed order: repeated runs agree bit for bit.
#pragma once

#include "ggml/cuda/decode.h"
#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {

// One matrix of a block. A strip is one of its tiles.
struct Job {
    Matrix matrix;   // `tiles` points at the block's first
    const float* x;  // the first token's input
    int panels;      // per tile
    int first_panel;
    int first_segment, segments;  // its staged input; no segments of its own if it shares the previous job's
};

static_assert(kMatvecMaxJobs * sizeof(Job) <= kMatvecFixedBytes);

class Strips {
public:
    // Lane j of the first warp brings job j; `x` null means "as the job before". All jobs cover the same tiles.
    template <class Describe>
    __device__ __forceinline__ Strips(const MatvecBlock& block, int job_count, int first_tile, int tiles,
                                      Describe describe)
        : block_(block), job_count_(job_count), tiles_(tiles) {
        if (threadIdx.x < 32) list_jobs(first_tile, describe);
        __syncthreads();
        const Job& last = jobs()[job_count - 1];
        const int total = last.first_panel + tiles * last.panels;
        share_ = (total + block.warps - 1) / block.warps;
        const int first = warp() * share_;
        count_ = max(0, min(share_, total - first));
        int job = 0;
        while (job + 1 < job_count && jobs()[job + 1].first_panel <= first) ++job;
        const int within = first - jobs()[job].first_panel, panels = jobs()[job].panels;
        loading_ = multiplying_ = {job, within / panels, within % panels};
#pragma unroll
        for (int stage = 0; stage < kMatvecStages; ++stage) load_panel(stage);
    }

    __device__ __forceinline__ const Matrix& matrix(int job) const { return jobs()[job].matrix; }

    // Reads the input, so it comes after await_inputs. Ends with a barrier.
    __device__ __forceinline__ void multiply(const Input& input) {
        stage_input(input);
        __syncthreads();
        float sums[4] = {};
        for (int i = 0; i < count_; ++i) {
            await_copies<kMatvecStages - 1>();
            __syncwarp();
            const Job& job = jobs()[multiplying_.job];
            multiply_panel(job, stage(i), sums);
            __syncwarp();
            load_panel(i + kMatvecStages);
            if (multiplying_.panel + 1 == job.panels || i + 1 == count_) flush(sums);
            advance(multiplying_, job);
        }
        __syncthreads();
    }

    // Row `row` of the block's tiles times a token, before the row factor and the norm.
    __device__ __forceinline__ float result(int job, int row, int token) const {
        const int tile = row / kTileRows, panels = jobs()[job].panels, first = jobs()[job].first_panel + tile * panels;
        float sum = 0;
        for (int w = first / share_; w * share_ < first + panels; ++w)
            sum += partial(job * tiles_ + tile + w, token)[row % kTileRows];
        return sum;
    }

    // A norm over the whole row is one number per token, so it is applied to the results, and staging takes one pass.
    __device__ __forceinline__ float norm_scale(const Input& input, int token) const {
        if (!input.norm.gain || input.norm.size != input.width) return 1;
        float squares = 0;
        for (int i = 0; i < jobs()[0].segments; ++i) squares += segment(i, token).squares;
        return rsqrtf(squares / input.width + input.norm.eps);
    }

private:
    struct Cursor {
        int job, tile, panel;
    };

    // 256 columns of one token, in f16 with a scale of their own. Its size puts neighbouring tokens in different banks.
    struct alignas(16) Segment {
        uint4 values[32];
        float scale, squares;
    };
    static_assert(sizeof(Segment) == kSegmentBytes);

    static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }
    static __device__ __forceinline__ int warp() { return threadIdx.x / 32; }

    static __device__ __forceinline__ uint8_t* memory() {
        extern __shared__ uint4 shared[];
        return reinterpret_cast<uint8_t*>(shared);
    }
    static __device__ __forceinline__ Job* jobs() { return reinterpret_cast<Job*>(memory()); }
    __device__ __forceinline__ uint8_t* stage(int index) const {
        return memory() + kMatvecFixedBytes + (warp() * kMatvecStages + index % kMatvecStages) * block_.stage_bytes;
    }
    __device__ __forceinline__ Segment& segment(int index, int token) const {
        return reinterpret_cast<Segment*>(memory() + kMatvecFixedBytes +
                                          block_.ring_bytes())[index * block_.tokens + token];
    }
    // Warps take strips in order, so strip + warp is unique to each pair that meets.
    __device__ __forceinline__ float* partial(int strip_plus_warp, int token) const {
        return reinterpret_cast<float*>(&segment(block_.segments, 0)) +
               (strip_plus_warp * block_.tokens + token) * kTileRows;
    }

    template <class Describe>
    __device__ __forceinline__ void list_jobs(int first_tile, Describe describe) {
        Job job{};
        int segments = 0;
        if (lane() < job_count_) {
            describe(lane(), job.matrix, job.x);
            job.matrix.tiles = job.matrix.tile(first_tile);
            job.panels =
                (job.matrix.steps + job.matrix.format.panel_steps - 1) >> (__ffs(job.matrix.format.panel_steps) - 1);
            segments = (job.matrix.cols() + kSegmentCols - 1) / kSegmentCols;
            job.segments = job.x ? segments : 0;
        }
        for (int before = 0; before + 1 < job_count_; ++before) {
            const int panels = __shfl_sync(kWholeWarp, job.panels, before),
                      staged = __shfl_sync(kWholeWarp, job.segments, before);
            if (before < lane()) job.first_panel += tiles_ * panels, job.first_segment += staged;
        }
        if (!job.x) job.first_segment -= segments;
        if (lane() < job_count_) jobs()[lane()] = job;
    }

    __device__ __forceinline__ void advance(Cursor& cursor, const Job& job) const {
        if (++cursor.panel < job.panels) return;
        cursor.panel = 0;
        if (++cursor.tile < tiles_) return;
        cursor.tile = 0;
        ++cursor.job;
    }

    // Starts copying the warp's panel number `index`, if it has that many.
    __device__ __forceinline__ void load_panel(int index) {
        if (index < count_) {
            const Job& job = jobs()[loading_.job];
            const Format format = job.matrix.format;
            const int steps = min(format.panel_steps, job.matrix.steps - loading_.panel * format.panel_steps);
            const int bytes = format.header_bytes + steps * format.step_bytes - 16 * lane();
            const uint8_t* from = job.matrix.panel(loading_.tile, loading_.panel) + 16 * lane();
            uint8_t* to = stage(index) + 16 * lane();
#pragma unroll
            for (int at = 0; at < 2560; at += 512)
                if (at < bytes) copy_async(to + at, from + at);
#pragma unroll 1
            for (int at = 2560; at < bytes; at += 512) copy_async(to + at, from + at);
            advance(loading_, job);
        }
        commit_copies();
    }

    __device__ __forceinline__ void multiply_panel(const Job& job, const uint8_t* panel, float (&sums)[4]) const {
        const Format format = job.matrix.format;
        const int first_step = multiplying_.panel * format.panel_steps, steps = job.matrix.steps - first_step;
        const int index = job.first_segment + first_step / 4, last_token = block_.tokens - 1, t = lane() % 4;
        // Columns of the product beyond the last token repeat it, and are never read.
        const uint4* x = segment(index, min(lane() / 4, last_token)).values + first_step % 4 * 8 + 2 * t;
        float low[4] = {}, high[4] = {};  // two chains, so that one multiplies while the other waits
        with_decoder(format.codes, [&](auto decoder) {
            using D = decltype(decoder);
            Affine affine[D::kPanelSteps] = {};
            D::scales(format, panel, 0, lane(), affine);
#pragma unroll
            for (int step = 0; step < D::kPanelSteps; ++step) {
                if (step > 0 && step >= steps) break;
                Fragment w;
                D::step(panel + format.header_bytes + step * D::kStepBytes, lane(), affine[step], w);
                const uint4 a = x[8 * step], b = x[8 * step + 1];
                mma(low, w.pair[0][0], w.pair[1][0], w.pair[0][1], w.pair[1][1], a.x, a.y);
                mma(high, w.pair[0][2], w.pair[1][2], w.pair[0][3], w.pair[1][3], a.z, a.w);
                mma(low, w.pair[0][4], w.pair[1][4], w.pair[0][5], w.pair[1][5], b.x, b.y);
                mma(high, w.pair[0][6], w.pair[1][6], w.pair[0][7], w.pair[1][7], b.z, b.w);
            }
        });
        const float scales[2] = {segment(index, min(2 * t, last_token)).scale,
                                 segment(index, min(2 * t + 1, last_token)).scale};
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += (low[i] + high[i]) * scales[i % 2];
    }

    __device__ __forceinline__ void flush(float (&sums)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = lane() % 4 * 2 + i % 2;
            if (token < block_.tokens)
                partial(multiplying_.job * tiles_ + multiplying_.tile + warp(), token)[lane() / 4 + i / 2 * 8] =
                    sums[i];
            sums[i] = 0;
        }
    }

    // Columns [col, col + 8) of a row of `count` floats; zeros beyond it, and for filler.
    static __device__ __forceinline__ void load_eight(const float* row, const int* order, int col, int count,
                                                      float (&out)[8]) {
        if (!order && col + 8 <= count && reinterpret_cast<uintptr_t>(row) % 16 == 0) {
            const float4 a = __ldcg(reinterpret_cast<const float4*>(row + col)),
                         b = __ldcg(reinterpret_cast<const float4*>(row + col + 4));
            out[0] = a.x, out[1] = a.y, out[2] = a.z, out[3] = a.w, out[4] = b.x, out[5] = b.y, out[6] = b.z,
            out[7] = b.w;
            return;
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int from = col + i >= count ? -1 : order ? order[col + i] : col + i;
            out[i] = from < 0 ? 0 : __ldcg(row + from);
        }
    }

    // A norm over heads needs a power of two from 8 to 256 columns, and no order.
    __device__ __forceinline__ void stage_input(const Input& input) const {
        const Job& last = jobs()[job_count_ - 1];
        const int segments = last.first_segment + (last.matrix.cols() + kSegmentCols - 1) / kSegmentCols;
        const bool per_head = input.norm.gain && input.norm.size != input.width;
        const Job* job = jobs();
        for (int item = warp(); item < segments * block_.tokens; item += block_.warps) {
            const int index = block_.tokens == 1 ? item : item / block_.tokens, token = item - index * block_.tokens;
            while (index >= job->first_segment + job->segments) ++job;
            const int* order = job->matrix.order;
            const int col = (index - job->first_segment) * kSegmentCols + 8 * lane();
            const int count = order ? job->matrix.cols() : job->matrix.inputs;
            float x[8], gain[8], gate[8], squares = 0;
            load_eight(job->x + token * input.width, order, col, count, x);
            if (input.norm.gain)
                load_eight(input.norm.gain, order, per_head ? col & (input.norm.size - 1) : col, count, gain);
            if (input.gate) load_eight(input.gate + token * input.width, order, col, count, gate);
            if (input.norm.gain) {
#pragma unroll
                for (int i = 0; i < 8; ++i) squares += x[i] * x[i];
                for (int offset = per_head ? input.norm.size / 16 : 16; offset > 0; offset /= 2)
                    squares += __shfl_xor_sync(kWholeWarp, squares, offset);
                const float scale = per_head ? rsqrtf(squares / input.norm.size + input.norm.eps) : 1;
#pragma unroll
                for (int i = 0; i < 8; ++i) x[i] *= scale * gain[i];
            }
            float largest = 0;
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                if (input.gate) x[i] = input.gating(gate[i], x[i]);
                largest = fmaxf(largest, fabsf(x[i]));
            }
            const RangeScale range(__uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(largest))));
            const auto pair = [&](int i) {
                return pack2(x[operand_column(i)] * range.up, x[operand_column(i + 1)] * range.up);
            };
            Segment& out = segment(index, token);
            out.values[lane()] = {pair(0), pair(2), pair(4), pair(6)};
            if (lane() == 0) out.scale = range.down, out.squares = squares;
        }
    }

    const MatvecBlock& block_;
    const int job_count_, tiles_;
    int share_, count_;  // panels for each warp, and for this one
    Cursor loading_, multiplying_;
};

}  // namespace kerf::cuda
