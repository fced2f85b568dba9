// What a program promises beside its logits holds for one that spans several devices.
#include <thread>

#include "base/os/host_memory.h"
#include "ggml/multi/mailbox.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

const std::vector<int> kPrompt = {5, 17, 3, 99, 42, 8, 61, 20};
constexpr Capacity kCapacity{.tokens = 8, .slots = 2, .context = 256, .pages = 4};
const std::vector<int> kPages = {2, 0, 3, 1};

// A part that does something else before each step.
class Meddled : public Program {
public:
    Meddled(std::unique_ptr<Program> inner, std::function<void()> meddle)
        : Program(inner->graph(), inner->device(), inner->capacity()),
          inner_(std::move(inner)),
          meddle_(std::move(meddle)) {}

    Footprint footprint() const override { return inner_->footprint(); }
    std::vector<Placement> placements() const override { return inner_->placements(); }
    void load(const LoadProgress& progress) override { inner_->load(progress); }
    void finish() override { inner_->finish(); }
    void keep_drafts(const Step& step, std::span<const int> kept) override { inner_->keep_drafts(step, kept); }
    int mailed_tokens() const override { return inner_->mailed_tokens(); }
    void write(ValueId value, std::span<const float> rows) override { inner_->write(value, rows); }
    void read(ValueId value, std::span<float> rows) override { inner_->read(value, rows); }
    void write_history(int slot, std::span<const uint16_t> history) override { inner_->write_history(slot, history); }

private:
    void execute(const Step& step) override {
        meddle_();
        inner_->run(step, cancel_flag());
    }

    std::unique_ptr<Program> inner_;
    std::function<void()> meddle_;
};

class Loaded {
public:
    // `meddle` is told which part is about to run.
    Loaded(const Model& model, const Partition& partition, const std::function<void(int)>& meddle = {})
        : model_(model.split(partition)) {
        const auto compiler = [&](const Graph& graph, const Device& device, const Capacity& capacity) {
            std::unique_ptr<Program> part = compile(graph, device, capacity);
            if (meddle) part = std::make_unique<Meddled>(std::move(part), [meddle, index = parts] { meddle(index); });
            ++parts;
            return part;
        };
        program = compile_split(model_.split, kCapacity, compiler).program;
        program->load({});
    }

    // The prompt's last logits.
    std::vector<float> logits(int slot = 0, int start = 0, const std::atomic<bool>* cancel = nullptr) const {
        program->run({{{slot, start, 8, 1, kPages}}, kPrompt}, cancel);
        std::vector<float> row(program->graph().values[model_.logits].width);
        program->read(model_.logits, row);
        return row;
    }

    std::vector<int> generate(int count, const Sampling& sampling = {}) const {
        program->write_history(0, std::vector<uint16_t>(program->graph().values[model_.logits].width, kRecent));
        std::vector<int> drawn, next = kPrompt;
        for (int start = 0; std::ssize(drawn) < count; next = {drawn.back()}) {
            const int length = static_cast<int>(next.size());
            program->run({{{0, std::exchange(start, start + length), length, 1, kPages, sampling}}, next});
            float token = 0;
            program->read(model_.sampled, {&token, 1});
            drawn.push_back(static_cast<int>(token));
        }
        return drawn;
    }

    std::unique_ptr<Program> program;
    int parts = 0;

private:
    SplitModel model_;
};

class SplitPrograms : public testing::Test {
protected:
    // Two ranks with a layer whose experts are in RAM, then three with the other layer: six parts.
    static Partition everything() {
        return {std::vector(4, scalar_device(1)), {{{0, 1}, {1, 1}, 1}, {{0, 1, 2}, {2, 1, 1}, 1}}, 1, 3};
    }

    const std::unique_ptr<Model> model_ = Fixture("qwen3_5_moe").describe();
};

TEST_F(SplitPrograms, SampleWithPenaltiesAsOneDeviceDoes) {
    const Sampling sampling{.temperature = 0.8F, .frequency_penalty = 2, .repeat_penalty = 3, .seed = 5};
    EXPECT_EQ(Loaded(*model_, everything()).generate(30, sampling),
              Loaded(*model_, tensor_split(*model_, scalar_device(1), {1})).generate(30, sampling));
}

TEST_F(SplitPrograms, MoveAStateThatContinuesBitForBit) {
    const Loaded source(*model_, everything()), target(*model_, everything());
    ASSERT_EQ(source.program->state_layout(), target.program->state_layout());
    source.logits(0);
    for (const auto& [owner, from, to] : {std::tuple{StateOf::slot, 0, 1}, {StateOf::page, kPages[0], kPages[0]}}) {
        std::vector<uint8_t> state(source.program->state_bytes(owner));
        source.program->read_state(owner, from, state);
        target.program->write_state(owner, to, state);
    }
    EXPECT_EQ(target.logits(1, 8), source.logits(0, 8));
}

