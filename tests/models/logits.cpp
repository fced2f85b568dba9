#include "tests/models/logits.h"

#include <algorithm>
#include <numeric>

#include "ggml/base/error.h"

namespace kerf::test {
namespace {

// Router logits spread by about 1, so the most that any position's logits may be off bounds their error too.
constexpr double kEightBitWorst = 3 * kEightBitMedian, kNearTie = kEightBitWorst;
constexpr float kBarred = -1e4F;

using Matrices = std::vector<std::vector<float>>;

// Runs the steps, and returns all rows of each of `results`.
Matrices run(Graph& graph, const Device& device, const std::vector<int>& tokens, const std::vector<int>& steps,
             CacheType cache, const Runner::Inputs& inputs, const std::vector<ValueId>& results) {
    for (const ValueId result : results) output({&graph, result});
    const int longest = *std::max_element(steps.begin(), steps.end()), total = static_cast<int>(tokens.size());
    Runner runner(graph, device, {.tokens = longest, .outputs = longest, .context = total, .cache = cache});
    Matrices all(results.size());
    auto next = tokens.begin();
    for (const int length : steps) {
        runner.step({{0, length}}, inputs, {&graph, results[0]}, {next, next + length});
        next += length;
        for (size_t i = 0; i < results.size(); ++i) {
            const size_t count = static_cast<size_t>(length) * graph.values[results[i]].width;
            all[i].resize(all[i].size() + count);
            runner.program().read(results[i], std::span(all[i]).last(count));
        }
    }
    return all;
}

// Adds a new input to the logits of every router. Gives, for each, that input and the logits as they were.
std::vector<std::pair<ValueId, ValueId>> add_router_masks(Graph& graph) {
    std::vector<std::pair<ValueId, ValueId>> routers;
    for (size_t at = 0; at < graph.ops.size(); ++at) {
        if (!std::holds_alternative<op::Route>(graph.ops[at])) continue;
        KERF_ASSERT(std::get<op::Route>(graph.ops[at]).renormalize);  // else a mask would change the weights
        const Tensor logits{&graph, std::get<op::Route>(graph.ops[at]).logits};
        const Tensor mask = input(graph, logits.width()), masked = logits + mask;
        std::get<op::Route>(graph.ops[at]).logits = masked.id;
        std::rotate(graph.ops.begin() + static_cast<ptrdiff_t>(at++), graph.ops.end() - 1, graph.ops.end());
        routers.emplace_back(mask.id, logits.id);
    }
    return routers;
}

// [tokens, experts]: 0 for the experts in `ids`.
std::vector<float> mask_of(const std::vector<float>& ids, size_t tokens, size_t experts) {
    std::vector<float> mask(tokens * experts, kBarred);
    const size_t chosen = ids.size() / tokens;
    for (size_t i = 0; i < ids.size(); ++i) mask.at(i / chosen * experts + static_cast<size_t>(ids[i])) = 0;
    return mask;
}

// By how much, at most, an expert that was left out beats one that was chosen.
float regret(const std::vector<float>& logits, const std::vector<float>& mask, size_t experts) {
    float most = 0;
    for (size_t row = 0; row < logits.size(); row += experts)
        for (size_t in = row; in < row + experts; ++in)
            for (size_t out = row; out < row + experts; ++out)
                if (mask[in] == 0 && mask[out] != 0) most = std::max(most, logits[out] - logits[in]);
    return most;
}

}  // namespace

double worst(const std::vector<double>& errors) { return *std::max_element(errors.begin(), errors.end()); }

double median(std::vector<double> errors) {
    std::sort(errors.begin(), errors.end());
    return errors[errors.size() / 2];
}

std::vector<float> logits_of(const Model& model, const Device& device, const std::vector<int>& tokens,
                             const std::vector<int>& steps) {
    Graph graph;
    return run_sequence(device, model.build(graph), steps, {}, tokens);
}

void expect_agreement_with_scalar(const Model& model, const Device& device, const std::vector<int>& steps,
                                  CacheType cache) {
    const int vocabulary = model.info().vocabulary, total = std::accumulate(steps.begin(), steps.end(), 0);
    std::vector<int> tokens(total);
    for (int i = 0; i < total; ++i) tokens[i] = static_cast<int>(mix_bits(i) % vocabulary);

    Graph tuned;
    std::vector<ValueId> results{model.build(tuned).id};
    for (const Op& op : tuned.ops)
        if (const auto* route = std::get_if<op::Route>(&op)) results.push_back(route->ids);
    const Matrices got = run(tuned, device, tokens, steps, cache, {}, results);

    Graph scalar;
    results = {model.build(scalar).id};
    Matrices masks(got.size());
    Runner::Inputs inputs;
    for (const auto& [mask, logits] : add_router_masks(scalar)) {
        const size_t at = results.size();
        inputs[mask] = masks[at] = mask_of(got[at], total, scalar.values[mask].width);
        results.push_back(logits);
    }
    const Matrices expected = run(scalar, scalar_device(), tokens, {total}, CacheType::f16, inputs, results);

    expect_quantized_tolerance(row_errors(got[0], expected[0], vocabulary), device, cache);
    for (size_t at = 1; at < results.size(); ++at)
        EXPECT_LT(regret(expected[at], masks[at], scalar.values[results[at]].width), kNearTie) << "router " << at;
}

void expect_quantized_tolerance(const std::vector<double>& errors, const Device& device, CacheType cache) {
    if (device.kind == Device::cuda && cache == CacheType::f16) {
        EXPECT_LT(worst(errors), kTunedTolerance);
    } else {
        EXPECT_LT(median(errors), kEightBitMedian);
        EXPECT_LT(worst(errors), kEightBitWorst);  // a median alone would hide a few wrong positions
    }
}

}  // namespace kerf::test
