// Linear layers, embeddings and experts, for every weight type and at awkward sizes.
#include <algorithm>

#include "base/numeric.h"
#include "base/text.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {

KERF_INSTANTIATE_BACKENDS(EveryBackend, true);
KERF_INSTANTIATE_BACKENDS(TunedBackend, false);

namespace {

// The tuned backends, and a card that rounds activations to 8 bits.
class Products : public BackendTest {};
KERF_INSTANTIATE_BACKENDS(Products, false);
INSTANTIATE_TEST_SUITE_P(rounded, Products, ::testing::Values("cuda_int8"),
                         [](const auto& backend) { return backend.param; });

// For one matrix product. The CPU rounds activations to 8 bits in blocks of 32 for most quantized types, as a card may,
// which costs 0.6% on normal data and 1% on gated data. Otherwise CUDA rounds both operands to f16: 0.03% each, and
// more where an offset nearly cancels a scaled code. The bounds leave a factor of about 2.5 for unlucky rows.
double tolerance(const Device& device, const WeightType& type) {
    const bool has_integers = !is_float(type.codes) && type.codes != Codes::e4m3;
    if (has_integers && (device.kind == Device::cpu || device.int8_activations)) return 2.5e-2;
    return device.kind == Device::cuda ? 2e-3 : 1e-5;
}

// A row of a few outputs can be near zero by chance, where its relative error says nothing. So errors are measured
// against outputs of at least the size that these unit-gain weights give on average.
double error_at_unit_gain(const std::vector<float>& got, const std::vector<float>& expected, size_t width) {
    double worst = 0;
    for (size_t row = 0; row < got.size(); row += width) {
        double difference = 0, size = 0;
        for (size_t i = row; i < row + width; ++i) {
            difference += (got[i] - expected[i]) * (got[i] - expected[i]);
            size += expected[i] * expected[i];
        }
        if (std::isnan(difference)) return INFINITY;
        worst = std::max(worst, std::sqrt(difference / std::max({size, static_cast<double>(width), 8.0})));
    }
    return worst;
}

int fitting_width(const WeightType& type, int width) {
    return is_grid(type.codes) ? round_up(width, kSuperGroup) : width;
}

// Codes are drawn first, so that each kind is met as often as the others however many scale types it has.
WeightType random_type(Random& random) {
    const auto codes = static_cast<Codes>(random.between(0, static_cast<int>(kLastCodes)));
    const bool two_level = random.between(0, 3) == 0;
    for (int tries = 0;; ++tries) {
        const WeightType& type = all_weight_types()[random.bits() % all_weight_types().size()];
        if (type.codes == codes && (!two_level || type.scales == Scales::two_level || tries > 2000)) return type;
    }
}

Projection random_projection(Random& random, const WeightType& type, int rows, int inputs, bool reordered, bool bias) {
    reordered = reordered || inputs != fitting_width(type, inputs);
    return {reordered ? random.reordered_weight(type, rows, inputs) : random.weight(type, rows, inputs),
            bias ? random.constant(rows, 0.5F) : nullptr};
}

// Kernels are cut to fit the card, so cases describe it with other multiprocessors, and a GeForce card's shared memory.
Device resized(Device device, int seed) {
    constexpr std::array kCounts = {82, 132, 1, 28, 170};
    if (device.kind != Device::cuda) return device;
    device.multiprocessors = kCounts[seed % kCounts.size()];
    if (seed / kCounts.size() % 2) device.shared_memory = std::min(device.shared_memory, 101376);
    return device;
}

int random_token_count(Random& random) {
    const int kind = random.between(0, 19);
    return kind < 5    ? 1
           : kind < 11 ? random.between(2, 8)
           : kind < 14 ? random.between(9, 16)
           : kind < 19 ? random.between(17, 70)
                       : random.between(71, 300);
}

TEST_P(EveryBackend, LinearMatchesTheFormulaForEveryWeightType) {
    Random random(1);
    for (const WeightType& type : all_weight_types()) {
        const int rows = 37, cols = fitting_width(type, 331);
        const std::vector<int> steps = {1, 3, 11};
        Graph graph;
        const Tensor x = input(graph, cols);
        const Projection projection = random.projection(type, rows, cols, true);
        const std::vector<float> data = random.normals(15 * cols), w = dequantize(*projection.weight),
                                 bias = projection.bias->read();
        std::vector<float> expected;
        for (int token = 0; token < 15; ++token) {
            for (int row = 0; row < rows; ++row) {
                double sum = bias[row];
                for (int col = 0; col < cols; ++col) sum += double{w[row * cols + col]} * data[token * cols + col];
                expected.push_back(static_cast<float>(sum));
            }
        }
        const std::vector<float> got = run_sequence(device(), linear(x, projection), steps, {{x.id, data}});
        EXPECT_LT(worst_error(got, expected, rows), tolerance(device(), type)) << type.name();
    }
}

TEST_P(EveryBackend, EmbedGivesTheRowsOfEveryWeightType) {
    Random random(2);
    const std::vector<int> tokens = {0, 40, 17, 17, 8, 31, 32};
    for (const WeightType& type : all_weight_types()) {
        const int cols = fitting_width(type, 83);
        const WeightPtr table =
            random.between(0, 3) ? random.weight(type, 41, cols) : random.reordered_weight(type, 41, cols);
        const std::vector<float> w = dequantize(*table);
        std::vector<float> expected;
        for (const int token : tokens) expected.insert(expected.end(), &w[token * cols], &w[token * cols] + cols);
        Graph graph;
        const std::vector<float> got = run_sequence(device(), embed(graph, table), {1, 6}, {}, tokens);
        EXPECT_LT(worst_error(got, expected, cols), device().kind == Device::cuda ? 2e-3 : 1e-6) << type.name();
    }
}

TEST_P(Products, LinearKeepsItsAccuracyForTinyAndHugeNumbers) {
    Random random(3);
    for (const WeightType& type : {WeightType{Codes::bf16}, WeightType{Codes::int4, Scales::f32, Offsets::none, 32}}) {
        for (const float size : {1e-12F, 1e9F}) {  // both far outside the range of f16
            WeightRows rows = random.rows(type, 48, 320);
            for (float& scale : rows.scales) scale *= size;
            Graph graph;
            const Tensor x = input(graph, 320), y = linear(x, {weight_from_rows("w", rows)});
            const std::vector<float> data = random.normals(302 * 320, size);
            const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 21, 280}, {{x.id, data}}); };
            EXPECT_LT(worst_error(run(device()), run(scalar_device()), 48), tolerance(device(), type))
                << type.name() << " at " << size;
        }
    }
}

