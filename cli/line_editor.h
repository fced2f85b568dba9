#pragma once

#include <optional>
#include <string>

namespace kerf::cli {

// One message from the user, with editing and history on a terminal. A line that ends in a backslash continues on the
// next. Nothing at the end of the input.
std::optional<std::string> read_message();

}  // namespace kerf::cli
