// The ops of a vision tower, and RoPE along several axes, against their formulas in f64.
#include <numbers>
#include <numeric>

#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

class VisionOps : public BackendTest {};
KERF_INSTANTIATE_BACKENDS(VisionOps, true);

TEST_P(VisionOps, LayerNormMatchesTheFormulaFarFromZero) {
    Random random(1);
    for (const int size : {2, 33, 1152}) {
        std::vector<float> data = random.normals(size), expected(size);
        for (float& value : data) value += 20;
        const std::vector<float> gain = random.normals(size), bias = random.normals(size);
        const double mean = std::accumulate(data.begin(), data.end(), 0.0) / size;
        double variance = 0;
        for (const float value : data) variance += (value - mean) * (value - mean) / size;
        for (int i = 0; i < size; ++i)
            expected[i] = static_cast<float>((data[i] - mean) / std::sqrt(variance + 0.01) * gain[i] + bias[i]);
        Graph graph;
        const Tensor x = input(graph, size), y = layer_norm(x, {constant("gain", gain), constant("bias", bias), 0.01F});
        EXPECT_LT(worst_error(run_sequence(device(), y, {1}, {{x.id, data}}), expected, size), 1e-5) << size;
    }
}

TEST_P(VisionOps, BothFormsOfGeluMatchTheirFormulas) {
    const std::vector<float> data = {-1e4, -9, -2.7, -1, 0, 0.3, 2.7, 9, 1e4};
    for (const Curve::Kind form : {Curve::exact_gelu, Curve::tanh_gelu}) {
        Graph graph;
        const Tensor x = input(graph, 9);
        const std::vector<float> got = run_sequence(device(), pointwise(x, {form}), {1}, {{x.id, data}});
        for (size_t i = 0; i < data.size(); ++i) {
            const double v = data[i], inner = std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v);
            const double expected =
                v / 2 * (1 + (form == Curve::exact_gelu ? std::erf(v / std::sqrt(2)) : std::tanh(inner)));
            EXPECT_NEAR(got[i], expected, 1e-5) << v;  // the forms differ by 5e-4 at 2.7
        }
    }
}

std::vector<float> unmasked_attention(const float* q, const float* k, const float* v, int tokens, int width, int dim) {
    std::vector<float> out;
    for (int at = 0; at < tokens * width; at += dim) {
        std::vector<double> sums(dim);
        double total = 0;
        for (int other = at % width; other < tokens * width; other += width) {
            const double weight = std::exp(std::inner_product(q + at, q + at + dim, k + other, 0.0) / std::sqrt(dim));
            total += weight;
            for (int i = 0; i < dim; ++i) sums[i] += weight * v[other + i];
        }
        for (const double sum : sums) out.push_back(static_cast<float>(sum / total));
    }
    return out;
}

TEST_P(VisionOps, FullAttentionSeesEveryTokenOfItsStepAndNoneOfTheLast) {
    Random random(2);
    for (const int dim : {4, 64, 72}) {
        Graph graph;
        const int width = 2 * dim;
        const Tensor q = input(graph, width), k = input(graph, width), v = input(graph, width);
        const Tensor y = output(full_attention(q, k, v, dim));
        Runner runner(graph, device(), {.tokens = 132, .outputs = 132, .context = 132});
        for (const int tokens : {132, 1, 64, 49}) {
            const std::vector<float> queries = random.normals(tokens * width), keys = random.normals(tokens * width),
                                     values = random.normals(tokens * width);
            runner.restart(0);
            const std::vector<float> got =
                runner.step({{0, tokens}}, {{q.id, queries}, {k.id, keys}, {v.id, values}}, y);
            const std::vector<float> expected =
                unmasked_attention(queries.data(), keys.data(), values.data(), tokens, width, dim);
            // Tuned kernels round keys and values to 16 bits.
            EXPECT_LT(worst_error(got, expected, width), device().kind == Device::scalar ? 1e-5 : 3e-3)
                << tokens << " tokens of " << dim;
        }
    }
}

TEST_P(VisionOps, SlicesOfAStepRunOnlyTheirOpsAndGiveTheBitsOfTheWhole) {
    constexpr int kTokens = 132, kWidth = 64;
    Random random(3);
    Graph graph;
    const Tensor x = input(graph, kWidth);
    const AffineNorm norm{constant("gain", random.normals(kWidth)), constant("bias", random.normals(kWidth)), 1e-6F};
    Tensor y = x;
    for (int block = 0; block < 4; ++block) {
        const Tensor normed = layer_norm(y, norm);
        y = y + full_attention(normed, pointwise(normed, {Curve::tanh_gelu}), y, 32);
    }
    y = output(y);
    const std::unique_ptr<Program> program =
        compile(graph, device(), {.tokens = kTokens, .context = kTokens, .pages = 3});
    program->load({});
    program->write(x.id, random.normals(kTokens * kWidth));
    const int pages[] = {0, 1, 2};
    const Step step{{{.length = kTokens, .pages = pages}}, std::vector<int>(kTokens)};
    const auto result = [&] {
        std::vector<float> rows(size_t{kTokens} * kWidth);
        program->read(y.id, rows);
        return rows;
    };
    program->run(step);
    const std::vector<float> whole = result(), unwritten(whole.size(), 7);
    const size_t ops = program->graph().ops.size();
    for (const size_t length : {1, 3, 11}) {
        program->write(y.id, unwritten);
        for (size_t first = 0; first < ops; first += length) {
            EXPECT_TRUE(result() == unwritten) << first;
            program->run_slice(step, {first, std::min(first + length, ops)});
        }
        EXPECT_TRUE(result() == whole) << length;
    }
}

TEST_P(VisionOps, EachPairTurnsByThePositionOnItsAxis) {
    Graph graph;
    const Tensor x = input(graph, 8);
    const Tensor y = output(join_rows(rope(x, 8, {constant("rates", {1, 0.5, 0.25}), 1, {2, 0, 1}}), 2));
    const std::unique_ptr<Program> program = compile(graph, device(), {.tokens = 2});
    program->load({});
    program->write(x.id, std::vector<float>{1, 1, 1, 0, 0, 0, 7, 8, 1, 1, 1, 0, 0, 0, 7, 8});
    const int pages[] = {0};
    program->run({{{.length = 2, .outputs = 1, .pages = pages}}, {0, 0}, {{5, 3, 2}, {0, 9, 1}}});
    std::vector<float> got(16), expected;
    program->read(y.id, got);
    for (const auto& [a, b, c] : {std::array{2.0F, 2.5F, 0.75F}, {1.0F, 0.0F, 2.25F}})
        expected.insert(expected.end(), {cosf(a), cosf(b), cosf(c), sinf(a), sinf(b), sinf(c), 7, 8});
    EXPECT_LT(worst_error(got, expected, 8), 1e-6);
}

}  // namespace
}  // namespace kerf::test
