#include "tests/models/logits.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tests/models/synthetic.h"

namespace kerf::test {
namespace {

// Router logits spread by about 1, so the most that any position's logits may be off bounds their error too.
constexpr double kEightBitWorst = 3 * kEightBitMedian, kNearTie = kEightBitWorst;
constexpr float kBarred = -1e4F;

using Matrices = std::vector<std::vector<float>>;

Capacity capacity_for(const std::vector<int>& steps, CacheType cache = CacheType::f16) {
    const int longest = *std::max_element(steps.begin(), steps.end());
    return {.tokens = longest,
            .outputs = longest,
            .context = std::accumulate(steps.begin(), steps.end(), 0),
            .cache = cache};
}

// Runs the steps, and returns all rows of each of `results`.
Matrices run(Runner runner, Graph& graph, const std::vector<int>& tokens, const std::vector<int>& steps,
             const Runner::Inputs& inputs, const std::vector<ValueId>& results) {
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

// The ids that each router chooses, in order, with that router's weight.
std::vector<std::pair<ValueId, WeightPtr>> choices_in(const Graph& graph) {
    std::map<ValueId, WeightPtr> weight_behind;
    std::vector<std::pair<ValueId, WeightPtr>> choices;
    for (const Op& op : graph.ops) {
        if (const auto* linear = std::get_if<op::Linear>(&op))
            weight_behind[linear->parts[0].out] = linear->parts[0].projection.weight;
        if (const auto* route = std::get_if<op::Route>(&op))
            choices.emplace_back(route->ids, weight_behind.at(route->logits));
    }
    return choices;
}

// Lets the host read what each router chooses, and returns the values to read.
std::vector<ValueId> expose_choices(Split& split) {
    std::vector<ValueId> exposed;
    for (const auto& [whole, router] : choices_in(split.whole)) {
        exposed.push_back(output({&split.whole, whole}).id);
        for (Split::Stage& stage : split.stages)
            for (Split::Part& rank : stage.ranks)
                for (const auto& [own, its_router] : choices_in(rank.graph))
                    if (its_router == router) rank.ports.push_back({whole, output({&rank.graph, own}).id});
    }
    return exposed;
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

std::vector<float> logits_of(const Model& model, const Partition& partition, const std::vector<int>& tokens,
                             const std::vector<int>& steps) {
    SplitModel parts = model.split(partition);
    return run({parts.split, capacity_for(steps)}, parts.split.whole, tokens, steps, {}, {parts.logits})[0];
}

void expect_agreement_with_scalar(const Model& model, const Device& device, const std::vector<int>& steps,
                                  CacheType cache) {
    expect_agreement_with_scalar(model, tensor_split(model, device, {1}), steps, cache);
}

void expect_agreement_with_scalar(const Model& model, const Partition& partition, const std::vector<int>& steps,
                                  CacheType cache) {
    const int vocabulary = model.info().vocabulary, total = std::accumulate(steps.begin(), steps.end(), 0);
    std::vector<int> tokens(total);
    for (int i = 0; i < total; ++i) tokens[i] = static_cast<int>(mix_bits(i) % vocabulary);

    SplitModel tuned = model.split(partition);
    std::vector<ValueId> results = expose_choices(tuned.split);
    results.insert(results.begin(), tuned.logits);
    const Matrices got = run({tuned.split, capacity_for(steps, cache)}, tuned.split.whole, tokens, steps, {}, results);

    Graph scalar;
    results = {output(model.build(scalar)).id};
    Matrices masks(got.size());
    Runner::Inputs inputs;
    for (const auto& [mask, logits] : add_router_masks(scalar)) {
        const size_t at = results.size();
        inputs[mask] = masks[at] = mask_of(got[at], total, scalar.values[mask].width);
        results.push_back(output({&scalar, logits}).id);
    }
    const Matrices expected =
        run({scalar, scalar_device(), capacity_for({total})}, scalar, tokens, {total}, inputs, results);

    expect_quantized_tolerance(row_errors(got[0], expected[0], vocabulary), partition.devices.back(), cache);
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
