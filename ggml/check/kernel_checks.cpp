#include "ggml/check/kernel_checks.h"

#include <cmath>

#include "base/error.h"
#include "ggml/check/random_weights.h"
#include "ggml/check/row_errors.h"
#include "ggml/check/trial.h"
#include "ggml/multi/link.h"

namespace kerf {
namespace {

constexpr int kWidth = 512;
constexpr WeightType kQ4K{Codes::int4, Scales::two_level, Offsets::minimum, 32};

// Of two products in a row, with activations in 16 bits and in 8. The other ops round no more than the first.
constexpr double kTolerance = 4e-3, kRoundedTolerance = 5e-2;

// A graph under construction, with random weights.
struct Subject {
    Graph graph;
    std::vector<Tensor> inputs;
    Random random{2};

    Tensor input(int width) { return inputs.emplace_back(kerf::input(graph, width)); }

    Mlp mlp(const WeightType& type, int hidden) {
        return {.gate = random.projection(type, hidden, kWidth),
                .up = random.projection(type, hidden, kWidth),
                .down = random.projection(type, kWidth, hidden, true)};
    }

    Tensor products(const WeightType& type) {
        const Mlp weights = mlp(type, kWidth);
        const Tensor x = rms_norm(input(kWidth), random.norm(kWidth));
        const Tensor gate = linear(x, weights.gate), up = linear(x, weights.up);
        return linear(gated({Gating::swiglu}, gate, up), weights.down);
    }

    Tensor act_order_product() {
        const WeightType gptq{Codes::int4, Scales::f16, Offsets::zero_point, 128};
        return linear(input(kWidth), Projection{random.reordered_weight(gptq, kWidth, kWidth)});
    }

    Tensor mixture() {
        constexpr int kExperts = 4, kHidden = 256;
        std::vector<Mlp> routed(kExperts);
        for (Mlp& expert : routed) expert = mlp(kQ4K, kHidden);
        const Tensor x = input(kWidth), logits = input(kExperts), shared_gate = input(1);
        return experts(x, route(logits, 2, true), routed, {Gating::swiglu}, mlp(kQ4K, kHidden), shared_gate);
    }

    Tensor attend(int head_dim, int window) {
        const AttentionShape shape{.heads = 8,
                                   .kv_heads = 2,
                                   .head_dim = head_dim,
                                   .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                                   .window = window,
                                   .sinks = window ? random.constant(8) : nullptr};
        const Rotary rotary{random.constant(head_dim / 4, 0.1F)};
        const Tensor q = rope(input(8 * head_dim), head_dim, rotary), k = rope(input(2 * head_dim), head_dim, rotary);
        return attention(q, k, input(2 * head_dim), shape);
    }

    Tensor attend_sparsely() {
        const BlockScoring scoring{
            {.size = 16, .chosen = 8}, random.norm(64), random.norm(64), {random.constant(16, 0.1F)}};
        const Tensor q = input(4 * 64), selected = select_blocks(q, input(64), scoring);
        return restricted(attend(128, 0), selected, scoring.blocks);
    }

    Tensor attend_to_all() {
        const Tensor q = input(4 * 72), k = input(4 * 72), v = input(4 * 72);
        const AffineNorm norm{random.constant(4 * 72), random.constant(4 * 72), 1e-6F};
        return layer_norm(full_attention(q, k, v, 72), norm);
    }

    Tensor mix_streams() {
        constexpr int kStreams = 4, kRank = 64;
        const StreamMixer mixer{.streams = kStreams,
                                .norm = random.norm(kWidth),
                                .down = random.projection({Codes::f16}, kRank, kWidth),
                                .up = random.projection({Codes::f16}, kWidth, kRank),
                                .inject = random.projection({Codes::f16}, kStreams, kWidth)};
        const Tensor x = input(kWidth);
        const StreamReading reading = read_streams(x, mixer);
        return read_streams(write_streams(x, reading.x, reading.gates), mixer).x;
    }

    // Large enough for cuBLAS, on the cards that use it.
    Tensor large_product() { return linear(input(2 * kWidth), random.projection(kQ4K, kWidth, 2 * kWidth)); }

