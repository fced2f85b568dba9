// Brings messages into the form that every revision of Gemma 4's template shows as the model expects it.
#pragma once

#include "runtime/chat/message.h"

namespace kerf {

// Cuts the thought channel out of the assistant's content. The template would, but cannot see masked tags.
void cut_thought_channels(Messages& messages);

// Moves results, which have been paired with their calls, into the message that asked for them, as `tool_responses`
// with their functions' names. As messages of their own, the first revision does not know them, and later ones misname
// those without ids and drop those without a call. Throws Status::invalid_argument for such a result.
void move_results_beside_calls(Messages& messages);

}  // namespace kerf
