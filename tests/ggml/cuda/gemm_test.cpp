// The GEMM against the scalar kernel, at sizes that split K, in 16 and in 8 bits, and within a GeForce card's limits.
#include "base/numeric.h"
#include "base/text.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

// The parameter is the bits of the activations.
class CudaGemm : public ::testing::TestWithParam<int> {
protected:
    void SetUp() override { require_card(card_); }

    // Blocks are fitted to the card, so cases describe it in several ways.
    Device card(int seed = 0) const {
        constexpr std::array kMultiprocessors = {82, 7, 132, 1, 28};
        Device device = card_;
        device.int8_activations = GetParam() == 8;
        device.multiprocessors = kMultiprocessors[seed % kMultiprocessors.size()];
        if (seed % 2) device.shared_memory = std::min(device.shared_memory, 101376);
        return device;
    }

    // For one product: those of matrix_test.cpp, where the CPU rounds to 8 bits in the same groups of 32.
    double tolerance() const { return GetParam() == 8 ? 2.5e-2 : 2e-3; }

    // A step of NaN comes first, to poison the scratch.
    static double error(const Device& device, Tensor x, Tensor y, int tokens, const std::vector<float>& data,
                        Runner::Inputs inputs = {}) {
        const Capacity capacity{.tokens = tokens + 20, .outputs = tokens + 20, .context = 2 * tokens + 20};
        Runner tuned(*output(y).graph, device, capacity), oracle(*y.graph, scalar_device(), capacity);
        const std::vector<float> poison((tokens + 20) * x.width(), NAN);
        inputs[x.id] = poison;
        tuned.step({{0, tokens}}, inputs, y);
        inputs[x.id] = data;
        return worst_error(tuned.step({{0, tokens}}, inputs, y), oracle.step({{0, tokens}}, inputs, y), y.width());
    }

    static int fitting(const WeightType& type, int width) {
        return is_grid(type.codes) ? round_up(width, kSuperGroup) : width;
    }

private:
    Device card_;
};

INSTANTIATE_TEST_SUITE_P(cuda, CudaGemm, ::testing::Values(16, 8), ::testing::PrintToStringParamName());

constexpr WeightType kQ4K{Codes::int4, Scales::two_level, Offsets::minimum, 32},
    kQ6K{Codes::int6, Scales::two_level, Offsets::none, 16}, kMxfp4{Codes::e2m1, Scales::e8m0, Offsets::none, 32},
    kQ8{Codes::int8, Scales::f16, Offsets::none, 32};

TEST_P(CudaGemm, EveryTypeMatchesTheScalarKernelWithKSplit) {
    int seed = 0;
    for (const WeightType& type : all_weight_types()) {
        Random random(++seed);
        const int tokens = random.between(9, seed % 3 ? 70 : 300), rows = random.between(30, seed % 4 ? 100 : 700);
        const int cols = fitting(type, random.between(600, 3000));
        Graph graph;
        const Tensor x = input(graph, cols), y = linear(x, random.projection(type, rows, cols, seed % 2));
        EXPECT_LT(error(card(seed), x, y, tokens, random.normals(tokens * cols)), tolerance())
            << text("{}, M {}, N {}, K {}", type.name(), tokens, rows, cols);
    }
}

// The projections of an attention block share a launch though their types differ, and an MLP's are paired.
TEST_P(CudaGemm, FusedLayersMatchTheScalarKernelAtEverySizeOfBlock) {
    int seed = 0;
    for (const int tokens : {9, 13, 16, 17, 33, 64, 65, 100, 128, 129, 270, 1030}) {
        Random random(++seed);
        const int width = tokens < 1000 ? 1024 : 256, hidden = 512;
        Graph graph;
        const Tensor x = input(graph, width), normed = rms_norm(x, random.norm(width));
        const Tensor q = linear(normed, random.projection(kQ4K, hidden, width, true));
        const Tensor k = linear(normed, random.projection(kQ6K, hidden, width));
        const Tensor v = linear(normed, random.projection({Codes::bf16}, hidden, width));
        const Tensor mixed = x + linear(gated({Gating::swiglu}, q, rms_norm(k + v, random.norm(128))),
                                        random.projection(kQ8, width, hidden));
        const Tensor again = rms_norm(mixed, random.norm(width));
        const Tensor gate = linear(again, random.projection(kMxfp4, 333, width, true)),
                     up = linear(again, random.projection(kMxfp4, 333, width, true));
        const Tensor y = mixed + linear(gated({Gating::swiglu}, gate, up), random.projection(kQ8, width, 333, true));
        EXPECT_LT(error(card(seed), x, y, tokens, random.normals(tokens * width)), 2 * tolerance()) << tokens;
    }
}

