// Most changes to the bytes of a JSON document only break its syntax. These keep it, and change what it says.
#pragma once

#include "base/json.h"

namespace kerf::fuzz {

// Adds, removes, repeats or replaces one value. Those near the root are as likely as a whole vocabulary. New keys and
// strings are made of `words`.
Json mutated(const Json& document, const std::vector<std::string>& words, unsigned seed);

}  // namespace kerf::fuzz
