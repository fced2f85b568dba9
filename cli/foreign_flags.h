// The flags of vLLM, llama.cpp and Ollama, for people who type them out of habit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace kerf::cli {

// For the first of their flags among the arguments that is not the command's `own`: whose it is, and how to say the
// same to kerf.
std::optional<std::string> foreign_flag_hint(const std::vector<std::string>& arguments,
                                             const std::vector<DeclaredFlag>& own);

}  // namespace kerf::cli
