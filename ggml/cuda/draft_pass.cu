// Handing a token and a hidden state to the next draft pass. A block takes one run.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/draft_pass.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 1024;

__device__ void carry(const DraftArgs& args, int64_t row) {
    for (int column = threadIdx.x; column < args.width; column += kThreads)
        args.carried[int64_t{blockIdx.x} * args.width + column] = args.hidden[row * args.width + column];
}

// The engine hears of logits that are not finite from the draws, so any token will do for those.
__device__ void advance(TokenInfo& token, int id, int positions) {
    token.id = max(id, 0);
    token.position += positions;
    for (int& along_axis : token.place) along_axis += positions;
}

__global__ void __launch_bounds__(kThreads)
    begin_draft(const DraftArgs args, const StepView trunk, const float* sampled) {
    __shared__ int drawn[kLongestDraftedRun], drafts[kLongestDraftedRun];
    await_inputs();
    RunInfo& own = args.runs[blockIdx.x];
    if (own.length == 0) return;
    const RunInfo* run = trunk.runs;
    while (run->slot != own.slot) ++run;
    const DrawInfo first = trunk.draws[run->first_draw];
    if (threadIdx.x < run->draws) {
        drawn[threadIdx.x] = static_cast<int>(sampled[first.output + threadIdx.x]);
        drafts[threadIdx.x] = trunk.tokens[first.token + threadIdx.x].id;
    }
    __syncthreads();
    int right = 0;
    while (right < run->drafts && drawn[right] == drafts[right + 1]) ++right;
    carry(args, first.token + right);
    if (threadIdx.x >= own.length) return;
    TokenInfo& token = args.tokens[own.first_token + threadIdx.x];
    advance(token, threadIdx.x > 0 ? token.id : run->follows >= 0 ? run->follows : drawn[right], right);
    if (threadIdx.x == 0) own.start += right;
}

__global__ void __launch_bounds__(kThreads) end_draft(const DraftArgs args, const float* drawn, float* out) {
    await_inputs();
    const RunInfo& run = args.runs[blockIdx.x];
    if (run.length == 0) return;
    carry(args, blockIdx.x);
    if (threadIdx.x > 0) return;
    TokenInfo& token = args.tokens[blockIdx.x];
    const int pass = token.position - run.start;
    advance(token, static_cast<int>(drawn[blockIdx.x]), 1);
    out[blockIdx.x * kMostAhead + pass] = static_cast<float>(token.id);
}

}  // namespace

void launch_begin_draft(const Stream& stream, const DraftArgs& args, const StepView& trunk, const float* sampled) {
    launch<begin_draft>(stream, args.count, kThreads, 0, args, trunk, sampled);
}

void launch_end_draft(const Stream& stream, const DraftArgs& args, const float* drawn, float* out) {
    launch<end_draft>(stream, args.count, kThreads, 0, args, drawn, out);
}

}  // namespace kerf::cuda
