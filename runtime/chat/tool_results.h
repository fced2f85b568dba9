// Which result answers which call.
#pragma once

#include "runtime/chat/message.h"

namespace kerf {

// Most templates show no ids, so a model pairs calls and results by their order alone. This puts the results of each
// message's calls directly after it, such that result i answers call i:
//   - A result answers the latest open call with its id. Failing that, it answers an open call of the message that it
//     follows: the first with its `name`, or else the first.
//   - Calls that nothing answers go after the others, and further results with one id are joined to the first.
//   - A result that answers nothing stays where it is.
void pair_results_with_calls(Messages& messages);

}  // namespace kerf