    Tensor delta_rule() {
        constexpr int kChannels = 8 * 128;
        const DeltaShape shape{.key_heads = 2,
                               .value_heads = 4,
                               .key_dim = 128,
                               .value_dim = 128,
                               .decay = random.constant(4, 0.01F, -0.1F),
                               .time_bias = random.constant(4)};
        const Tensor qkv = causal_conv(input(kChannels), random.constant(4 * kChannels, 0.5F));
        const Tensor b = input(4), a = input(4);
        return gated_delta(qkv, b, a, shape);
    }
};

struct Family {
    std::string name;
    std::function<Tensor(Subject&)> build;
    bool may_round = false;
    Trial trial{{150, 1, 5, 12, 24, 40, 1}};
};

std::vector<Family> families() {
    constexpr std::pair<const char*, WeightType> kTypes[] = {
        {"Q4_K", kQ4K},
        {"Q6_K", {Codes::int6, Scales::two_level, Offsets::none, 16}},
        {"Q8_0", {Codes::int8, Scales::f16, Offsets::none, 32}},
        {"IQ3_S", {Codes::iq3_s, Scales::two_level, Offsets::none, 32}},
        {"IQ2_XS", {Codes::iq2_xs, Scales::two_level, Offsets::none, 16}},
        {"MXFP4", {Codes::e2m1, Scales::e8m0, Offsets::none, 32}},
        {"FP8", {Codes::e4m3}},
        {"BF16", {Codes::bf16}}};
    std::vector<Family> all;
    for (const auto& type : kTypes)
        all.push_back({text("{} products", type.first), [type](Subject& s) { return s.products(type.second); }, true});
    all.insert(all.end(), {{"act-order GPTQ product", &Subject::act_order_product, true},
                           {"a long step's product", &Subject::large_product, true, Trial({520})},
                           {"experts", &Subject::mixture, true},
                           {"attention", [](Subject& s) { return s.attend(256, 0); }},
                           {"windowed attention", [](Subject& s) { return s.attend(64, 100); }},
                           // Few tokens have a choice of blocks, since rounding could tip one.
                           {"sparse attention", &Subject::attend_sparsely, false, Trial({130, 1, 5, 12, 1, 8, 1})},
                           {"a vision tower's attention", &Subject::attend_to_all},
                           {"delta rule", &Subject::delta_rule},
                           {"taking drafts back", &Subject::delta_rule, false, Trial({5, 8, 1, 16, 1}, 4)},
                           {"stream mixers", &Subject::mix_streams},
                           {"sampling", [](Subject& s) { return sample(select_outputs(s.input(5000))); }}});
    return all;
}

template <class Measure>
Deviation deviation_of(double tolerance, Measure error) {
    try {
        return {.error = error(), .tolerance = tolerance};
    } catch (const Error& failure) {
        return {.failure = failure.what()};
    }
}

// Each rank adds the inputs of both to a running total, `sums` times. `whole` has the two inputs and then the total.
Split chain_of_sums(const Device& a, const Device& b, int width, int sums) {
    Split split{.devices = {a, b}};
    const Tensor inputs[] = {input(split.whole, width), input(split.whole, width)};
    Tensor whole_total = inputs[0] + inputs[1];
    for (int sum = 1; sum < sums; ++sum) whole_total = whole_total + inputs[0] + inputs[1];
    output(whole_total);
    Split::Stage& stage = split.stages.emplace_back();
    stage.link = std::make_shared<Link>(split.devices);
    for (int rank = 0; rank < 2; ++rank) {
        Split::Part& part = stage.ranks.emplace_back();
        part.device = rank;
        const Tensor x = input(part.graph, width);
        Tensor total;
        for (int sum = 0; sum < sums; ++sum) total = all_reduce({stage.link, rank}, x, total);
        part.ports = {{inputs[rank].id, x.id}, {whole_total.id, output(total).id}};
    }
    return split;
}

}  // namespace

std::vector<KernelCheck> check_kernels(const std::vector<Device>& devices, const Compiler& compiler) {
    std::vector<KernelCheck> checks;
    for (const Family& family : families()) {
        Subject subject;
        const Tensor result = output(family.build(subject));
        const auto run = [&](const Compiler& with, const Device& device) {
            return family.trial.run(*with(subject.graph, device, family.trial.capacity()), subject.inputs, result);
        };
        const std::vector<float> expected = run(compile, scalar_device());
        KernelCheck& check = checks.emplace_back(KernelCheck{family.name});
        for (const Device& device : devices) {
            const bool rounds = family.may_round && (device.kind == Device::cpu || device.int8_activations);
            check.by_device.push_back(deviation_of(rounds ? kRoundedTolerance : kTolerance, [&] {
                return worst_error(run(compiler, device), expected, result.width());
            }));
        }
    }
    return checks;
}

LinkCheck check_link(const Device& a, const Device& b, const Compiler& compiler) {
    constexpr int kSumWidth = 4096, kSums = 16, kLongStep = 512, kBytesPerValue = 2;
    constexpr double kLinkTolerance = 2e-4;  // a group's values share 15 bits
    const Trial trial({1, kLongStep, 3});
    Split split = chain_of_sums(a, b, kSumWidth, kSums);
    const std::vector<Tensor> inputs = {{&split.whole, 0}, {&split.whole, 1}};
    const Tensor total{&split.whole, split.stages[0].ranks[0].ports[1].whole};
    const std::vector<float> expected =
        trial.run(*compile(split.whole, scalar_device(), trial.capacity()), inputs, total);
    LinkCheck check;
    check.deviation = deviation_of(kLinkTolerance, [&] {
        const std::unique_ptr<Program> program = compile_split(split, trial.capacity(), compiler).program;
        const double error = worst_error(trial.run(*program, inputs, total), expected, kSumWidth);
        const std::vector<double> seconds = trial.seconds(*program, 3);
        check.warnings = program->warnings();
        check.token_seconds = seconds[0] / kSums;
        check.bytes_per_second = 1.0 * kSums * kLongStep * kSumWidth * kBytesPerValue / seconds[1];
        return error;
    });
    return check;
}

}  // namespace kerf
