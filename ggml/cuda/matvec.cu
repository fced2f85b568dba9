// Linear layers and experts for a few tokens, with their prologues and epilogues. strips.cuh does the multiplying.
// Blocks use at most half of a multiprocessor's registers, so that the next kernel's can wait beside them.
#include "ggml/cuda/strips.cuh"

namespace kerf::cuda {
namespace {

constexpr int kMaxThreads = 32 * kMatvecMaxWarps;

// The tiles of a matrix that one block takes.
struct RowSpan {
    int first_tile, tiles, first_row, rows;

    __device__ RowSpan(int matrix_rows, int block, int tiles_per_block)
        : first_tile(block * tiles_per_block), first_row(first_tile * kTileRows) {
        rows = min(tiles_per_block * kTileRows, matrix_rows - first_row);
        tiles = (rows + kTileRows - 1) / kTileRows;
    }
};

// What turns a sum into a row's output. `row` counts from the block's first.
struct RowTerms {
    float factor, bias;

    __device__ RowTerms(const Matrix& matrix, const RowSpan& span, int row)
        : factor(*matrix.factor(row)), bias(matrix.bias ? matrix.bias[span.first_row + row] : 0) {}

    __device__ float operator()(float sum) const { return sum * factor + bias; }
};

// Small parameters come from DRAM like the weights, and would otherwise be waited for on the critical path.
__device__ void prefetch_terms(const Strips& strips, int jobs, const RowSpan& span) {
    for (int i = threadIdx.x; i < jobs * span.tiles; i += blockDim.x) {
        const Matrix& matrix = strips.matrix(i % jobs);
        prefetch(matrix.factor(i / jobs * kTileRows));
        if (matrix.bias) prefetch(matrix.bias + span.first_row + i / jobs * kTileRows);
    }
}

__device__ void prefetch_floats(const float* values, int count) {
    for (int i = 8 * threadIdx.x; values && i < count; i += 8 * blockDim.x) prefetch(values + i);
}

__device__ float convolve(const ConvView& conv, const TokenInfo& token, int channel, int channels, float x) {
    float* history = conv.history + static_cast<int64_t>(token.slot) * (conv.length - 1) * channels + channel;
    const float* taps = conv.taps + channel * conv.length;
    if (conv.length == 4) {  // what every published model has: all loads are issued before the first store
        const float4 tap = *reinterpret_cast<const float4*>(taps);
        float past[3];
#pragma unroll
        for (int j = 0; j < 3; ++j) past[j] = token.position ? history[j * channels] : 0;
        history[0] = past[1], history[channels] = past[2], history[2 * channels] = x;
        return silu(tap.x * past[0] + tap.y * past[1] + tap.z * past[2] + tap.w * x);
    }
    float sum = 0;
    for (int j = 0; j < conv.length; ++j) {
        const float value = j == conv.length - 1 ? x : token.position ? history[j * channels] : 0;
        sum += taps[j] * value;
        if (j > 0) history[(j - 1) * channels] = value;
    }
    return silu(sum);
}

// Gate and value read one staged copy of the input, unless either has its own order of columns.
__device__ bool shares_input(const Matrix& gate, const Matrix& value) { return !gate.order && !value.order; }

// op::Linear. Each block takes some tiles of one part, or of both parts of a pair.
__global__ void __launch_bounds__(kMaxThreads, 2) linear_matvec(const __grid_constant__ LinearArgs args) {
    release_next_kernel();
    int index = 0;
    while (!args.paired && index + 1 < args.part_count && blockIdx.x >= args.parts[index + 1].first_block) ++index;
    const LinearArgs::Part& part = args.parts[index];
    const int jobs = args.paired ? 2 : 1, width = part.matrix.rows;
    const RowSpan span(width, blockIdx.x - part.first_block, part.tiles_per_block);
    Strips strips(args.block, jobs, span.first_tile, span.tiles, [&](int job, Matrix& matrix, const float*& x) {
        matrix = args.parts[index + job].matrix;
        x = job && shares_input(part.matrix, matrix) ? nullptr : args.input.x;
    });
    prefetch_terms(strips, jobs, span);
    prefetch_floats(args.input.norm.gain, args.input.norm.size);
    if (part.conv.taps) {
        prefetch_floats(part.conv.taps + span.first_row * part.conv.length, span.rows * part.conv.length);
        for (int j = 0, past = part.conv.length - 1; j < past; ++j)
            prefetch_floats(
                part.conv.history + (static_cast<int64_t>(args.tokens[0].slot) * past + j) * width + span.first_row,
                span.rows);
    }
    await_inputs();
    strips.multiply(args.input);

    // A convolution needs a row's tokens in order, so one thread takes them all.
    const int tokens = args.block.tokens, per_thread = part.conv.taps ? tokens : 1;
    for (int item = threadIdx.x; item < span.rows * (part.conv.taps ? 1 : tokens); item += blockDim.x) {
        const int first = item < span.rows ? 0 : item / span.rows, row = item - first * span.rows;
        const RowTerms terms(strips.matrix(0), span, row), value_terms(strips.matrix(jobs - 1), span, row);
        for (int token = first; token < first + per_thread; ++token) {
            const int at = token * width + span.first_row + row;
            const float residual = args.residual ? __ldcg(args.residual + at) : 0;
            const float norm = strips.norm_scale(args.input, token);
            float y = terms(strips.result(0, row, token) * norm);
            if (args.paired) y = args.pair(y, value_terms(strips.result(1, row, token) * norm));
            if (part.conv.taps) y = convolve(part.conv, args.tokens[token], span.first_row + row, width, y);
            part.out[at] = y + residual;
        }
    }
}

__device__ const Matrix* expert_in_slot(const ExpertArgs& args, int token, int slot) {
    return args.table +
           3 * (slot < args.chosen ? static_cast<int>(__ldcg(args.ids + token * args.chosen + slot)) : args.experts);
}

// hidden[token, slot] = gating(gate x, up x). Grid: (tile range, slot, token).
__global__ void __launch_bounds__(kMaxThreads, 2) experts_up(const __grid_constant__ ExpertArgs args) {
    const int slot = blockIdx.y, token = blockIdx.z;
    prefetch_floats(reinterpret_cast<const float*>(args.table),
                    (args.experts + args.slots - args.chosen) * 3 * sizeof(Matrix) / 4);
    const RowSpan span(args.table[slot < args.chosen ? 0 : 3 * args.experts].rows, blockIdx.x, args.tiles_per_block);
    // Released only now, so that experts_down finds the routing complete and can load its weights early.
    await_inputs();
    release_next_kernel();
    if (span.rows <= 0) return;
    Strips strips(args.block, 2, span.first_tile, span.tiles, [&](int job, Matrix& matrix, const float*& x) {
        const Matrix* expert = expert_in_slot(args, token, slot);
        matrix = expert[job];
        x = job && shares_input(expert[0], matrix) ? nullptr : args.input.x + token * args.input.width;
    });
    prefetch_terms(strips, 2, span);
    strips.multiply(args.input);

    float* hidden = args.hidden + (token * args.slots + slot) * args.hidden_stride + span.first_row;
    for (int row = threadIdx.x; row < span.rows; row += blockDim.x) {
        const RowTerms gate(strips.matrix(0), span, row), up(strips.matrix(1), span, row);
        const float norm = strips.norm_scale(args.input, 0);
        hidden[row] = args.gating(gate(strips.result(0, row, 0) * norm), up(strips.result(1, row, 0) * norm));
    }
}

// A block owns its output rows across all of a token's experts, so the weighted sum needs no atomics.
// Grid: (tile range, token).
__global__ void __launch_bounds__(kMaxThreads, 2) experts_down(const __grid_constant__ ExpertArgs args) {
    release_next_kernel();
    const int token = blockIdx.y, width = args.input.width;
    const RowSpan span(width, blockIdx.x, args.tiles_per_block);
    Strips strips(args.block, args.slots, span.first_tile, span.tiles, [&](int slot, Matrix& matrix, const float*& x) {
        matrix = expert_in_slot(args, token, slot)[2];
        x = args.hidden + (token * args.slots + slot) * args.hidden_stride;
    });
    prefetch_terms(strips, args.slots, span);
    await_inputs();
    strips.multiply(Input{});

    // Half a warp takes a row, a lane for each slot.
    static_assert(kMatvecMaxJobs == 16);
    for (int item = threadIdx.x; item < span.tiles * kTileRows * 16; item += blockDim.x) {
        const int row = item / 16, slot = item % 16, at = token * width + span.first_row + row;
        float term = 0;
        if (row < span.rows && slot < args.slots) {
            const float weight = slot < args.chosen ? __ldcg(args.weights + token * args.chosen + slot)
                                                    : sigmoid(__ldcg(args.shared_gate + token));
            term = slot == 0 && args.residual ? __ldcg(args.residual + at) : 0;
            term += weight * RowTerms(strips.matrix(slot), span, row)(strips.result(slot, row, 0));
        }
        term = warp_sum<16>(term);
        if (row < span.rows && slot == 0) args.out[at] = term;
    }
}

}  // namespace

void launch_linear_matvec(const Stream& stream, const LinearArgs& args, int blocks) {
    launch<linear_matvec>(stream, blocks, 32 * args.block.warps, args.block.shared_bytes(), args);
}

void launch_experts_up(const Stream& stream, const ExpertArgs& args, int blocks_per_expert, int tokens) {
    launch<experts_up>(stream, dim3(blocks_per_expert, args.slots, tokens), 32 * args.block.warps,
                       args.block.shared_bytes(), args);
}

void launch_experts_down(const Stream& stream, const ExpertArgs& args, int blocks, int tokens) {
    launch<experts_down>(stream, dim3(blocks, tokens), 32 * args.block.warps, args.block.shared_bytes(), args);
}

}  // namespace kerf::cuda
