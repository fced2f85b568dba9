// The ranks of a tensor split on cards, by every route. They take all cards of the machine in turn.
#include <cstdlib>
#include <thread>

#include "base/os/machine.h"
#include "ggml/cuda/link/watched_parts.h"
#include "ggml/cuda/link/wire.h"
#include "ggml/multi/link.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// Each rank has an input of its own, and gives a result or an empty Tensor.
class Ranks {
public:
    using Build = std::function<Tensor(const Rank& rank, Tensor x)>;

    Ranks(const std::vector<Device>& devices, const std::vector<int>& widths, const Build& build) {
        split.devices = devices;
        Split::Stage& stage = split.stages.emplace_back();
        stage.link = std::make_shared<Link>(devices);
        for (int index = 0; index < std::ssize(devices); ++index) {
            Split::Part& part = stage.ranks.emplace_back();
            part.device = index;
            const auto expose = [&](Tensor own) {
                split.whole.values.push_back(part.graph.values[output(own).id]);
                part.ports.push_back({static_cast<ValueId>(split.whole.values.size()) - 1, own.id});
                return Tensor{&split.whole, part.ports.back().whole};
            };
            const Tensor x = input(part.graph, widths[index]), result = build({stage.link, index}, x);
            inputs.push_back(expose(x));
            if (result.graph) results.push_back(expose(result));
        }
    }

    // One step on random inputs, which are left in `given`. Returns every rank's result.
    std::vector<std::vector<float>> step(Runner& runner, const std::vector<Runner::Feed>& feeds) {
        size_t tokens = 0;
        for (const Runner::Feed& feed : feeds) tokens += feed.length;
        Runner::Inputs values;
        given.resize(inputs.size());
        for (size_t rank = 0; rank < inputs.size(); ++rank)
            values[inputs[rank].id] = given[rank] = random_.normals(tokens * inputs[rank].width());
        std::vector<std::vector<float>> got(results.size(), runner.step(feeds, values, results[0]));
        for (size_t rank = 1; rank < results.size(); ++rank) runner.program().read(results[rank].id, got[rank]);
        return got;
    }

    Split split;
    std::vector<Tensor> inputs, results;
    std::vector<std::vector<float>> given;

private:
    Random random_{1};
};

constexpr Capacity kCapacity{.tokens = 600, .outputs = 600, .slots = 8, .context = 1024};

// Captured steps of one and of eight sequences, among steps that go by the copy engines in one piece and in several.
const std::vector<std::vector<Runner::Feed>> kSteps = {
    {{0, 1}}, {{0, 600}}, {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}, {5, 1}, {6, 1}, {7, 1}},
    {{0, 3}}, {{0, 1}},   {{0, 1}}};

class CardExchange : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        Device first;
        require_card(first);
        if (IsSkipped() || HasFailure()) return;
        cards_ = cuda_devices();
        std::erase_if(cards_, [](const Device& card) { return !card.unusable.empty(); });
        before_ = environment("KERF_CUDA_LINK").value_or("");
        setenv("KERF_CUDA_LINK", GetParam().c_str(), 1);
    }

    void TearDown() override {
        if (!cards_.empty()) setenv("KERF_CUDA_LINK", before_.c_str(), 1);
    }

    std::vector<Device> cards(int ranks) const {
        std::vector<Device> chosen(ranks);
        for (int rank = 0; rank < ranks; ++rank) chosen[rank] = cards_[rank % cards_.size()];
        return chosen;
    }

private:
    std::vector<Device> cards_;
    std::string before_;
};

INSTANTIATE_TEST_SUITE_P(, CardExchange, testing::Values("", "host", "events", "host,events"), [](const auto& route) {
    return std::string(route.param.starts_with("host") ? "host" : "best") +
           (route.param.ends_with("events") ? "_events" : "") + "_cuda";
});

// Three sums in a row reuse both buffers, and the last rank's share of the second is empty.
Tensor three_sums(const Rank& rank, Tensor x) {
    const Tensor first = all_reduce(rank, x);
    const Tensor second = all_reduce(rank, rank.index == rank.link->ranks() - 1 ? Tensor{} : x, first);
    return all_reduce(rank, x, second);
}

template <class Values>
std::vector<float> as_sent(std::vector<float> part) {
    for (size_t first = 0; first < part.size(); first += Values::kValues) {
        const size_t count = std::min<size_t>(Values::kValues, part.size() - first);
        float values[Values::kValues] = {};
        std::copy_n(&part[first], count, values);
        for (size_t i = 0; i < count; ++i) part[first + i] = Values::of(values)[static_cast<int>(i)];
    }
    return part;
}

