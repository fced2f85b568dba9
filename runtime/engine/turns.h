// Where in a prompt a later prompt is likely to part from it.
#pragma once

#include "runtime/language.h"

namespace kerf {

// The lengths, rising, of the proper prefixes that are worth a snapshot:
//   before the first message of the user   for a new chat with the same system prompt
//   before the last one                    for an edit of it
//   after the last one                     for a retry, and for the next turn: templates rewrite all that follows it
//   after the last turn or tool's result   for the next round of a tool loop
// They are read from the tokens, so that a client which renders its own prompts gets them too. A prompt without turns
// has one, before its last token.
std::vector<int> snapshot_points(const Language& language, std::span<const int> prompt);

}  // namespace kerf
