// HostProgram's ops for a draft pass that guesses a block of tokens at once.
#include <algorithm>
#include <cmath>

#include "ggml/exec/host_program.h"

namespace kerf {

std::vector<int> HostProgram::ids(const op::Embed& op, const Step& step) const {
    if (op.ids == kNoValue) return step.tokens;
    const std::span<const float> given = floats(op.ids, step);
    return {given.begin(), given.end()};
}

void HostProgram::compute(const op::BlockConv& op, const Step& step) const {
    const int64_t channels = width(op.x), groups = channels / op.group;
    const float* base = data(op.base) + int64_t{op.side} * op.taps * channels;
    int64_t row = 0;
    for (const Run& run : step.runs) {
        for (int i = 0; i < run.length; ++i, ++row) {
            const float* gates = data(op.gates) + (2 * row + op.side) * op.taps * groups;
            for (int channel = 0; channel < channels; ++channel) {
                float sum = 0;
                for (int j = 0; j < std::min(op.taps, i + 1); ++j)
                    sum += (base[j * channels + channel] + gates[j * groups + channel / op.group]) *
                           data(op.x)[(row - j) * channels + channel];
                data(op.out)[row * channels + channel] = sum;
            }
        }
    }
}

void HostProgram::compute(const op::Candidates& op, const Step& step) const {
    const int count = width(op.ids);
    int64_t row = 0;
    for (const Run& run : step.runs) {
        for (const int64_t end = row + run.outputs; row < end; ++row) {
            const float* logits = data(op.logits) + row * width(op.logits);
            float *ids = data(op.ids) + row * count, *scores = data(op.scores) + row * count;
            std::fill_n(ids, count, 0.0F);
            std::fill_n(scores, count, -INFINITY);
            const int vocabulary = std::min(width(op.logits), run.sampling.vocabulary);
            for (int id = 0; id < vocabulary; ++id) {
                for (int place = count - 1; place >= 0 && logits[id] > scores[place]; --place) {
                    if (place + 1 < count) ids[place + 1] = ids[place], scores[place + 1] = scores[place];
                    ids[place] = static_cast<float>(id), scores[place] = logits[id];
                }
            }
        }
    }
}

// Which of that output's candidates follows the token at `position`.
int HostProgram::select(const op::EndBlock& op, const Run& run, int position, int64_t row, const float* before) const {
    const int count = width(op.ids), rank = width(op.queries);
    const float* query = data(op.queries) + row * rank;
    int best = 0;
    float largest = -INFINITY;
    for (int candidate = 0; candidate < count; ++candidate) {
        const int64_t at = row * count + candidate;
        float score = data(op.scores)[at];
        for (int i = 0; i < rank; ++i) score += before[i] * query[i] * data(op.successors)[at * rank + i];
        if (run.sampling.temperature > 0)
            score = score / run.sampling.temperature +
                    gumbel_noise(run.sampling.seed, position, static_cast<int>(data(op.ids)[at]));
        if (score > largest) best = candidate, largest = score;
    }
    return best;
}

void HostProgram::compute(const op::EndBlock& op, const Step& step) const {
    const bool selects = op.queries != kNoValue;
    const int64_t count = width(op.ids), rank = selects ? width(op.queries) : 0;
    float* out = data(op.out);
    int64_t token = 0, row = 0;
    for (const Run& run : step.runs) {
        const float* before = selects ? data(op.anchors) + token * rank : nullptr;
        for (int i = 0; i < run.outputs; ++i, ++row) {
            const int64_t picked = row * count + (selects ? select(op, run, run.start + i, row, before) : 0);
            out[i] = data(op.ids)[picked];
            if (selects) before = data(op.predecessors) + picked * rank;
        }
        token += run.length;
        out += kMostAhead;
    }
}

}  // namespace kerf
