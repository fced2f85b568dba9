#include "ggml/cuda/captured.h"

#include <algorithm>
#include <array>

#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {
namespace {

// Steps of more than kGemvTokens are padded to one of these sizes, beyond which a product's time rises anyway.
// Beyond the last, the host launches kernels faster than the card runs them.
constexpr std::array kPaddedSizes = {kMostDenseGemvTokens, 16, 24, 32, 40, 48, 64};
static_assert(kPaddedSizes.back() <= kLongestSequentialRun);

}  // namespace

Executable capture_launches(cudaStream_t stream, const std::function<void()>& launch) {
    cudaGraph_t recorded = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capturing a step");
    try {
        launch();
    } catch (...) {
        if (cudaStreamEndCapture(stream, &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
        throw;
    }
    check(cudaStreamEndCapture(stream, &recorded), "capturing a step");
    const auto owner = own<OwnedGraph>(recorded);
    cudaGraphExec_t instance = nullptr;
    check(cudaGraphInstantiateWithFlags(&instance, recorded, 0), "capturing a step");
    auto executable = own<Executable>(instance);
    check(cudaGraphUpload(instance, stream), "capturing a step");
    return executable;
}

const Captured* first_holding(std::span<const Captured> all, const StepShape& shape) {
    const auto found = std::ranges::find_if(all, [&](const Captured& one) { return one.buffer.shape().holds(shape); });
    return found == all.end() ? nullptr : &*found;
}

std::vector<StepShape> shapes_to_capture(const Capacity& capacity, bool may_be_padded) {
    const int most_tokens = std::min(capacity.tokens, may_be_padded ? kPaddedSizes.back() : kGemvTokens);
    const int most_sequences = std::min(capacity.slots, capacity.outputs);
    std::vector<StepShape> shapes;
    for (int last = 0, tokens = 0; last < most_tokens; last = tokens) {
        tokens = std::min(last < kGemvTokens ? last + 1 : *std::ranges::upper_bound(kPaddedSizes, last), most_tokens);
        if (last < most_sequences) shapes.push_back(StepShape::decode(std::min(tokens, most_sequences)));
        if (tokens > 1) shapes.push_back(StepShape::mixed(tokens, capacity));
    }
    return shapes;
}

}  // namespace kerf::cuda