// On Hopper, cuBLAS takes a long step's large matrices and leaves the small ones beside them to the GEMM.
TEST_P(CudaGemm, LargeAndSmallMatricesOfOneOpMatchTheScalarKernel) {
    Random random(4);
    constexpr int kTokens = 520, kWidth = 1040;
    Graph graph;
    const Tensor x = input(graph, kWidth), normed = rms_norm(x, random.norm(kWidth));
    const Tensor large = linear(normed, random.projection(kQ4K, kWidth, kWidth, true)),
                 small = linear(normed, random.projection(kQ8, 20, kWidth));
    const Tensor gate = linear(large, random.projection(kMxfp4, 1030, kWidth, true)),
                 up = linear(large, random.projection(kMxfp4, 1030, kWidth));
    const Tensor y = linear(small, random.projection(kQ8, 515, 20)) +
                     linear(gated({Gating::swiglu}, gate, up), random.projection(kQ6K, 515, 1030));
    EXPECT_LT(error(card(), x, y, kTokens, random.normals(kTokens * kWidth)), 2 * tolerance());
}

// Routing is skewed, so that some experts have several groups of tokens and some have none.
TEST_P(CudaGemm, GroupedExpertsMatchTheScalarKernel) {
    for (int seed = 0; seed < 20; ++seed) {
        Random random(seed);
        const WeightType type = std::array{kQ4K, kMxfp4, kQ8}[seed % 3], down = seed % 4 ? type : kQ6K;
        const int tokens = random.between(9, 30 << seed % 5), count = random.between(4, 12);
        const int width = fitting(type, random.between(100, 600)), hidden = fitting(down, random.between(50, 300));
        const auto mlp = [&](int size) {
            return Mlp{random.projection(type, size, width, seed % 2), random.projection(type, size, width, seed % 2),
                       random.projection(down, width, size, seed % 2)};
        };
        std::vector<Mlp> routed(count);
        for (Mlp& expert : routed) expert = mlp(hidden);
        Graph graph;
        const Tensor x = input(graph, width), logits = input(graph, count), shared_gate = input(graph, 1);
        const Tensor y = x + experts(rms_norm(x, random.norm(width)), route(logits, 2, true), routed, {Gating::swiglu},
                                     mlp(seed % 8 < 6 ? hidden : 256), shared_gate);
        std::vector<float> scores = random.normals(tokens * count);
        for (size_t i = 0; i < scores.size(); ++i) scores[i] += 0.5F * static_cast<float>(i % count);
        const std::vector<float> gates = random.normals(tokens);
        EXPECT_LT(error(card(seed), x, y, tokens, random.normals(tokens * width),
                        {{logits.id, scores}, {shared_gate.id, gates}}),
                  2 * tolerance())
            << text("seed {}: {}, M {}, {} experts of {} x {}", seed, type.name(), tokens, count, width, hidden);
    }
}

// In 16 bits these take a kernel of their own, where its block fits. Its K-tiles are few, and the last may be short.
// The gates, the ups and their input are exact in f16, since a handful of hidden units would not average out their
// rounding.
TEST_P(CudaGemm, NarrowExpertsOfEveryTypeMatchTheScalarKernel) {
    int seed = 0;
    for (const WeightType& type : all_weight_types()) {
        Random random(++seed);
        const int tokens = random.between(9, seed % 3 ? 60 : 400), width = random.between(10, seed % 4 ? 200 : 1700);
        const int hidden = fitting(type, random.between(1, 256));
        std::vector<Mlp> routed(3);
        for (Mlp& expert : routed)
            expert = {random.projection({Codes::f16}, hidden, width), random.projection({Codes::f16}, hidden, width),
                      random.projection(type, width, hidden, seed % 2)};
        Graph graph;
        const Tensor x = input(graph, width), logits = input(graph, 3);
        const Tensor y = experts(x, route(logits, 2, true), routed, {Gating::swiglu});
        const std::vector<float> scores = random.normals(tokens * 3);
        std::vector<float> data = random.normals(tokens * width);
        for (float& value : data) value = from_f16(to_f16(value));
        EXPECT_LT(error(card(seed / 2), x, y, tokens, data, {{logits.id, scores}}), 2 * tolerance())
            << text("{}, M {}, {} x {}", type.name(), tokens, width, hidden);
    }
}

