#include "ggml/check/trial.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/numeric.h"
#include "ggml/check/random_weights.h"

namespace kerf {

Trial::Trial(std::vector<int> steps, int drafts) : steps_(std::move(steps)) {
    const int longest = std::ranges::max(steps_), context = std::accumulate(steps_.begin(), steps_.end(), 0);
    capacity_ = {.tokens = longest, .outputs = longest, .context = context, .pages = ceil_div(context, kPageTokens)};
    capacity_.drafts = drafts;
    pages_.resize(capacity_.pages);
    std::iota(pages_.rbegin(), pages_.rend(), 0);
}

Step Trial::step_of(int start, int tokens) const {
    constexpr Sampling kSampling{.temperature = 0.8F, .top_k = 40, .top_p = 0.9F, .seed = 1};
    return {.runs = {{.start = start, .length = tokens, .outputs = tokens, .pages = pages_, .sampling = kSampling}},
            .tokens = std::vector<int>(tokens)};
}

std::vector<float> Trial::run(Program& program, const std::vector<Tensor>& inputs, Tensor result) const {
    program.load({});
    const bool is_draw = std::holds_alternative<op::Sample>(result.graph->ops.back());
    Random random(1);
    std::vector<float> rows;
    int start = 0;
    for (const int tokens : steps_) {
        for (const Tensor& input : inputs) program.write(input.id, random.normals(size_t{1} * tokens * input.width()));
        const int drafts = tokens > capacity_.drafts ? capacity_.drafts : 0, kept = drafts / 2;
        Step step = step_of(start, tokens);
        step.runs[0].drafts = drafts;
        program.run(step);
        const size_t floats = size_t{1} * (is_draw ? 1 : tokens) * result.width();
        rows.resize(rows.size() + floats);
        program.read(result.id, std::span(rows).last(floats));
        if (drafts > 0) program.keep_drafts(step, {&kept, 1});
        start += tokens - drafts + kept;
    }
    return rows;
}

std::vector<double> Trial::seconds(Program& program, int repeats) const {
    std::vector<double> shortest;
    for (const int tokens : steps_) {
        const Step step = step_of(0, tokens);
        double& best = shortest.emplace_back(INFINITY);
        for (int repeat = 0; repeat < repeats; ++repeat) {
            const auto start = std::chrono::steady_clock::now();
            program.run(step);
            program.finish();
            best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        }
    }
    return shortest;
}

}  // namespace kerf
