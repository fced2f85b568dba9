#pragma once

#include <string>
#include <string_view>

namespace kerf::cli {

// A message of the library's, with the options that it names written as flags.
std::string with_flags(std::string_view message);

}  // namespace kerf::cli
