// Program::keep_drafts: a history goes back over the drafts that were rejected, and a delta rule forward over those
// that were kept.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/recurrent/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kBlocks = 64;  // for one state of one run
constexpr int kQuads = kDeltaKeyDim / 4;     // of a column, one for each lane of a warp
constexpr int kColumns = 4;                  // that a warp has in flight

// The logged rows, and then the history, are consecutive inputs. The new history begins `kept` rows into those.
__device__ void restore_history(const KeepArgs::Recurrent& history, const KeepArgs::DraftedRun& run) {
    const int64_t width = history.width;
    float* rows = history.state + int64_t{run.slot} * history.rows * width;
    const float* log = history.log + run.first_draft * width;
    for (int channel = blockIdx.x * kThreads + threadIdx.x; channel < width; channel += kBlocks * kThreads) {
        for (int row = history.rows - 1; row >= 0; --row) {
            const int from = run.kept + row;
            rows[row * width + channel] =
                from < run.drafts ? log[from * width + channel] : rows[(from - run.drafts) * width + channel];
        }
    }
}

// The arithmetic is that of sequential_delta.cu.
__device__ void replay(const KeepArgs::Recurrent& delta, const KeepArgs::DraftedRun& run) {
    const int columns = delta.rows * delta.width, head_floats = logged_floats(delta.width);
    auto* stored = reinterpret_cast<float4*>(delta.state) + int64_t{run.slot} * columns * kQuads + lane();
    const int warps = kBlocks * kThreads / 32;
    for (int first = (blockIdx.x * kThreads / 32 + warp()) * kColumns; first < columns; first += warps * kColumns) {
        float4 state[kColumns];
#pragma unroll
        for (int i = 0; i < kColumns; ++i) state[i] = load_once(stored + min(first + i, columns - 1) * kQuads);
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
            if (first + i >= columns) break;
            const int head = (first + i) / delta.width, column = (first + i) % delta.width;
            float4 s = state[i];
            for (int draft = run.first_draft; draft < run.first_draft + run.kept; ++draft) {
                const float* log = delta.log + (int64_t{draft} * delta.rows + head) * head_floats;
                const float4 k = reinterpret_cast<const float4*>(log)[lane()];
                const float keep = log[kLoggedKeep], update = log[kLoggedUpdate + column];
                s = {fmaf(k.x, update, s.x * keep), fmaf(k.y, update, s.y * keep), fmaf(k.z, update, s.z * keep),
                     fmaf(k.w, update, s.w * keep)};
            }
            store_once(stored + (first + i) * kQuads, s);
        }
    }
}

// Grid: (kBlocks, state, run). It does not release the next kernel, which may read its state before it waits.
__global__ void __launch_bounds__(kThreads) keep_drafts(const __grid_constant__ KeepArgs args) {
    const KeepArgs::Recurrent& recurrent = args.states[blockIdx.y];
    const KeepArgs::DraftedRun& run = args.runs[blockIdx.z];
    if (recurrent.is_history && run.kept < run.drafts) restore_history(recurrent, run);
    if (!recurrent.is_history && run.kept > 0) replay(recurrent, run);
}

}  // namespace

void launch_keep_drafts(const Stream& stream, const KeepArgs& args) {
    launch<keep_drafts>(stream, dim3(kBlocks, args.state_count, args.run_count), kThreads, 0, args);
}

}  // namespace kerf::cuda
