// Runs a parsed template.
#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "runtime/jinja/syntax.h"

namespace kerf::jinja {

// `line` is kept at the line being run.
std::string evaluate_template(const Statement& root, const Json& variables, const std::optional<std::tm>& now,
                              int& line);

}  // namespace kerf::jinja