// Most experts get a token or two, which the GEMV takes, and a few favourites get many groups of them.
TEST_P(CudaGemm, ManyExpertsWithFewTokensEachMatchTheScalarKernel) {
    for (int seed = 0; seed < 20; ++seed) {
        Random random(seed);
        const WeightType type = std::array{kQ4K, kMxfp4, kQ8}[seed % 3], down = seed % 4 ? type : kQ6K;
        const int tokens = random.between(2, 8 << seed % 5), count = random.between(100, 200);
        const int width = fitting(type, random.between(100, 700)), hidden = fitting(down, random.between(20, 300));
        const auto mlp = [&](const WeightType& own, const WeightType& own_down) {
            return Mlp{random.projection(own, hidden, width, seed % 2), random.projection(own, hidden, width, seed % 2),
                       random.projection(own_down, width, hidden, seed % 2)};
        };
        std::vector<Mlp> routed(count);
        for (Mlp& expert : routed) expert = mlp(type, down);
        Graph graph;
        const Tensor x = input(graph, width), logits = input(graph, count), shared_gate = input(graph, 1);
        const Tensor y = x + experts(rms_norm(x, random.norm(width)), route(logits, 3, true), routed, {Gating::swiglu},
                                     mlp(kQ8, kQ8), shared_gate);
        std::vector<float> scores = random.normals(tokens * count);
        for (size_t i = 0; i < scores.size(); ++i) scores[i] += i % count % 50 == 7 ? 2.0F : 0.0F;
        const std::vector<float> gates = random.normals(tokens);
        EXPECT_LT(error(card(seed), x, y, tokens, random.normals(tokens * width),
                        {{logits.id, scores}, {shared_gate.id, gates}}),
                  2 * tolerance())
            << text("seed {}: {}, M {}, {} experts of {} x {}", seed, type.name(), tokens, count, width, hidden);
    }
}

TEST_P(CudaGemm, OutliersAThousandTimesTheRestOverflowNothing) {
    Random random(1);
    constexpr int kTokens = 40, kCols = 2048;
    for (const WeightType& type : {kQ4K, kQ6K, kMxfp4}) {
        Graph graph;
        const Tensor x = input(graph, kCols), y = linear(x, random.projection(type, 200, kCols));
        std::vector<float> data = random.normals(kTokens * kCols);
        for (int token = 0; token < kTokens; token += 2)
            for (const int col : {77, 1500, random.between(0, kCols - 1)}) data[token * kCols + col] = 1000;
        EXPECT_LT(error(card(), x, y, kTokens, data), tolerance()) << type.name();
    }
}

// Models tend to have small weights where their activations are huge, so there the rest of the row must survive. In
// 8 bits such an outlier rounds its 31 neighbours to zero, so their weights are left out too.
TEST_P(CudaGemm, AnOutlierHarmsOnlyItsOwnGroupOfColumns) {
    Random random(2);
    constexpr int kTokens = 40, kCols = 1024, kGroups = kCols / 32, kOutlierGroup = 5;
    WeightRows rows = random.rows(kQ8, 64, kCols);
    for (int row = 0; row < rows.rows; ++row) rows.scales[row * kGroups + kOutlierGroup] = 0;
    Graph graph;
    const Tensor x = input(graph, kCols), y = linear(x, {weight_from_rows("w", rows)});
    std::vector<float> data = random.normals(kTokens * kCols);
    for (int token = 0; token < kTokens; ++token) data[token * kCols + 32 * kOutlierGroup + token % 32] = 1000;
    EXPECT_LT(error(card(), x, y, kTokens, data), tolerance());
}

TEST_P(CudaGemm, ANanStaysInItsOwnTokenAndZerosStayZero) {
    Random random(3);
    Graph graph;
    const Tensor x = input(graph, 512), y = linear(x, random.projection(kQ4K, 20, 512));
    std::vector<float> data(40 * 512);
    data[512 + 300] = NAN;
    const std::vector<float> got = run_sequence(card(), y, {40}, {{x.id, data}});
    for (int i = 0; i < 40 * 20; ++i) ASSERT_TRUE(i / 20 == 1 ? std::isnan(got[i]) : got[i] == 0) << i;
}

}  // namespace
}  // namespace kerf::test
