#include "models/plan/estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/numeric.h"
#include "ggml/graph/step_pieces.h"

namespace kerf {
namespace {

// What a decode step takes beyond reading its weights, for each layer; for each exchange of a tensor split beyond
// sending its bytes; and for handing a value on to the next stage. From release 0.1.0 on an H100.
constexpr double kLayerSeconds = 20e-6, kExchangeSeconds = 6e-6, kHandOverSeconds = 50e-6;

// The shares of the tensor cores' rates that a prefill is assumed to reach.
constexpr double kF16Share = 0.7, kInt8Share = 0.4;

// The bytes that a layer's norms, sums and roundings move for each value of the residual stream. Every rank has them.
constexpr double kActivationBytes = 64;

constexpr double kWordBytes = 8.0 / 3, kPacketBytes = 2;  // of a value, in a decode step's exchange and in others
constexpr int kExchangesPerLayer = 2;

double multiply_adds_per_second(const Device& card) {
    return card.int8_activations ? kInt8Share * card.speeds.int8 : kF16Share * card.speeds.f16;
}

// The seconds that a card would take over the whole model.
double reading(const Workload& work, const Device& card, int tokens) {
    return work.bytes_read(tokens) / card.speeds.memory;
}
double multiplying(const Workload& work, const Device& card, int tokens) {
    return tokens * work.multiply_adds / multiply_adds_per_second(card);
}
double passing_over(const Workload& work, const Device& card, int tokens) {
    return kActivationBytes * tokens * work.width * work.layers / card.speeds.memory;
}

// Of the card that takes longest, if seconds_of(i) is the work of the list's entry i.
template <class SecondsOf>
double longest(const std::vector<Device>& cards, SecondsOf seconds_of) {
    std::map<int, double> by_card;
    double most = 0;
    for (size_t at = 0; at < cards.size(); ++at) {
        const bool absent = !cards[at].label.empty();  // each of those is a card of its own
        most = std::max(most, absent ? seconds_of(at) : by_card[cards[at].index] += seconds_of(at));
    }
    return most;
}

// The seconds in which every rank receives that many bytes from each of the others.
double exchanging(const std::vector<Device>& cards, double bytes) {
    const auto peers = static_cast<double>(cards.size() - 1);
    return longest(cards, [&](size_t at) { return peers * bytes / cards[at].speeds.link; });
}

double exchanged_values(const Workload& work) { return double{kExchangesPerLayer} * work.layers * work.width; }

Estimate by_tensors(const Workload& work, const std::vector<Device>& cards, const std::vector<double>& shares) {
    constexpr int kTokens = Estimate::kPromptTokens;
    const bool overlaps = cards.size() > 1 && kTokens >= thresholds_for(work, cards, 1).overlap_tokens;
    const double computing = longest(cards, [&](size_t at) {
        const double products =
            (overlaps ? 2 : 1) * reading(work, cards[at], kTokens) + multiplying(work, cards[at], kTokens);
        return shares[at] * products + passing_over(work, cards[at], kTokens);
    });
    const double link = exchanging(cards, kTokens * exchanged_values(work) * kPacketBytes);
    double prompt = overlaps ? std::max(computing, link) : computing + link;
    if (cards.size() == 1) prompt *= 1 - work.skipped_share;

    double token = work.layers * kLayerSeconds;
    token += longest(cards, [&](size_t at) { return shares[at] * reading(work, cards[at], 1); });
    if (cards.size() > 1) {
        const double logits = 2 * sizeof(float) * work.vocabulary / static_cast<double>(cards.size());  // out, then in
        token += kExchangesPerLayer * work.layers * kExchangeSeconds +
                 exchanging(cards, exchanged_values(work) * kWordBytes + logits);
    }
    return {.prefill = kTokens / prompt, .decode = 1 / token};
}

Estimate by_layers(const Workload& work, const std::vector<Device>& cards, const std::vector<double>& shares) {
    const int stages = static_cast<int>(cards.size());
    const int pieces = pipeline_pieces(Estimate::kPromptTokens, thresholds_for(work, cards, stages).pipeline_tokens);
    const int tokens = Estimate::kPromptTokens / pieces;
    const auto piece_on = [&](size_t at) {
        const Device& card = cards[at];
        return shares[at] *
                   (reading(work, card, tokens) + multiplying(work, card, tokens) + passing_over(work, card, tokens)) +
               static_cast<double>(sizeof(float)) * tokens * work.width / card.speeds.link;
    };
    double prompt = (pieces - 1) * longest(cards, piece_on);
    double token = work.layers * kLayerSeconds + (stages - 1) * kHandOverSeconds;
    for (size_t at = 0; at < cards.size(); ++at) {
        prompt += piece_on(at);
        token += shares[at] * reading(work, cards[at], 1);
    }
    return {.prefill = Estimate::kPromptTokens / prompt, .decode = 1 / token};
}

int nearest_power_of_two(double value, int least, int most) {
    return 1 << std::lround(std::log2(std::clamp<double>(value, least, most)));
}

}  // namespace

Estimate estimate(const Workload& work, const std::vector<Device>& cards, SplitMode mode,
                  const std::vector<double>& shares) {
    Estimate made = mode == SplitMode::tensor || cards.size() == 1 ? by_tensors(work, cards, shares)
                                                                   : by_layers(work, cards, shares);
    made.devices = names_of(cards);
    if (cards.size() > 1) made.mode = mode;
    return made;
}

std::vector<double> shares_by_speed(const Workload& work, const std::vector<Device>& cards) {
    constexpr double kNearlyEqual = 0.87, kResolution = 8;
    std::vector<double> shares;
    shares.reserve(cards.size());
    for (const Device& card : cards) {
        const double seconds =
            multiplying(work, card, Estimate::kPromptTokens) + Estimate::kReplyTokens * reading(work, card, 1);
        shares.push_back(1 / seconds);
    }
    const double best = std::ranges::max(shares);
    for (double& share : shares)
        share = share > kNearlyEqual * best ? 1 : std::max(std::round(kResolution * share / best), 1.0) / kResolution;
    return shares;
}

// A piece costs one more reading of the weights. Halves pay if the exchange that they hide takes longer than that.
// Layers that share keys and values rule halves out (see split_decoder).
Thresholds thresholds_for(const Workload& work, const std::vector<Device>& cards, int stages) {
    constexpr int kLongStep = 4096;
    const double read = reading(work, cards[0], kLongStep);
    Thresholds thresholds;
    if (stages > 1) {
        const double tokens = read / multiplying(work, cards[0], 1) / (stages - 1);
        thresholds.pipeline_tokens = nearest_power_of_two(tokens, 1, kLongStep);
    } else if (cards.size() > 1 && work.skipped_share == 0) {
        const double own_read = longest(cards, [&](size_t) { return read / static_cast<double>(cards.size()); });
        const double tokens = 2 * own_read / exchanging(cards, exchanged_values(work) * kPacketBytes);
        thresholds.overlap_tokens = nearest_power_of_two(tokens, 4 * kPieceMultiple, 2 * kLongStep);
    }
    return thresholds;
}

int most_mailed_tokens(const Workload& work, const Device& card, double cpu_multiply_adds_per_second) {
    constexpr int kMost = 512;
    const double fetching = work.expert_bytes / card.speeds.link;
    const double tokens = fetching * cpu_multiply_adds_per_second / work.expert_multiply_adds;
    return nearest_power_of_two(tokens, Thresholds().mailed_tokens, kMost);
}

}  // namespace kerf
