#include "models/split/divider.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

// Ties go to the lower index.
std::vector<int> largest_first(const std::vector<double>& values) {
    std::vector<int> indices(values.size());
    std::iota(indices.begin(), indices.end(), 0);
    std::stable_sort(indices.begin(), indices.end(), [&](int a, int b) { return values[a] > values[b]; });
    return indices;
}

}  // namespace

Divider::Divider(std::vector<double> shares) : shares_(std::move(shares)), owed_(shares_.size()) {
    KERF_ASSERT(!shares_.empty() && std::ranges::min(shares_) > 0);
    const double total = total_of(shares_);
    for (double& share : shares_) share /= total;
}

std::vector<RowRange> Divider::divide(int size, int unit, double bytes) {
    return divide(size, unit, bytes, std::vector(shares_.size(), RowRange{0, size}));
}

std::vector<RowRange> Divider::divide(int size, int unit, double bytes, const std::vector<RowRange>& among) {
    constexpr double kRounding = 1e-9;
    std::vector<double> exact(ranks());
    for (int rank = 0; rank < ranks(); ++rank) exact[rank] = among[rank].count ? shares_[rank] : 0;
    const int units = ceil_div(size, unit);
    const double units_per_share = units / total_of(exact);

    std::vector<int> counts(ranks());
    std::vector<double> claims(ranks());
    int left = units;
    for (int rank = 0; rank < ranks(); ++rank) {
        exact[rank] *= units_per_share;
        left -= counts[rank] = static_cast<int>(exact[rank] + kRounding);
        owed_[rank] += shares_[rank] * bytes;
        claims[rank] = owed_[rank] - bytes * counts[rank] / units;
    }
    for (const int rank : largest_first(claims))
        if (left > 0 && exact[rank] > counts[rank] + kRounding) ++counts[rank], --left;
    KERF_ASSERT(left == 0);

    std::vector<RowRange> ranges(ranks());
    for (int rank = 0, first = 0; rank < ranks(); first += ranges[rank++].count) {
        ranges[rank] = {first, std::min(counts[rank] * unit, size - first)};
        owed_[rank] -= bytes * ranges[rank].count / size;
    }
    return ranges;
}

// The ranks that are due most get a group each. The others join whichever group has the least due to it.
std::vector<RowRange> Divider::divide_groups(int groups, int size, int unit, double bytes) {
    KERF_ASSERT(groups <= ranks());
    std::vector<double> due(ranks()), due_to_group;
    for (int rank = 0; rank < ranks(); ++rank) due[rank] = std::max(owed_[rank] + shares_[rank] * bytes, 0.0);
    std::vector members(groups, std::vector<RowRange>(ranks()));
    for (const int rank : largest_first(due)) {
        const bool founds = std::ssize(due_to_group) < groups;
        const auto group = founds ? due_to_group.insert(due_to_group.end(), 0) : std::ranges::min_element(due_to_group);
        *group += due[rank];
        members[group - due_to_group.begin()][rank].count = size;
    }
    std::vector<RowRange> ranges(ranks());
    for (int group = 0; group < groups; ++group) {
        const std::vector<RowRange> parts = divide(size, unit, bytes / groups, members[group]);
        for (int rank = 0; rank < ranks(); ++rank)
            if (parts[rank].count) ranges[rank] = {group * size + parts[rank].first, parts[rank].count};
    }
    return ranges;
}

std::vector<RowRange> divide_rows(int size, const std::vector<double>& weights) {
    constexpr int kTileRows = 16;
    const int ranks = static_cast<int>(weights.size());
    KERF_ASSERT(size >= ranks);
    std::vector<RowRange> ranges(ranks);
    double exact_end = 0;
    for (int rank = 0, first = 0; rank < ranks; first += ranges[rank++].count) {
        exact_end += size * weights[rank] / total_of(weights);
        const int after = ranks - 1 - rank, rounded = kTileRows * static_cast<int>(std::lround(exact_end / kTileRows));
        ranges[rank] = {first, (after ? std::clamp(rounded, first + 1, size - after) : size) - first};
    }
    return ranges;
}

}  // namespace kerf
