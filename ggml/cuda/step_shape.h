// What a step's kernels are launched for. A captured graph has one shape, and serves every step that fits in it: the
// tokens, runs and outputs that such a step lacks are padding.
#pragma once

#include <algorithm>

#include "ggml/graph/step.h"

namespace kerf::cuda {

struct StepShape {
    int tokens = 0, runs = 0, outputs = 0, longest_run = 0, drafts = 0;

    int draws() const { return std::min(outputs, runs + drafts); }

    static StepShape of(const Step& step) {
        StepShape shape{.tokens = static_cast<int>(step.tokens.size()),
                        .runs = static_cast<int>(step.runs.size()),
                        .outputs = step.outputs(),
                        .drafts = step.drafts()};
        for (const Run& run : step.runs) shape.longest_run = std::max(shape.longest_run, run.length);
        return shape;
    }

    // Any runs of that many tokens in all.
    static StepShape mixed(int tokens, const Capacity& capacity) {
        return {.tokens = tokens,
                .runs = std::min(tokens, capacity.slots),
                .outputs = std::min(tokens, capacity.outputs),
                .longest_run = tokens,
                .drafts = std::min(tokens, capacity.drafts)};
    }

    // One token for each of some sequences.
    static StepShape decode(int sequences) {
        return {.tokens = sequences, .runs = sequences, .outputs = sequences, .longest_run = 1};
    }

    // One sequence's last token and its drafts.
    static StepShape round(int drafts) {
        return {.tokens = drafts + 1, .runs = 1, .outputs = drafts + 1, .longest_run = drafts + 1, .drafts = drafts};
    }

    // The blocks of a draft pass, of at least two tokens each, all but the first of which are outputs.
    static StepShape blocks(int tokens, const Capacity& capacity) {
        return {.tokens = tokens,
                .runs = std::min(tokens / 2, capacity.slots),
                .outputs = std::min(tokens - 1, capacity.outputs),
                .longest_run = std::min(tokens, 1 + kMostAhead)};
    }

    bool operator==(const StepShape&) const = default;

    bool holds(const StepShape& other) const {
        return other.tokens <= tokens && other.runs <= runs && other.outputs <= outputs &&
               other.longest_run <= longest_run && other.drafts <= drafts;
    }
};

}  // namespace kerf::cuda
