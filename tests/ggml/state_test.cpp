// Moving a sequence's state between slots, pages and programs. The oracle is the same backend, never interrupted.
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

constexpr int kWidth = 96, kBefore = 150, kAfter = 30;

// One of each thing that remembers: pages, a ring that has wrapped, a convolution, a delta rule, and an indexer's keys.
struct Remembering {
    Graph graph;
    Random random{11};
    Tensor x = input(graph, kWidth), result;
    std::vector<float> rows = random.normals(size_t{kBefore + kAfter} * kWidth, 1);

    Remembering() {
        DeltaShape delta{2, 2, 12, 24};
        delta.decay = random.constant(2, 0.01F, -0.03F);
        delta.time_bias = random.constant(2);
        const Tensor rates = project(x, 2);
        const Tensor recalled = gated_delta(causal_conv(x, random.constant(kWidth * 4)), rates, rates, delta);
        const BlockScoring scoring{{.size = 4, .chosen = 3}, random.norm(24), random.norm(24), {random.constant(4)}};
        const Tensor selected = select_blocks(x, project(x, 24), scoring);
        const Tensor sparse = restricted(attention(x, x, x, {2, 2, 48, 0.02F}), selected, scoring.blocks);
        result = output(sparse + attention(x, x, x, {2, 2, 48, 0.02F}) + attention(x, x, x, {3, 3, 32, 0.02F, 40}) +
                        project(recalled, kWidth));
    }

    Tensor project(Tensor from, int width) {
        return linear(from, random.projection({Codes::f16}, width, from.width()));
    }

    std::unique_ptr<Program> load(const Device& device, CacheType cache, int slots, int pages) const {
        std::unique_ptr<Program> program = compile(graph, device, {kBefore, 1, slots, 192, pages, cache});
        program->load({});
        return program;
    }

    std::vector<float> run(Program& program, int slot, std::span<const int> pages, int start, int length,
                           const std::atomic<bool>* cancel = nullptr) const {
        program.write(x.id, std::span(rows).subspan(start * kWidth, length * kWidth));
        program.run({{{slot, start, length, 0, pages}}, std::vector<int>(length)}, cancel);
        std::vector<float> got(length * kWidth);
        program.read(result.id, got);
        return got;
    }
};

void move_state(StateOf owner, Program& source, int from, Program& target, int to) {
    std::vector<uint8_t> state(source.state_bytes(owner));
    source.read_state(owner, from, state);
    target.write_state(owner, to, state);
}

TEST_P(EveryBackend, AMovedStateContinuesBitForBit) {
    for (const CacheType cache : {CacheType::f16, CacheType::fp8}) {
        const Remembering model;
        const auto source = model.load(device(), cache, 2, 5), target = model.load(device(), cache, 3, 7);
        ASSERT_EQ(source->state_layout(), target->state_layout());
        const std::vector<int> from = {4, 1, 2}, to = {3, 6, 0};
        model.run(*source, 1, from, 0, kBefore);
        model.run(*target, 2, to, 0, kAfter);  // what was there before must not matter

        move_state(StateOf::slot, *source, 1, *target, 2);
        for (size_t i = 0; i < from.size(); ++i) move_state(StateOf::page, *source, from[i], *target, to[i]);
        model.run(*target, 1, std::vector{1, 2, 5}, 0, kBefore - 7);  // nor what the neighbours do
        EXPECT_EQ(model.run(*target, 2, to, kBefore, kAfter), model.run(*source, 1, from, kBefore, kAfter));
    }
}

TEST_P(EveryBackend, ABlankedStateHasNoTraceOfAnEarlierSequenceAndContinuesBitForBit) {
    const std::vector<int> pages = {2, 0, 1};
    const Remembering model;
    for (const CacheType cache : {CacheType::f16, CacheType::fp8}) {
        for (const int tokens : {2, 37, 64, 91}) {
            const auto fresh = model.load(device(), cache, 1, 3), used = model.load(device(), cache, 1, 3);
            model.run(*used, 0, pages, 0, kBefore);
            const auto blanked = [&](Program& program, StateOf owner) {
                const int index = owner == StateOf::slot ? 0 : pages[(tokens - 1) / kPageTokens];
                std::vector<uint8_t> state(program.state_bytes(owner));
                program.read_state(owner, index, state);
                program.blank_unused(owner, tokens, state);
                if (&program == used.get()) program.write_state(owner, index, state);
                return state;
            };
            for (Program* program : {fresh.get(), used.get()}) model.run(*program, 0, pages, 0, tokens);
            for (const StateOf owner : {StateOf::slot, StateOf::page})
                EXPECT_TRUE(blanked(*used, owner) == blanked(*fresh, owner)) << tokens;
            EXPECT_EQ(model.run(*used, 0, pages, tokens, kAfter), model.run(*fresh, 0, pages, tokens, kAfter));
        }
    }
}

TEST_P(EveryBackend, ACancelledStepLeavesTheProgramUsable) {
    const Remembering model;
    const auto program = model.load(device(), CacheType::f16, 1, 3);
    const std::vector<int> pages = {0, 1, 2};
    const std::vector<float> expected = model.run(*program, 0, pages, 0, kBefore);
    std::atomic<bool> cancel = true;
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { model.run(*program, 0, pages, 0, kBefore, &cancel); }));
    cancel = false;
    EXPECT_EQ(model.run(*program, 0, pages, 0, kBefore, &cancel), expected);
}

TEST_P(TunedBackend, TheStateLayoutTellsCacheTypesApart) {
    const Remembering model;
    EXPECT_NE(model.load(device(), CacheType::f16, 1, 3)->state_layout(),
              model.load(device(), CacheType::fp8, 1, 3)->state_layout());
}

}  // namespace
}  // namespace kerf::test