void expect_three_sums(Ranks& ranks, Runner& runner, const std::vector<Runner::Feed>& feeds) {
    const std::vector<std::vector<float>> got = ranks.step(runner, feeds);
    const bool spins = !environment("KERF_CUDA_LINK").value_or("").ends_with("events") &&
                       got[0].size() <= size_t{8} * ranks.inputs[0].width();
    std::vector<std::vector<float>> parts = ranks.given;
    for (std::vector<float>& part : parts)
        part = spins ? as_sent<cuda::Word::Values>(part) : as_sent<cuda::Packet::Values>(part);
    std::vector<float> expected(got[0].size());
    for (size_t i = 0; i < expected.size(); ++i) {
        float but_last = 0;
        for (size_t rank = 0; rank + 1 < got.size(); ++rank) but_last += parts[rank][i];
        const float all = but_last + parts.back()[i];
        expected[i] = all + (but_last + all);
    }
    for (size_t rank = 0; rank < got.size(); ++rank)
        EXPECT_TRUE(got[rank] == expected) << "rank " << rank << " of " << got.size() << ", " << expected.size();
}

TEST_P(CardExchange, EveryRankGetsTheSumOfTheRoundedPartsInRankOrderBitForBit) {
    for (const int count : {2, 3}) {
        Ranks ranks(cards(count), std::vector(count, 2051), three_sums);
        Runner runner(ranks.split, kCapacity);
        for (const std::vector<Runner::Feed>& feeds : kSteps) expect_three_sums(ranks, runner, feeds);
    }
}

TEST_P(CardExchange, TheFirstRankGathersColumnsOfAnyWidths) {
    const std::vector<int> widths = {1500, 1, 2051};
    Ranks ranks(cards(3), widths, [&](const Rank& rank, Tensor x) { return gather(rank, x, widths); });
    Runner runner(ranks.split, kCapacity);
    for (const std::vector<Runner::Feed>& feeds : kSteps) {
        const std::vector<float> got = ranks.step(runner, feeds)[0];
        std::vector<float> expected;
        for (size_t row = 0; row < ranks.given[1].size(); ++row) {
            for (size_t rank = 0; rank < widths.size(); ++rank) {
                const std::span columns = std::span(ranks.given[rank]).subspan(row * widths[rank], widths[rank]);
                expected.insert(expected.end(), columns.begin(), columns.end());
            }
        }
        EXPECT_TRUE(got == expected) << ranks.given[1].size() << " rows";
    }
}

// The second rank leaves out the last sum, as a card would that has died in the middle of a step.
TEST_P(CardExchange, AWaitForARankThatNeverAnswersEndsWhenItIsInterrupted) {
    Ranks ranks(cards(2), {300, 300}, [](const Rank& rank, Tensor x) {
        return rank.index == 0 ? all_reduce(rank, all_reduce(rank, x)) : all_reduce(rank, x);
    });
    Runner runner(ranks.split, kCapacity);
    for (const int tokens : {1, 20}) {
        const std::jthread alarm([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            ranks.split.stages[0].link->transport().interrupt();
        });
        EXPECT_TRUE(fails_with(Status::device, {"has failed"}, [&] { ranks.step(runner, {{0, tokens}}); }));
    }
}

TEST_P(CardExchange, ACardThatDrivesADisplayWaitsNoLongerThanItsWatchdogAllows) {
    if (GetParam().ends_with("events")) GTEST_SKIP() << "no kernel waits";
    std::vector<Device> devices = cards(2);
    devices[0].watchdog = true;
    Ranks ranks(devices, {300, 300}, [](const Rank& rank, Tensor x) {
        return rank.index == 0 ? all_reduce(rank, all_reduce(rank, x)) : all_reduce(rank, x);
    });
    Runner runner(ranks.split, kCapacity);
    EXPECT_TRUE(fails_with(Status::device, {"has not answered for 1 s"}, [&] { ranks.step(runner, {{0, 1}}); }));
}

TEST_P(CardExchange, AnInterruptedLinkFailsOneStepAndThenWorksAgain) {
    Ranks ranks(cards(2), {2051, 2051}, three_sums);
    Runner runner(ranks.split, kCapacity);
    for (const int tokens : {1, 300}) {
        ranks.split.stages[0].link->transport().interrupt();
        EXPECT_TRUE(fails_with(Status::device, {"has failed"}, [&] { ranks.step(runner, {{0, tokens}}); }));
        expect_three_sums(ranks, runner, {{0, 1}});
        expect_three_sums(ranks, runner, {{0, 300}});
    }
}

