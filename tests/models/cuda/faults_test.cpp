// A broken peer link and a cuBLAS that does not know the card each cost only speed.
#include <cuda_runtime_api.h>

#include <atomic>
#include <thread>

#include "ggml/multi/link.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/mentions.h"

namespace {

enum class PeerCopies : uint8_t { work, vanish, stall_once };
std::atomic<PeerCopies> peer_copies = PeerCopies::work;

bool is_on_a_card(const void* address) {
    cudaPointerAttributes attributes{};
    return cudaPointerGetAttributes(&attributes, address) == cudaSuccess && attributes.type == cudaMemoryTypeDevice;
}

using Gemm = int(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int, int, const void*,
                 void*, int, int, int, int);
Gemm* real_gemm = nullptr;
bool gemm_fails = false;
int failed_gemms = 0;

}  // namespace

extern "C" {

cudaError_t __real_cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
void* __real_dlsym(void* library, const char* name);

// Of the copies between cards, only the probe's are this large.
cudaError_t __wrap_cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    if (peer_copies == PeerCopies::work || bytes < 1 << 19 || !is_on_a_card(to) || !is_on_a_card(from))
        return __real_cudaMemcpyAsync(to, from, bytes, kind, stream);
    if (peer_copies == PeerCopies::vanish) return cudaSuccess;
    peer_copies = PeerCopies::work;
    return cudaLaunchHostFunc(
        stream, [](void*) { std::this_thread::sleep_for(2 * kerf::Link::kProbeTime); }, nullptr);
}

void* __wrap_dlsym(void* library, const char* name) {
    void* const found = __real_dlsym(library, name);
    if (std::string_view(name) != "cublasGemmEx") return found;
    real_gemm = reinterpret_cast<Gemm*>(found);
    Gemm* const gemm = [](auto... arguments) {
        constexpr int kArchitectureMismatch = 8;
        failed_gemms += gemm_fails;
        return gemm_fails ? kArchitectureMismatch : real_gemm(arguments...);
    };
    return reinterpret_cast<void*>(gemm);
}

}  // extern "C"

namespace kerf::test {
namespace {

class CardFaults : public testing::Test {
protected:
    void SetUp() override { require_card(card_); }
    void TearDown() override {
        peer_copies = PeerCopies::work;
        gemm_fails = false;
    }

    Device card_;
};

TEST_F(CardFaults, APeerLinkThatLosesOrHoldsCopiesMakesWayForTheHosts) {
    const Fixture fixture("qwen3_5_moe");
    const std::unique_ptr<Model> model = fixture.describe();
    const Partition partition = tensor_split(*model, card_, {1, 1});
    for (const auto& [fault, reason] :
         {std::pair{PeerCopies::vanish, "wrong bytes"}, {PeerCopies::stall_once, "did not arrive"}}) {
        peer_copies = fault;
        EXPECT_TRUE(mentions(join(Runner(model->split(partition).split, Capacity{}).program().warnings(), "\n"),
                             {"exchange through host memory", reason}));
        peer_copies = fault;
        EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, {70, 1, 9, 3}), fixture.logits,
                              model->info().vocabulary),
                  kTunedTolerance);
    }
}

TEST_F(CardFaults, ACublasThatFailsIsDoneWithout) {
    constexpr int kTokens = 600, kRows = 512, kCols = 1024;
    Random random(1);
    Graph graph;
    const Tensor x = input(graph, kCols), y = linear(x, random.projection({Codes::f16}, kRows, kCols));
    const std::vector<float> data = random.normals(size_t{kTokens} * kCols);
    gemm_fails = true;
    const std::vector<float> got = run_sequence(card_, y, {kTokens}, {{x.id, data}});
    if (!real_gemm) GTEST_SKIP() << "cuBLAS is not installed, or is not for this card";
    EXPECT_EQ(failed_gemms, 1);
    EXPECT_LT(worst_error(got, run_sequence(scalar_device(), y, {kTokens}, {{x.id, data}}), kRows), 2e-3);
}

}  // namespace
}  // namespace kerf::test
