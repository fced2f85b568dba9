// The flags of vLLM and llama.cpp, for people who type them out of habit.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kerf::cli {

// For the first of their flags among the arguments: whose it is, and how to say the same to kerf.
std::optional<std::string> foreign_flag_hint(const std::vector<std::string>& arguments);

}  // namespace kerf::cli
