// Guessing what a user meant to type.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf::cli {

// The one of `words` that `typed` is a slip for, begins, or spells out further, if any is close.
std::optional<std::string> nearest_word(std::string_view typed, const std::vector<std::string>& words);

std::vector<std::string> words_beginning(std::string_view start, const std::vector<std::string>& words);

}  // namespace kerf::cli
