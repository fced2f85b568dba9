#include "ggml/scalar/choice.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace kerf::scalar {
namespace {

struct Candidate {
    float distance;  // below the largest logit, divided by the temperature
    int id;
    bool operator<(const Candidate& other) const { return distance < other.distance; }
};

void keep_within(std::vector<Candidate>& candidates, float limit) {
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.distance > limit; });
}

// The distance of the candidate at which the likeliest ones reach `share` of the total probability.
float nucleus_limit(std::vector<Candidate>& candidates, float share) {
    double wanted = 0;
    for (const Candidate& candidate : candidates) wanted += share * std::exp(-candidate.distance);
    // Sorting in growing batches spares the long tail, which the nucleus rarely reaches.
    auto sorted = candidates.begin();
    for (ptrdiff_t batch = 64; sorted != candidates.end(); batch *= 8) {
        const auto end = sorted + std::min(batch, candidates.end() - sorted);
        std::partial_sort(sorted, end, candidates.end());
        for (; sorted != end; ++sorted)
            if ((wanted -= std::exp(-sorted->distance)) <= 0) return sorted->distance;
    }
    return kSampledRange;
}

int draw(const std::vector<float>& logits, float largest, const Sampling& sampling, int position) {
    const float range = sampling.min_p > 0 ? std::min(-std::log(sampling.min_p), kSampledRange) : kSampledRange;
    std::vector<Candidate> candidates;
    for (int id = 0; id < static_cast<int>(logits.size()); ++id)
        if (const float distance = (largest - logits[id]) / sampling.temperature; distance <= kSampledRange)
            candidates.push_back({distance, id});
    if (sampling.top_k > 0 && static_cast<size_t>(sampling.top_k) < candidates.size()) {
        const auto last = candidates.begin() + sampling.top_k - 1;
        std::nth_element(candidates.begin(), last, candidates.end());
        keep_within(candidates, last->distance);
    }
    keep_within(candidates, sampling.top_p < 1 ? std::min(nucleus_limit(candidates, sampling.top_p), range) : range);
    int best = kNonFiniteLogits;
    float best_score = -INFINITY;
    for (const auto& [distance, id] : candidates) {
        const float score = gumbel_noise(sampling.seed, position, id) - distance;
        if (score > best_score || (score == best_score && id < best)) best = id, best_score = score;
    }
    return best;
}

}  // namespace

void route(std::span<const float> logits, bool renormalize, std::span<float> ids, std::span<float> weights) {
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    const auto rank = [&](int id) { return std::isnan(logits[id]) ? INFINITY : logits[id]; };
    std::partial_sort(order.begin(), order.begin() + std::ssize(ids), order.end(),
                      [&](int a, int b) { return rank(a) != rank(b) ? rank(a) > rank(b) : a < b; });
    const auto odds = [&](size_t place) { return std::exp(logits[order[place]] - logits[order[0]]); };
    float total = 0;
    for (size_t place = 0; place < (renormalize ? ids.size() : order.size()); ++place) total += odds(place);
    for (size_t place = 0; place < ids.size(); ++place) {
        ids[place] = static_cast<float>(order[place]);
        weights[place] = odds(place) / total;
    }
}

int sample(std::span<const float> logits, const Sampling& sampling, int position, uint16_t* history) {
    std::vector<float> adjusted(logits.begin(),
                                logits.begin() + std::min<ptrdiff_t>(std::ssize(logits), sampling.vocabulary));
    if (sampling.penalizes())
        for (size_t id = 0; id < adjusted.size(); ++id) adjusted[id] = penalized(adjusted[id], history[id], sampling);
    if (!std::all_of(adjusted.begin(), adjusted.end(), [](float logit) { return std::isfinite(logit); }))
        return kNonFiniteLogits;
    const auto largest = std::max_element(adjusted.begin(), adjusted.end());
    const int token = sampling.temperature > 0 ? draw(adjusted, *largest, sampling, position)
                                               : static_cast<int>(largest - adjusted.begin());
    if (sampling.penalizes()) count_draw(history[token]);
    return token;
}

}  // namespace kerf::scalar
