// The card's side of a mailbox.
#include <algorithm>

#include "ggml/cuda/link/waiting.cuh"

namespace kerf::cuda {
namespace {

constexpr int kAskThreads = 1024, kTakeThreads = 256, kMostTakeBlocks = 8;

// One block, so that one flag covers all that is written.
__global__ void __launch_bounds__(kAskThreads)
    ask(const Mailbox::Fields mail, uint32_t number, const Input input, const RouteArgs route, int tokens) {
    release_next_kernel();
    prefetch_floats(input.norm.gain, input.norm.size);
    await_inputs();
    for (int i = threadIdx.x; i < tokens * route.count; i += kAskThreads) {
        mail.ids[i] = route.ids[i];
        mail.weights[i] = route.weights[i];
    }
    for (int first = 0; first < tokens * input.width; first += input.width) {
        const float* x = input.x + first;
        float squares = 0;
        for (int i = threadIdx.x; i < input.width; i += kAskThreads) squares += x[i] * x[i];
        const float scale = rsqrtf(block_sum(squares) / input.width + input.norm.eps);
        for (int i = threadIdx.x; i < input.width; i += kAskThreads)
            mail.x[first + i] = input.norm.gain ? x[i] * scale * input.norm.gain[i] : x[i];
    }
    raise_flag(mail.asked, number);
}

__global__ void __launch_bounds__(kTakeThreads)
    take_answer(const Mailbox::Fields mail, const float* residual, int count, float* out) {
    begin_kernel();
    for_each_float(mail.result, count, [&](int i, float value) { out[i] = value + (residual ? residual[i] : 0); });
}

}  // namespace

void launch_ask(const Stream& stream, const Mailbox::Fields& mail, uint32_t number, const Input& input,
                const RouteArgs& route, int tokens) {
    launch<ask>(stream, 1, kAskThreads, 0, mail, number, input, route, tokens);
}

void launch_take_answer(const Stream& stream, const Mailbox::Fields& mail, const float* residual, int count,
                        float* out) {
    Stream after_wait = stream;
    after_wait.overlap = false;
    launch<take_answer>(after_wait, std::min(blocks_for(count, kTakeThreads), kMostTakeBlocks), kTakeThreads, 0, mail,
                        residual, count, out);
}

}  // namespace kerf::cuda
