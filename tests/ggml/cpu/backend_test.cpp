#include "ggml/cpu/backend.h"

#include <algorithm>
#include <atomic>

#include "base/thread_pool.h"
#include "ggml/graph/ops.h"
#include "tests/ggml/random_weights.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

class UnreadableWeight : public Weight {
public:
    using Weight::Weight;
    void read(int /*first*/, int /*count*/, WeightRows& /*out*/) const override {
        throw Error(Status::io, "{} was read", name());
    }
};

std::unique_ptr<Program> compile_linear(const WeightPtr& weight, const std::string& instruction_set = "") {
    Graph graph;
    output(linear(input(graph, weight->inputs()), {weight}));
    Device device = cpu_device(2);
    device.instruction_set = instruction_set;
    return kerf::compile(graph, device, {});
}

TEST(CpuBackend, CompilingReadsAndAllocatesNoWeights) {
    const auto huge = std::make_shared<UnreadableWeight>("huge", WeightType{Codes::f32}, 1 << 24, 1 << 20);
    EXPECT_GE(compile_linear(huge)->footprint().weights, uint64_t{4} << 44);
}

TEST(CpuBackend, AWeightThatCannotBeReadFailsTheLoad) {
    const auto weight = std::make_shared<UnreadableWeight>("lost", WeightType{Codes::f32}, 40, 40);
    EXPECT_TRUE(fails_with(Status::io, {"lost"}, [&] { compile_linear(weight)->load({}); }));
}

TEST(CpuBackend, LoadingReportsItsProgressToTheEnd) {
    std::vector<uint64_t> left;
    compile_linear(Random(1).weight({Codes::f32}, 1100, 1000))->load([&](uint64_t done, uint64_t total) {
        left.push_back(total - done);
    });
    ASSERT_GT(left.size(), 1U);
    EXPECT_TRUE(std::ranges::is_sorted(left, std::greater()));
    EXPECT_EQ(left.back(), 0U);
}

TEST(CpuBackend, AnyShapeTakesTheBestKernelAndThePortableOneExplainsItself) {
    const WeightPtr weight = Random(2).weight({Codes::int4, Scales::f16, Offsets::none, 128}, 7, 2113);
    const std::vector<std::string> sets = cpu::instruction_sets();
    const Placement best = compile_linear(weight)->placements().at(0);
    EXPECT_EQ(best.kernel, sets.front() + " int8");
    EXPECT_EQ(best.padded_rows, 16);
    EXPECT_EQ(best.padded_cols, 2144);
    if (sets.size() == 1) return;
    EXPECT_TRUE(best.declined.empty());
    const std::vector<std::string> declined = compile_linear(weight, "portable")->placements().at(0).declined;
    EXPECT_EQ(std::ranges::count(declined, sets.front() + ": portable was asked for"), 1);
}

TEST(CpuBackend, AnInstructionSetThatCannotRunIsRefused) {
    EXPECT_TRUE(fails_with(Status::unsupported, {"mmx", "portable"},
                           [] { compile_linear(Random(3).weight({Codes::f16}, 4, 4), "mmx"); }));
}

TEST(CpuBackend, AWindowedLayerCachesLittleMoreThanItsWindow) {
    const auto cache_bytes = [](int window, CacheType type) {
        Graph graph;
        const Tensor x = input(graph, 512);
        output(attention(x, x, x, {8, 8, 64, 1, window}));
        const Capacity capacity{.tokens = 2048, .slots = 2, .context = 32768, .pages = 1024, .cache = type};
        return kerf::compile(graph, cpu_device(), capacity)->footprint().cache;
    };
    constexpr uint64_t kTokenBytes = 2 * 512 * sizeof(uint16_t);
    EXPECT_EQ(cache_bytes(0, CacheType::f16), 65536 * kTokenBytes);
    EXPECT_EQ(cache_bytes(0, CacheType::fp8), 65536 * (kTokenBytes / 2 + sizeof(float) * 2 * 8));
    EXPECT_EQ(cache_bytes(128, CacheType::f16), kTokenBytes * 2 * (128 + kPageTokens));
}

TEST(ThreadPoolShares, EveryTaskRunsOnceAndAFailureIsPassedOn) {
    ThreadPool pool(3);
    for (int count = 0; count < 200; ++count) {
        std::vector<std::atomic<int>> calls(count);
        pool.for_each_in_shares(count, [&](int index, int /*thread*/) { ++calls.at(index); });
        ASSERT_EQ(std::count(calls.begin(), calls.end(), 1), count);
        if (count < 10) continue;
        ASSERT_TRUE(fails_with(Status::io, {"task 7"}, [&] {
            pool.for_each_in_shares(count, [](int index, int /*thread*/) {
                if (index == 7) throw Error(Status::io, "task {} failed", index);
            });
        }));
    }
}

}  // namespace
}  // namespace kerf::test