// With two KV heads each rank holds one, whatever its share. Only the shares say which.
TEST_F(SplitPrograms, WithOtherSharesHaveAnotherStateLayout) {
    EXPECT_NE(Loaded(*model_, tensor_split(*model_, scalar_device(1), {1, 1, 1})).program->state_layout(),
              Loaded(*model_, tensor_split(*model_, scalar_device(1), {1, 1, 1.01})).program->state_layout());
}

TEST_F(SplitPrograms, ReportTheErrorOfWhicheverPartFailsAndStayUsable) {
    int failing = -1;
    const Loaded loaded(*model_, everything(), [&](int part) {
        if (part == failing) throw Error(Status::device, "part {} fell off the bus", part);
    });
    const std::vector<float> expected = loaded.logits();
    ASSERT_EQ(loaded.parts, 6);
    for (int part = 0; part < loaded.parts; ++part) {
        failing = part;
        EXPECT_TRUE(fails_with(Status::device, {text("part {} fell", part)}, [&] { loaded.logits(); }));
        failing = -1;
        EXPECT_EQ(loaded.logits(), expected);
    }
}

TEST_F(SplitPrograms, AreCancelledWhileSomePartsAlreadyWaitAndStayUsable) {
    std::atomic<bool> cancel = false;
    int late = -1;
    const Loaded loaded(*model_, everything(), [&](int part) {
        if (part != late) return;
        std::this_thread::sleep_for(5ms);
        cancel = true;
    });
    const std::vector<float> expected = loaded.logits();
    for (int part = 0; part < loaded.parts; ++part) {
        late = part;
        EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { loaded.logits(0, 0, &cancel); }));
        late = -1;
        cancel = false;
        EXPECT_EQ(loaded.logits(0, 0, &cancel), expected);
    }
}

// As a card does in a long prefill: it holds the experts' weights for the step, and sends no mail.
class Streaming final : public Meddled {
public:
    Streaming(Graph graph, const Capacity& capacity)
        : Meddled(compile(without_tickets(std::move(graph)), scalar_device(1), capacity), [] {}) {}
    int mailed_tokens() const override { return 2; }

private:
    static Graph without_tickets(Graph graph) {
        for (Op& op : graph.ops)
            if (auto* experts = std::get_if<op::Experts>(&op)) experts->ticket = {};
        return graph;
    }
};

TEST_F(SplitPrograms, LeaveTheCpuOutOfStepsTooLongForTheMail) {
    const SplitModel model = model_->split({{scalar_device(1), cpu_device(1)}, {{{0}, {1}, 2}}, 2, 1});
    const CompiledSplit compiled =
        compile_split(model.split, kCapacity, [](const Graph& graph, const Device& device, const Capacity& capacity) {
            return device.kind == Device::cpu ? compile(graph, device, capacity)
                                              : std::make_unique<Streaming>(graph, capacity);
        });
    EXPECT_EQ(compiled.parts[1][0]->capacity().tokens, 2);
    Mailbox& mailbox = *model.split.stages[0].mailbox;
    const HostMemory memory(mailbox.bytes(2));
    mailbox.open(memory.data(), 2);
    compiled.program->load({});
    compiled.program->run({{{0, 0, 8, 1, kPages}}, kPrompt});
    std::vector<float> logits(model_->info().vocabulary);
    compiled.program->read(model.logits, logits);
    EXPECT_EQ(logits, Loaded(*model_, tensor_split(*model_, scalar_device(1), {1})).logits());
}

TEST_F(SplitPrograms, RefuseATokenThatNoRankHolds) {
    const Loaded loaded(*model_, everything());
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"101", "0 to 100"}, [&] {
        loaded.program->run({{{0, 0, 1, 1, kPages}}, {101}});
    }));
}

TEST_F(SplitPrograms, ReportOneProgressAndCanBeCancelledWhileLoading) {
    const Split split = model_->split(everything()).split;
    const std::unique_ptr<Program> program = compile_split(split, kCapacity).program;
    uint64_t last = 0;
    program->load([&](uint64_t done, uint64_t total) {
        EXPECT_GE(done, std::exchange(last, done));
        EXPECT_EQ(total, program->footprint().weights);
    });
    EXPECT_EQ(last, program->footprint().weights);
    const auto cancel = [](uint64_t done, uint64_t total) {
        if (2 * done > total) throw Error(Status::cancelled, "cancelled");
    };
    EXPECT_TRUE(fails_with(Status::cancelled, {},
                           [&] { compile_split(model_->split(everything()).split, kCapacity).program->load(cancel); }));
}

TEST_P(TunedBackend, ASplitDrawsTheSameGreedyTokensWhateverDelaysItsRanks) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5_moe").describe();
    std::atomic<uint64_t> draws = 0;
    const Loaded loaded(*model, tensor_split(*model, device(), {1, 1, 1}),
                        [&](int) { std::this_thread::sleep_for(std::chrono::microseconds(mix_bits(++draws) % 300)); });
    const bool card = device().kind == Device::cuda;
    const std::vector<int> first = loaded.generate(card ? 200 : 20);
    for (int run = 1; run < (card ? 20 : 3); ++run) EXPECT_EQ(loaded.generate(static_cast<int>(first.size())), first);
}

}  // namespace
}  // namespace kerf::test