TEST_P(EveryBackend, ANanStaysInItsOwnTokenAndZerosStayZero) {
    Random random(4);
    for (const int tokens : {3, 11, 20, 280}) {
        Graph graph;
        const Tensor x = input(graph, 100);
        const Tensor y = linear(x, random.projection({Codes::int4, Scales::f16, Offsets::none, 32}, 20, 100));
        std::vector<float> data(tokens * 100);
        data[199] = NAN;
        const std::vector<float> got = run_sequence(device(), y, {tokens}, {{x.id, data}});
        for (int i = 0; i < tokens * 20; ++i)
            ASSERT_TRUE(i / 20 == 1 ? std::isnan(got[i]) : got[i] == 0) << tokens << " tokens, at " << i;
    }
}

// Each case first runs a full step of NaN, which poisons every buffer and all the padding in it.
void expect_same_as_scalar(const Device& device, Tensor x, Tensor result, int tokens, Runner::Inputs inputs,
                           const std::vector<float>& data, double limit) {
    const Capacity capacity{.tokens = tokens, .outputs = tokens, .context = 2 * tokens};
    Runner tuned(*output(result).graph, device, capacity), oracle(*result.graph, scalar_device(1), capacity);
    const std::vector<float> poison(data.size(), NAN);
    inputs[x.id] = poison;
    tuned.step({{0, tokens}}, inputs, result);
    inputs[x.id] = data;
    EXPECT_LT(error_at_unit_gain(tuned.step({{0, tokens}}, inputs, result), oracle.step({{0, tokens}}, inputs, result),
                                 result.width()),
              limit);
}

TEST_P(Products, RandomLinearLayersMatchTheScalarKernel) {
    for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
        Random random(seed);
        const WeightType type = random_type(random);
        const bool reordered = random.between(0, 5) == 0, large = random.between(0, 30) == 0;
        const int tokens = random_token_count(random), rows = random.between(1, large ? 2500 : 150);
        const int cols = fitting_width(type, random.between(1, large ? 1200 : 600));
        SCOPED_TRACE(text("seed {}: {}, M {}, N {}, K {}", seed, type.name(), tokens, rows, cols));
        Graph graph;
        const Tensor x = input(graph, cols);
        const Tensor y = linear(x, random_projection(random, type, rows, cols, reordered, random.between(0, 1)));
        expect_same_as_scalar(resized(device(), seed), x, y, tokens, {}, random.normals(tokens * cols),
                              tolerance(device(), type));
    }
}

