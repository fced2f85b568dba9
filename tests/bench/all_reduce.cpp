// Times op::AllReduce between cards, and checks its sums. The arguments are the ranks' card numbers: 0 1, or 0 0.
#include <algorithm>
#include <iostream>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/graph/ops.h"
#include "ggml/multi/link.h"
#include "ggml/multi/split_program.h"

namespace kerf {
namespace {

constexpr int kWidth = 2048, kRepeats = 21;

// Each rank adds the inputs of all to a running total, `sums` times. The whole graph has the input and the total.
Split chain(const std::vector<Device>& cards, int sums) {
    Split split{.devices = cards};
    const ValueId whole_x = input(split.whole, kWidth).id, whole_total = input(split.whole, kWidth).id;
    Split::Stage& stage = split.stages.emplace_back();
    stage.link = std::make_shared<Link>(cards);
    for (int rank = 0; rank < std::ssize(cards); ++rank) {
        Split::Part& part = stage.ranks.emplace_back();
        part.device = rank;
        const Tensor x = input(part.graph, kWidth);
        Tensor total;
        for (int sum = 0; sum < sums; ++sum) total = all_reduce({stage.link, rank}, x, total);
        part.ports = {{whole_x, x.id}, {whole_total, output(total).id}};
    }
    return split;
}

// The median time of a step of that chain.
double step_seconds(const std::vector<Device>& cards, int tokens, int sums) {
    const Split split = chain(cards, sums);
    std::vector<int> pages(ceil_div(tokens, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    const Capacity capacity{.tokens = tokens, .context = tokens, .pages = static_cast<int>(pages.size())};
    const std::unique_ptr<Program> program = compile_split(split, capacity).program;
    program->load({});
    for (const std::string& warning : program->warnings()) std::cerr << "warning: " << warning << '\n';

    std::vector<float> values(static_cast<size_t>(tokens) * kWidth, 1);
    program->write(0, values);
    const Step step{{{0, 0, tokens, 1, pages}}, std::vector<int>(tokens)};
    std::vector<double> seconds(kRepeats);
    for (double& time : seconds) {
        const auto start = std::chrono::steady_clock::now();
        program->run(step);
        time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    program->read(1, values);
    if (std::ranges::count(values, static_cast<float>(sums * cards.size())) != std::ssize(values))
        throw Error(Status::device, "the sums of {} tokens are wrong", tokens);
    std::ranges::sort(seconds);
    return seconds[kRepeats / 2];
}

void report(const std::vector<std::string>& numbers) {
    const std::vector<Device> all = cuda_devices();
    std::vector<Device> cards;
    for (const std::string& number : numbers) {
        const auto card = std::ranges::find(all, "cuda:" + number, &Device::name);
        if (card == all.end()) throw Error(Status::not_found, "there is no cuda:{}", number);
        if (!card->unusable.empty()) throw Error(Status::device, "{}: {}", card->name(), card->unusable);
        cards.push_back(*card);
    }
    if (cards.size() < 2 || cards.size() > kMaxRanks)
        throw Error(Status::invalid_argument, "name 2 to {} cards by their numbers, as in: 0 1", kMaxRanks);
    // The difference between a long chain and a short one leaves out what it costs to start a step.
    for (const auto& [tokens, sums] : {std::pair{1, 200}, {16, 100}, {2048, 10}}) {
        const double each = (step_seconds(cards, tokens, sums + 1) - step_seconds(cards, tokens, 1)) / sums;
        std::cout << text("{}: {:4} x {} floats in {:7.1f} us, {:5.1f} GB/s\n", names_of(cards), tokens, kWidth,
                          1e6 * each, 1e-9 * tokens * kWidth * sizeof(float) / each);
    }
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try { kerf::report({argv + 1, argv + argc}); } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
