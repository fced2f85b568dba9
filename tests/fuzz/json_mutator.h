// Most changes to the bytes of a JSON document only break its syntax. These keep it, and change what it says.
#pragma once

#include "base/json.h"

namespace kerf::fuzz {

// Removes, repeats or replaces one value. Those near the root are as likely as a whole vocabulary.
Json mutated(const Json& document, unsigned seed);

}  // namespace kerf::fuzz
