// What the op suite's tolerances and shapes cannot show, on each instruction set.
#include <algorithm>
#include <cstring>

#include "base/os/host_memory.h"
#include "ggml/cpu/backend.h"
#include "ggml/cpu/instruction_set.h"
#include "ggml/cpu/matrix.h"
#include "ggml/weights/grids.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

class CpuKernels : public BackendTest {};

INSTANTIATE_TEST_SUITE_P(, CpuKernels, ::testing::ValuesIn(cpu::instruction_sets()),
                         [](const auto& set) { return set.param; });

bool finite(float value) { return std::isfinite(value); }

std::span<const float> row_of(const std::vector<float>& rows, size_t index, size_t width) {
    return std::span(rows).subspan(index * width, width);
}

// Whole numbers with 127 in every block survive rounding, so only f32's own error is left.
TEST_P(CpuKernels, IntegerProductsAreExactForEveryType) {
    Random random(1);
    for (const WeightType& type : all_weight_types()) {
        const int rows = 21, cols = is_grid(type.codes) ? 1280 : 1100, tokens = 22;
        std::vector<float> data(tokens * cols);
        for (int i = 0; i < tokens * cols; ++i) data[i] = i % cols % 32 ? random.between(-127, 127) : -127;
        Graph graph;
        const Tensor x = input(graph, cols), y = linear(x, {random.weight(type, rows, cols)});
        const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 4, 17}, {{x.id, data}}); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device(1)), rows), 1e-5) << type.name();
    }
}

// Each length of a round has a kernel of its own. All add integer products in one order; float ones may differ by
// f32's rounding.
TEST_P(CpuKernels, ARoundsProductsAreThoseOfSingleSteps) {
    constexpr int kTokens = 16, kRows = 150;  // a full panel of strips, and a ragged one
    Random random(6);
    for (const WeightType& type : all_weight_types()) {
        const int cols = is_grid(type.codes) ? 512 : 300;
        Graph graph;
        const Tensor x = input(graph, cols), y = linear(x, {random.weight(type, kRows, cols)});
        const std::vector<float> data = random.normals(kTokens * cols);
        const Runner::Inputs inputs = {{x.id, data}};
        const std::vector<float> expected = run_sequence(device(), y, std::vector(kTokens, 1), inputs);
        for (const std::vector<int>& steps : {std::vector{2, 3, 4, 7}, {5, 11}, {6, 10}, {8, 8}, {kTokens}})
            EXPECT_LE(worst_error(run_sequence(device(), y, steps, inputs), expected, kRows),
                      cpu::takes_rounded(type.codes) ? 0 : 1e-5)
                << type.name() << ", from " << steps[0];
    }
}

// A machine uses one setting, by its CPU's maker.
TEST_P(CpuKernels, NoResultDependsOnHowManyStripsAreReadTogether) {
    constexpr int kRows = 7 * cpu::kStripRows, kCols = 512;
    const cpu::Kernels& kernels =
        *std::ranges::find(cpu::known_instruction_sets(), GetParam(), &cpu::InstructionSet::name)->kernels;
    Random random(7);
    const std::vector<float> x = random.normals(kCols);
    std::vector<cpu::RoundedBlock> rounded(kCols / cpu::kBlockCols);
    kernels.round(x.data(), kCols / cpu::kBlockCols, rounded.data());
    for (const WeightType& type : {WeightType{Codes::bf16}, {Codes::int4, Scales::f16, Offsets::none, 32}}) {
        cpu::Matrix matrix = cpu::describe_matrix(type, kRows, kCols);
        const HostMemory memory(matrix.strips * matrix.strip_bytes);
        cpu::pack(matrix, random.rows(type, kRows, kCols), {}, memory.data());
        matrix.data = memory.data();
        const void* const input = cpu::takes_rounded(type.codes) ? static_cast<const void*>(rounded.data()) : x.data();
        const void* const inputs[] = {input, input};
        const auto product = [&](int tokens, cpu::ReadPattern reads) {
            std::vector<float> out(tokens * kRows, NAN);
            kernels.multiply({.matrix = &matrix,
                              .first_strip = 0,
                              .strips = matrix.strips,
                              .inputs = inputs,
                              .tokens = tokens,
                              .out = out.data(),
                              .out_stride = kRows,
                              .next = matrix.data,
                              .reads = reads});
            return out;
        };
        for (const int tokens : {1, 2})
            EXPECT_EQ(product(tokens, {.strips = 4, .bytes_in_flight = 2048}), product(tokens, {})) << type.name();
    }
}

