// The time of one step on the first GPU, for any number of tokens. A step includes sampling, and ends when its tokens
// have reached the host.
//
// Usage: steps_bench MODEL auto|8|16 KIND:DEPTH:N,N,...  ...
// The second word is as --activations takes it. The kinds of step are:
//   run        N tokens of one sequence
//   sequences  one token of each of N sequences
//   mixed      one token of each of three sequences, and N - 3 of a fourth
// Every sequence has DEPTH tokens before the step. It prints a line for each step: kind, depth, N and milliseconds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/exec/program.h"
#include "models/model.h"

namespace kerf::test {
namespace {

constexpr int kMostTokens = 4096, kMixedDecodes = 3;
constexpr Sampling kSampling{.temperature = 1, .top_k = 20, .top_p = 0.95F};

struct Case {
    std::string kind;
    int depth, tokens;

    std::vector<int> run_lengths() const {
        if (kind != "run" && kind != "sequences" && kind != "mixed")
            throw Error(Status::invalid_argument, "there is no kind of step '{}'", kind);
        const int decodes = kind == "run" ? 0 : kind == "mixed" ? std::min(kMixedDecodes, tokens - 1) : tokens - 1;
        std::vector<int> lengths(decodes, 1);
        lengths.push_back(tokens - decodes);
        return lengths;
    }
};

class Stepper {
public:
    Stepper(const Model& model, const Device& card, const std::vector<Case>& cases)
        : vocabulary_(model.info().vocabulary) {
        Capacity capacity{.tokens = kMostTokens, .pages = 0};
        for (const Case& one : cases) {
            const std::vector<int> lengths = one.run_lengths();
            pages_.resize(std::max(pages_.size(), lengths.size()));
            capacity.context = std::max(capacity.context, one.depth + one.tokens);
            for (size_t slot = 0; slot < lengths.size(); ++slot)
                while (std::ssize(pages_[slot]) * kPageTokens < one.depth + lengths[slot])
                    pages_[slot].push_back(capacity.pages++);
        }
        capacity.slots = capacity.outputs = static_cast<int>(pages_.size());
        filled_.resize(pages_.size());
        Graph graph;
        sampled_ = output(sample(model.build(graph))).id;
        program_ = compile(graph, card, capacity);
        program_->load({});
    }

    // The median, after one step to warm up. Each step starts from the same position.
    double milliseconds(const Case& one) {
        const std::vector<int> lengths = one.run_lengths();
        std::vector<Run> runs;
        for (int slot = 0; slot < std::ssize(lengths); ++slot) {
            fill(slot, one.depth);
            runs.push_back({.slot = slot,
                            .start = one.depth,
                            .length = lengths[slot],
                            .outputs = 1,
                            .pages = pages_[slot],
                            .sampling = kSampling});
        }
        std::vector<double> times(one.tokens <= 256 ? 7 : 3);
        step(runs);
        for (double& time : times) time = step(runs);
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

private:
    // The first sequence reads a prompt of that length, and the others get copies of its pages.
    void fill(int slot, int depth) {
        for (int& filled = filled_[slot]; filled < depth;) {
            const int length = std::min(slot == 0 ? kMostTokens : kPageTokens, depth - filled);
            if (slot == 0) {
                step({{.start = filled, .length = length, .outputs = 1, .pages = pages_[0]}});
            } else {
                program_->copy_state(StateOf::page, pages_[0][filled / kPageTokens],
                                     pages_[slot][filled / kPageTokens]);
                if (filled == 0) program_->copy_state(StateOf::slot, 0, slot);
            }
            filled += length;
        }
    }

    double step(const std::vector<Run>& runs) {
        Step step{runs};
        for (const Run& run : runs)
            for (int i = 0; i < run.length; ++i) step.tokens.push_back(static_cast<int>(random_() % vocabulary_));
        std::vector<float> drawn(runs.size());
        const auto start = std::chrono::steady_clock::now();
        program_->run(step);
        program_->read(sampled_, drawn);
        const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        if (std::ranges::count(drawn, kNonFiniteLogits))
            throw Error(Status::device, "a step gave logits that are not finite");
        return time.count();
    }

    const int vocabulary_;
    std::vector<std::vector<int>> pages_;
    std::vector<int> filled_;
    ValueId sampled_;
    std::unique_ptr<Program> program_;
    std::mt19937 random_;
};

void measure(const std::vector<std::string>& words) {
    if (words.size() < 3)
        throw Error(Status::invalid_argument, "usage: steps_bench MODEL auto|8|16 KIND:DEPTH:N,N,... ...");
    std::vector<Case> cases;
    for (const std::string& sweep : std::span(words).subspan(2)) {
        const std::vector<std::string> fields = split(sweep, ':');
        for (const std::string& tokens : split(fields.at(2), ','))
            cases.push_back({fields[0], std::stoi(fields[1]), std::stoi(tokens)});
    }
    const std::vector<Device> cards = cuda_devices();
    if (cards.empty() || !cards[0].unusable.empty())
        throw Error(Status::unsupported, "there is no GPU that kerf can use");
    Device card = cards[0];
    card.int8_activations = words[1] == "auto" ? card.favours_int8() : words[1] == "8";
    const std::unique_ptr<Checkpoint> checkpoint = Checkpoint::open(words[0]);
    Stepper stepper(*Model::describe(*checkpoint, {}), card, cases);
    for (const Case& one : cases) {
        std::printf("%s %d %d %.3f\n", one.kind.c_str(), one.depth, one.tokens, stepper.milliseconds(one));
        std::fflush(stdout);
    }
}

}  // namespace
}  // namespace kerf::test

int main(int count, char** words) try {
    kerf::test::measure({words + 1, words + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
