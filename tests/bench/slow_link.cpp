// Whether the planner chooses the better split on a slow link. Two ranks on the first card exchange through host
// memory, and every copy is held up until it has taken as long as that link would.
//
// Usage: slow_link_bench MODEL GB/S...
// For each speed it times an agent's round by tensors and by layers, and names the planner's choice.
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "models/plan/plan.h"

namespace kerf {
namespace {

constexpr int kContext = Estimate::kPromptTokens + Estimate::kReplyTokens;

// Decoding is timed over a few tokens.
double round_seconds(const Plan& plan) {
    constexpr int kTimedTokens = 16;
    plan.check_fits();
    plan.program->load({});
    std::vector<int> pages(ceil_div(kContext, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    const auto seconds_of = [&](int start, int length) {
        Step step{.runs = {{.start = start, .length = length, .outputs = 1, .pages = pages}},
                  .tokens = std::vector<int>(length)};
        std::iota(step.tokens.begin(), step.tokens.end(), start);
        float drawn = 0;
        const auto begin = std::chrono::steady_clock::now();
        plan.program->run(step);
        plan.program->read(plan.sampled, {&drawn, 1});
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
    };
    seconds_of(0, Estimate::kPromptTokens);  // to warm up
    double seconds = seconds_of(0, Estimate::kPromptTokens);
    for (int token = 0; token < kTimedTokens; ++token)
        seconds += seconds_of(Estimate::kPromptTokens + token, 1) * Estimate::kReplyTokens / kTimedTokens;
    return seconds;
}

void report(const std::vector<std::string>& words) {
    if (words.size() < 2) throw Error(Status::invalid_argument, "usage: slow_link_bench MODEL GB/S...");
    setenv("KERF_CUDA_LINK", "host", 1);
    const std::unique_ptr<Checkpoint> checkpoint = Checkpoint::open(words[0]);
    const std::unique_ptr<Model> model = Model::describe(*checkpoint, {});
    for (const std::string& word : std::span(words).subspan(1)) {
        const double speed = 1e9 * std::stod(word);
        const auto throttled = [&](const std::string& list) {
            std::vector<Device> cards = cuda_devices(list);
            for (Device& card : cards) {
                card.link_throttle = std::max(0.0, 1 / speed - 1 / card.speeds.link);
                card.speeds.link = 2 * speed;  // the planner takes the ranks to share it, and each is held up by itself
            }
            return cards;
        };
        const auto plan_in = [&](std::optional<SplitMode> mode) {
            return make_plan(*model, {.devices = "cuda:0,cuda:0", .context = kContext, .image_tokens = 0, .mode = mode},
                             throttled);
        };
        const Plan unforced = plan_in(std::nullopt);
        const bool by_tensors = unforced.estimates.at(unforced.chosen_estimate.value_or(0)).mode == SplitMode::tensor;
        const double tensors = round_seconds(plan_in(SplitMode::tensor)),
                     layers = round_seconds(plan_in(SplitMode::layer));
        std::cout
            << text("{} GB/s: {:.3f} s by tensors, {:.3f} s by layers; the planner takes {}, {:.0f}% over the better\n",
                    word, tensors, layers, by_tensors ? "tensors" : "layers",
                    100 * ((by_tensors ? tensors : layers) / std::min(tensors, layers) - 1))
            << std::flush;
    }
}

}  // namespace
}  // namespace kerf

int main(int count, char** words) try {
    kerf::report({words + 1, words + count});
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