// More steps than there are tags, whose short and long messages leave each other's words behind.
TEST_P(CardExchange, AStaleWordIsNeverTakenForANewOne) {
    Ranks ranks(cards(2), {2051, 2051}, three_sums);
    Runner runner(ranks.split, kCapacity);
    for (const int short_steps : {0, 84, 169, 170}) {
        expect_three_sums(ranks, runner, {{1, 8}});
        for (int step = 0; step < short_steps && !HasFailure(); ++step) expect_three_sums(ranks, runner, {{0, 1}});
    }
    expect_three_sums(ranks, runner, {{1, 8}});
}

// A rank sends a product as it appears, so none may be left over from the last sum, nor from a step that was broken
// off.
TEST_P(CardExchange, ProductsThatAreSummedAtOnceAreThoseOfThisStep) {
    constexpr int kWidth = 1001;
    Random random(3);
    const Projection projection = random.projection({Codes::f16}, kWidth, kWidth);
    Ranks ranks(cards(2), {kWidth, kWidth}, [&](const Rank& rank, Tensor x) {
        return all_reduce(rank, linear(all_reduce(rank, linear(x, projection)), projection), x + x);
    });
    Runner runner(ranks.split, kCapacity);
    for (const int tokens : {1, 1, 8, 3, 1, 2}) {
        if (tokens == 3) {
            ranks.split.stages[0].link->transport().interrupt();
            EXPECT_TRUE(fails_with(Status::device, {"has failed"}, [&] { ranks.step(runner, {{0, 4}}); }));
        }
        const std::vector<float> got = ranks.step(runner, {{0, tokens}})[0];
        Graph graph;
        const Tensor a = input(graph, kWidth), b = input(graph, kWidth);
        const Tensor part = linear(linear(a + b, projection), projection);
        const std::vector<float> expected = run_sequence(scalar_device(), part + part + a + a, {tokens},
                                                         {{a.id, ranks.given[0]}, {b.id, ranks.given[1]}});
        EXPECT_LT(worst_error(got, expected, kWidth), 2e-3) << tokens << " tokens";  // the GEMV rounds to f16
    }
}

TEST(CudaWatchedParts, AreTheProductsThatOnlyTheNextOpSums) {
    Random random(4);
    const Projection projection = random.projection({Codes::f16}, 8, 8);
    const Rank rank{std::make_shared<Link>(std::vector(2, cpu_device())), 0};
    Graph graph;
    const Tensor x = input(graph, 8), own = linear(x, projection), first = all_reduce(rank, own);
    const Tensor shared = linear(first, projection), second = all_reduce(rank, shared, shared);
    const Tensor shown = output(linear(second, projection)), third = all_reduce(rank, shown);
    output(all_reduce(rank, third + x));
    EXPECT_EQ(cuda::watched_parts(graph), std::unordered_set{own.id});
}

// Only the first rank joins a second projection to its router. The second is described as a smaller card, or is not.
TEST_P(CardExchange, RoutersGiveTheSameBitsOnAllRanks) {
    constexpr int kWidth = 2300, kExperts = 37;
    Random random(2);
    const Norm norm = random.norm(kWidth);
    const Projection gate = random.projection({Codes::f16}, 1, kWidth);
    for (int seed = 0; seed < 4; ++seed) {
        const bool alike = seed / 2;
        const WeightPtr weight = seed % 2 ? random.weight({Codes::f16}, kExperts, kWidth)
                                          : random.reordered_weight({Codes::f16}, kExperts, kWidth);
        const Projection router{weight, random.constant(kExperts)};
        std::vector<Device> devices = cards(2);
        if (!alike) devices[1].multiprocessors = 20, devices[1].shared_memory = 101376;
        Ranks ranks(devices, {kWidth, kWidth}, [&](const Rank& rank, Tensor x) {
            const Tensor normed = rms_norm(all_reduce(rank, x), norm), logits = linear(normed, router);
            if (rank.index == 0) output(linear(normed, gate));
            route(logits, 4, true);
            return logits;
        });
        Runner runner(ranks.split, kCapacity);
        for (const int tokens : {1, 5, 300}) {
            const std::vector<std::vector<float>> got = ranks.step(runner, {{0, tokens}});
            EXPECT_TRUE(got[0] == got[1]) << tokens << " tokens";

            Graph graph;
            const Tensor a = input(graph, kWidth), b = input(graph, kWidth);
            const std::vector<float> expected =
                run_sequence(scalar_device(), linear(rms_norm(a + b, norm), router), {tokens},
                             {{a.id, ranks.given[0]}, {b.id, ranks.given[1]}});
            // The weights are exact in f16. The input is rounded to 15 bits by the link, and to 11 by the GEMM.
            EXPECT_LT(worst_error(got[0], expected, kExperts), alike && tokens > 64 ? 2e-3 : 1e-4)
                << tokens << " tokens";
        }
    }
}

}  // namespace
}  // namespace kerf::test