TEST_P(CpuKernels, TheLargestCodesAndActivationsOverflowNothing) {
    for (const Codes codes :
         {Codes::int2, Codes::int3, Codes::int4, Codes::int5, Codes::int6, Codes::int8, Codes::e2m1, Codes::iq4}) {
        const WeightType type{codes, codes == Codes::e2m1 ? Scales::e8m0 : Scales::f32, Offsets::none, 32};
        WeightRows rows;
        rows.reset(type, 1 << code_bits(codes), 64);  // a row for each code
        for (size_t i = 0; i < rows.codes.size(); ++i) rows.codes[i] = i / 64;
        std::ranges::fill(rows.scales, 1.0F);
        std::vector<float> data(15 * 64);
        for (size_t i = 0; i < data.size(); ++i) data[i] = i / 64 % 2 ? -127 : 127;
        Graph graph;
        const Tensor x = input(graph, 64), y = linear(x, {weight_from_rows("w", rows)});
        const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 1, 4, 9}, {{x.id, data}}); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device(1)), rows.rows), 1e-6) << type.name();
    }
}

TEST_P(CpuKernels, NoVectorOfAGridOverflows) {
    for (const WeightType& type : all_weight_types()) {
        if (!is_grid(type.codes)) continue;
        const GridShape shape = grid_shape(type.codes);
        WeightRows rows;
        rows.reset(type, 1 << shape.index_bits, kSuperGroup);  // a row for each vector
        for (size_t at = 0; at < rows.codes.size(); at += kOctetCols) {
            const auto index = static_cast<uint16_t>(at / kSuperGroup);
            const GridOctet octet{.indices = {index, shape.length == 4 ? index : uint16_t{0}}};
            std::memcpy(&rows.codes[at], &octet, sizeof octet);
        }
        std::ranges::fill(rows.scales, 1.0F);
        std::ranges::fill(rows.sub_scales, 1);
        std::vector<float> data(12 * kSuperGroup, 127);
        std::fill_n(data.begin() + kSuperGroup, kSuperGroup, -127);
        Graph graph;
        const Tensor x = input(graph, kSuperGroup), y = linear(x, {weight_from_rows("w", rows)});
        const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 2, 9}, {{x.id, data}}); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device(1)), rows.rows), 1e-6) << type.name();
    }
}

TEST_P(CpuKernels, AnInfiniteActivationIsNotRoundedAway) {
    Random random(2);
    for (const float bad : {INFINITY, -INFINITY}) {
        Graph graph;
        const Tensor x = input(graph, 70);
        const Tensor y = linear(x, random.projection({Codes::int8, Scales::f16, Offsets::none, 16}, 20, 70));
        std::vector<float> data = random.normals(3 * 70);
        data[5] = data[2 * 70 + 69] = bad;
        const std::vector<float> got = run_sequence(device(), y, {1, 2}, {{x.id, data}});
        EXPECT_TRUE(std::ranges::none_of(row_of(got, 0, 20), finite));
        EXPECT_TRUE(std::ranges::all_of(row_of(got, 1, 20), finite));
        EXPECT_TRUE(std::ranges::none_of(row_of(got, 2, 20), finite));
    }
}

TEST_P(CpuKernels, ANanAmongTheWeightsReachesItsOwnOutput) {
    Random random(3);
    for (const WeightType& type : {WeightType{Codes::e4m3}, WeightType{Codes::e2m1, Scales::e4m3, Offsets::none, 16},
                                   WeightType{Codes::e2m1, Scales::e8m0, Offsets::none, 32}}) {
        WeightRows rows = random.rows(type, 3, 64);
        if (type.codes == Codes::e4m3)
            rows.codes[64 + 9] = 0xff;
        else
            rows.scales[rows.scales_per_row()] = NAN;
        Graph graph;
        const Tensor x = input(graph, 64), y = linear(x, {weight_from_rows("w", rows)});
        const std::vector<float> got = run_sequence(device(), y, {1, 2}, {{x.id, random.normals(3 * 64)}});
        for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(std::isnan(got[i]), i % 3 == 1) << type.name() << ", " << i;
    }
}

