#include "ggml/scalar/choice.h"

#include <algorithm>
#include <array>
#include <functional>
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

// The largest logit among the ids of each remainder by kLanes: a pass that compilers vectorize, and that spares most
// logits a closer look.
struct Leaders {
    static constexpr size_t kLanes = 512;
    std::array<float, kLanes> maxima;
    bool finite = true;

    explicit Leaders(std::span<const float> logits) {
        std::array<float, kLanes> poison{};  // zero, unless a logit is not finite
        maxima.fill(-INFINITY);
        const auto take = [&](size_t lane, float logit) {
            maxima[lane] = logit > maxima[lane] ? logit : maxima[lane];
            poison[lane] += logit * 0;
        };
        for (; logits.size() >= kLanes; logits = logits.subspan(kLanes))
            for (size_t lane = 0; lane < kLanes; ++lane) take(lane, logits[lane]);
        for (size_t lane = 0; lane < logits.size(); ++lane) take(lane, logits[lane]);
        finite = std::ranges::all_of(poison, [](float sum) { return sum == 0; });
    }

    float largest() const { return std::ranges::max(maxima); }

    // A value that the `count` largest logits all reach.
    float floor_of(int count) const {
        if (count <= 0 || static_cast<size_t>(count) > kLanes) return -INFINITY;
        std::array<float, kLanes> ranked = maxima;
        std::ranges::nth_element(ranked, ranked.begin() + count - 1, std::greater());
        return ranked[count - 1];
    }
};

int draw(std::span<const float> logits, const Leaders& leaders, const Sampling& sampling, int position) {
    const auto distance_of = [largest = leaders.largest(), temperature = sampling.temperature](float logit) {
        return (largest - logit) / temperature;
    };
    const float range = sampling.min_p > 0 ? std::min(-std::log(sampling.min_p), kSampledRange) : kSampledRange;
    const float limit = std::min(kSampledRange, distance_of(leaders.floor_of(sampling.top_k)));
    std::vector<size_t> lanes;
    for (size_t lane = 0; lane < Leaders::kLanes; ++lane)
        if (distance_of(leaders.maxima[lane]) <= limit) lanes.push_back(lane);
    std::vector<Candidate> candidates;
    for (size_t first = 0; first < logits.size(); first += Leaders::kLanes)
        for (const size_t lane : lanes)
            if (const size_t id = first + lane; id < logits.size() && distance_of(logits[id]) <= limit)
                candidates.push_back({distance_of(logits[id]), static_cast<int>(id)});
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

int sample(std::span<const float> logits, const Sampling& sampling, int position, const uint16_t* history,
           const DrawSteering& steering) {
    logits = logits.first(std::min<ptrdiff_t>(std::ssize(logits), sampling.vocabulary));
    std::vector<float> adjusted;
    if (sampling.penalizes()) {
        adjusted.assign(logits.begin(), logits.end());
        for (size_t id = 0; id < adjusted.size(); ++id) adjusted[id] = penalized(adjusted[id], history[id], sampling);
        logits = adjusted;
    }
    Leaders leaders(logits);
    if (!leaders.finite) return kNonFiniteLogits;
    if (steering.mask || steering.bias_count) {
        adjusted.resize(logits.size());
        for (int id = 0; id < std::ssize(logits); ++id) adjusted[id] = steering.applied_to(logits[id], id);
        logits = adjusted;
        leaders = Leaders(logits);
    }
    return sampling.temperature > 0 ? draw(logits, leaders, sampling, position)
                                    : static_cast<int>(std::ranges::find(logits, leaders.largest()) - logits.begin());
}

}  // namespace kerf::scalar
