#include "cli/spelling.h"

#include <algorithm>

#include "base/ascii.h"

namespace kerf::cli {
namespace {

// Insertions, deletions, replacements, and swaps of two neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
    for (size_t i = 0; i <= a.size(); ++i) {
        for (size_t j = 0; j <= b.size(); ++j) {
            size_t& here = cost[i][j] = std::max(i, j);
            if (i == 0 || j == 0) continue;
            here = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                here = std::min(here, cost[i - 2][j - 2] + 1);
        }
    }
    return cost.back().back();
}

// Without case, underscores, and the dashes or the slash in front.
std::string stem_of(std::string_view word) {
    constexpr size_t kLongest = 64;
    std::string stem = ascii::lower(word.substr(std::min(word.find_first_not_of("-/"), word.size()), kLongest));
    std::ranges::replace(stem, '_', '-');
    return stem;
}

}  // namespace

std::optional<std::string> nearest_word(std::string_view typed, const std::vector<std::string>& words) {
    constexpr size_t kShortestStem = 3;
    const std::string given = stem_of(typed);
    std::optional<std::string> nearest;
    size_t least = SIZE_MAX;
    for (const std::string& word : words) {
        const std::string stem = stem_of(word);
        const size_t distance = edit_distance(given, stem), shorter = std::min(given.size(), stem.size());
        const bool is_close = distance <= shorter / kShortestStem ||
                              (shorter >= kShortestStem && (stem.starts_with(given) || given.starts_with(stem)));
        if (!is_close || distance >= least) continue;
        nearest = word;
        least = distance;
    }
    return nearest;
}

std::vector<std::string> words_beginning(std::string_view start, const std::vector<std::string>& words) {
    std::vector<std::string> found;
    for (const std::string& word : words)
        if (word.starts_with(start)) found.push_back(word);
    return found;
}

}  // namespace kerf::cli
