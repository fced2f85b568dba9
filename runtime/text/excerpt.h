#pragma once

#include <string>
#include <string_view>

namespace kerf {

// A stranger's string as a message may show it: in quotes, cut short, with control characters and stray bytes escaped.
std::string excerpt(std::string_view bytes);

}  // namespace kerf