TEST_P(CpuKernels, ANanInTheCacheReachesJustTheTokensThatSeeIt) {
    constexpr int kTokens = 150, kBad = 70, kWindow = 30, kDim = 24;
    Random random(4);
    for (const CacheType cache : {CacheType::f16, CacheType::fp8}) {
        for (const bool in_key : {false, true}) {
            Graph graph;
            const Tensor q = input(graph, 2 * kDim), k = input(graph, kDim), v = input(graph, kDim);
            const Tensor out = attention(q, k, v, {2, 1, kDim, 0.2F, kWindow});
            const std::vector<float> queries = random.normals(kTokens * 2 * kDim);
            std::vector<float> keys = random.normals(kTokens * kDim), values = random.normals(kTokens * kDim);
            (in_key ? keys : values)[kBad * kDim + 3] = NAN;
            const std::vector<float> got =
                run_sequence(device(), out, {90, 1, 59}, {{q.id, queries}, {k.id, keys}, {v.id, values}}, {}, cache);
            for (int token = 0; token < kTokens; ++token)
                ASSERT_EQ(std::ranges::all_of(row_of(got, token, 2 * kDim), finite),
                          token < kBad || token >= kBad + kWindow)
                    << "token " << token;
        }
    }
}

// More query heads than one call of the kernel takes, and a context that needs segments longer than the shortest.
TEST_P(CpuKernels, AttentionTakesAnyGroupAndAnyDepth) {
    Random random(5);
    for (const auto& [heads, depth] : {std::pair{71, 200}, {1, 4300}}) {
        Graph graph;
        const Tensor q = input(graph, heads * 8), kv = input(graph, 8), out = attention(q, kv, kv, {heads, 1, 8, 0.3F});
        const std::vector<float> queries = random.normals((depth + 1) * heads * 8);
        std::vector<float> entries((depth + 1) * 8);
        for (float& entry : entries) entry = random.between(-64, 128) / 32.0F;  // exact in f16
        const Runner::Inputs inputs = {{q.id, queries}, {kv.id, entries}};
        const auto run = [&, length = depth](const Device& on) { return run_sequence(on, out, {length, 1}, inputs); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device()), out.width()), 2e-5) << heads << " heads";
    }
}

TEST_P(CpuKernels, ResultsDoNotDependOnTheNumberOfThreads) {
    constexpr int kWidth = 320;
    Random random(6);
    const auto matrix = [&](int rows, int cols, bool floats = false) {
        const WeightType type =
            floats ? WeightType{Codes::bf16} : WeightType{Codes::int4, Scales::f16, Offsets::none, 32};
        return random.projection(type, rows, cols, true);
    };
    const auto mlp = [&] { return Mlp{matrix(90, kWidth), matrix(90, kWidth), matrix(kWidth, 90)}; };
    Graph graph;
    const Tensor x = input(graph, kWidth), normed = rms_norm(x, random.norm(kWidth));
    const auto project = [&](int rows, bool floats = false) { return linear(normed, matrix(rows, kWidth, floats)); };
    const Tensor q = project(kWidth), k = project(160), v = project(160, true);
    const Tensor attended = attention(q, k, v, {4, 2, 80, 0.1F});
    const Tensor qkv = causal_conv(project(64 + kWidth), random.constant(4 * (64 + kWidth))), b = project(4, true);
    const Tensor recalled =
        gated_delta(qkv, b, b, {2, 4, 16, 80, false, random.constant(4, 0.05F, -0.2F), random.constant(4)});
    const Tensor mixed = attended + recalled;
    const Tensor out = x + experts(mixed, route(project(4, true), 3, true), {mlp(), mlp(), mlp(), mlp()}, {});

    const std::vector<float> data = random.normals(304 * kWidth);
    const auto run = [&](int threads) {
        Device on = device();
        on.threads = threads;
        return run_sequence(on, out, {300, 1, 3}, {{x.id, data}});
    };
    const std::vector<float> alone = run(1);
    for (const int threads : {2, 7}) EXPECT_TRUE(run(threads) == alone) << threads << " threads";
}

}  // namespace
}  // namespace kerf::test