TEST_P(Products, RandomExpertLayersMatchTheScalarKernel) {
    for (int seed = 0; seed < 600 && !HasFailure(); ++seed) {
        Random random(seed);
        const WeightType type = random_type(random);
        const bool mixed = random.between(0, 4) == 0, reordered = random.between(0, 5) == 0,
                   bias = random.between(0, 1);
        const bool many = seed % 29 == 0, wide = seed % 23 == 1;
        const int tokens = random_token_count(random), count = random.between(1, many ? 300 : 12),
                  chosen = random.between(1, std::min(count, many ? 18 : 10));
        const int width = fitting_width(type, random.between(1, wide ? 900 : 200)),
                  hidden = fitting_width(type, random.between(1, wide ? 700 : 150));
        SCOPED_TRACE(text("seed {}: {}, M {}, {} of {} experts, {} x {}", seed, type.name(), tokens, chosen, count,
                          width, hidden));
        double limit = 0;
        const auto matrix = [&](int rows, int inputs) {
            const WeightType own = mixed ? random_type(random) : type;
            limit = std::max(limit, 2 * tolerance(device(), own));  // three products, two of them multiplied together
            return random_projection(random, own, rows, inputs, reordered, bias);
        };
        const auto mlp = [&](int size) { return Mlp{matrix(size, width), matrix(size, width), matrix(width, size)}; };
        std::vector<Mlp> routed(count);
        for (Mlp& expert : routed) expert = mlp(hidden);
        const Gating gating = random.between(0, 2) ? Gating{seed % 3 ? Gating::swiglu : Gating::geglu}
                                                   : Gating{Gating::clamped_swiglu, 1.5F};

        Graph graph;
        const Tensor x = input(graph, width), logits = input(graph, count), shared_gate = input(graph, 1);
        const bool whole_block = random.between(0, 1);
        const Tensor in = whole_block ? rms_norm(x, random.norm(width)) : x;
        const Routing routing = route(logits, chosen, random.between(0, 1));
        Tensor y = random.between(0, 1) ? experts(in, routing, routed, gating)
                                        : experts(in, routing, routed, gating,
                                                  mlp(fitting_width(type, random.between(1, 200))), shared_gate);
        if (whole_block) y = x + y;
        std::vector<float> scores = random.normals(tokens * count);
        const std::vector<float> gates = random.normals(tokens);
        if (seed % 4 == 0) {  // ties, which every block that routes must break alike
            for (float& score : scores) score = std::round(score);
        }
        expect_same_as_scalar(resized(device(), seed), x, y, tokens, {{logits.id, scores}, {shared_gate.id, gates}},
                              random.normals(tokens * width), limit);
    }
}

TEST_P(Products, FusedProloguesAndEpiloguesMatchTheSeparateOps) {
    for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
        Random random(seed);
        const int head = random.between(0, 1) ? 1 << random.between(3, 8) : random.between(2, 50);
        const int width = head * random.between(1, 4), hidden = random.between(8, 200),
                  tokens = random_token_count(random);
        SCOPED_TRACE(text("seed {}: M {}, width {} in heads of {}, hidden {}", seed, tokens, width, head, hidden));
        double limit = 0;
        const auto matrix = [&](int rows, int inputs) {
            const WeightType type = random_type(random);
            limit = std::max(limit, 2 * tolerance(device(), type));
            return random_projection(random, type, rows, inputs, random.between(0, 7) == 0, random.between(0, 1));
        };
        Graph graph;
        const Tensor x = input(graph, width), normed = rms_norm(x, random.norm(width));
        Tensor inner;
        if (seed % 2) {  // an MLP: a norm, a pair and a residual
            const Tensor gate = linear(normed, matrix(hidden, width)), up = linear(normed, matrix(hidden, width));
            inner = gated({seed % 3 ? Gating::swiglu : Gating::geglu}, gate, up);
        } else {  // a delta-net block without its rule: joined parts, a convolution, a norm per head and an input gate
            const Tensor mixed = causal_conv(linear(normed, matrix(width, width)), random.constant(4 * width, 0.5F));
            const Tensor gate = linear(normed, matrix(width, width));
            const Tensor values = mixed + linear(normed, matrix(width, width)) + x;
            inner = gated({seed % 10 == 0 ? Gating::geglu
                           : seed % 4     ? Gating::swiglu
                                          : Gating::glu},
                          gate, seed % 3 ? rms_norm(values, random.norm(head)) : values);
        }
        const Tensor y = x + linear(inner, matrix(width, inner.width()));
        const std::vector<float> data = random.normals((tokens + 3) * width);
        const auto run = [&](const Device& on) { return run_sequence(on, y, {tokens, 1, 2}, {{x.id, data}}); };
        EXPECT_LT(error_at_unit_gain(run(resized(device(), seed)), run(scalar_device(1)), width), limit);
    }
}

