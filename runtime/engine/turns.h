// Where in a prompt a later prompt is likely to part from it.
#pragma once

#include "runtime/language.h"

namespace kerf {

// Lengths of proper prefixes of a prompt, or 0 where there is no such place.
struct Turns {
    std::vector<int> ends;                 // of all messages and tool results, rising
    std::vector<int> before_long_results;  // the last few: for an agent that blanks only those

    int before_first_user = 0;  // for a new chat with the same system prompt
    int before_last_user = 0;   // for an edit of the user's last message
    int after_last_user = 0;    // for a retry, and for the next turn: templates rewrite all that follows it
    int last = 0;               // for the next round of a tool loop; without messages, before the last token
};

// They are read from the tokens, so that a client which renders its own prompts gets them too.
Turns find_turns(const Language& language, std::span<const int> prompt);

}  // namespace kerf