TEST_P(TunedBackend, ARouterAndTheGateBesideItMatchTheScalarKernel) {
    for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
        Random random(seed);
        const WeightType type = seed % 2 ? random_type(random) : WeightType{Codes::f32};
        const int width = fitting_width(type, seed % 5 ? 4 * random.between(1, 800) : random.between(1, 300));
        const int count = random.between(1, 300), tokens = random.between(1, seed % 4 < 2 ? 9 : 70);
        SCOPED_TRACE(text("seed {}: {}, M {}, N {}, K {}", seed, type.name(), tokens, count, width));
        Graph graph;
        const Tensor x = input(graph, width), in = seed % 3 ? rms_norm(x, random.norm(width)) : x;
        const Tensor logits = output(linear(in, random.projection(type, count, width, random.between(0, 1))));
        const Tensor gate = output(linear(in, random.projection(type, 1, width)));
        output(route(logits, 1, true).ids);
        for (const Tensor& result : {logits, gate})
            expect_same_as_scalar(device(), x, result, tokens, {}, random.normals(tokens * width),
                                  tolerance(device(), type));
    }
}

TEST_P(TunedBackend, WideLayersMatchTheScalarKernel) {
    Random random(5);
    const WeightType type{Codes::int4, Scales::f16, Offsets::none, 128};
    for (const auto& [rows, cols] : {std::pair{70, 12288}, {40, 70000}, {80000, 72}, {2880, 2112}}) {
        Graph graph;
        const Tensor x = input(graph, cols),
                     y = linear(rms_norm(x, random.norm(cols)), random.projection(type, rows, cols));
        const std::vector<float> data = random.normals(39 * cols);
        const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 2, 8, 12, 16}, {{x.id, data}}); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device()), rows), tolerance(device(), type))
            << rows << " x " << cols;
    }
}

// A card's GEMV splits rows this long, and leaves the epilogue to the kernel that adds the parts.
TEST_P(TunedBackend, ShortStepsWithLongRowsMatchTheScalarKernelWithEveryEpilogue) {
    for (int seed = 0; seed < 64 && !HasFailure(); ++seed) {
        Random random(seed);
        const WeightType type = random_type(random), other = seed % 3 ? type : random_type(random);
        const int tokens = random.between(2, 8), rows = random.between(17, 60);
        const int cols = fitting_width(type, fitting_width(other, 49152 / tokens + random.between(1, 6000)));
        SCOPED_TRACE(text("seed {}: {} and {}, M {}, N {}, K {}", seed, type.name(), other.name(), tokens, rows, cols));
        const bool reordered = random.between(0, 4) == 0;
        Graph graph;
        const Tensor x = input(graph, cols), in = random.between(0, 1) ? rms_norm(x, random.norm(cols)) : x;
        const auto product = [&](const WeightType& own) {
            return linear(in, random_projection(random, own, rows, cols, reordered, random.between(0, 1)));
        };
        const Tensor first = product(type), second = product(other);
        const Tensor y = seed % 4 == 0   ? first + second  // the one is the other's residual
                         : seed % 4 == 1 ? gated({Gating::swiglu}, first, second)
                         : seed % 4 == 2
                             ? gated({Gating::geglu}, first, second)
                             : gated({Gating::glu}, causal_conv(first, random.constant(4 * rows, 0.5F)), second);
        const std::vector<float> data = random.normals(2 * tokens * cols);
        const auto run = [&](const Device& on) { return run_sequence(on, y, {tokens, tokens}, {{x.id, data}}); };
        EXPECT_LT(error_at_unit_gain(run(resized(device(), seed)), run(scalar_device(1)), rows),
                  2 * std::max(tolerance(device(), type), tolerance(device(), other)));
    }
}

// Rows this long get a copy of the table for each lane, on a card with the shared memory for it.
TEST_P(TunedBackend, WideLayersOfSmallFormatsMatchTheScalarKernel) {
    constexpr int kRows = 40, kCols = 8448;
    Random random(6);
    for (const SmallFormat& format : kSmallFormats) {
        Graph graph;
        const Tensor x = input(graph, kCols), y = linear(x, random.projection(format.type, kRows, kCols));
        const std::vector<float> data = random.normals(16 * kCols);
        const auto run = [&](const Device& on) { return run_sequence(on, y, {1, 2, 4, 9}, {{x.id, data}}); };
        EXPECT_LT(worst_error(run(device()), run(scalar_device()), kRows), tolerance(device(), format.type))
            << format.name;
    }
}

}  // namespace
}  // namespace kerf::test
