// Whether asking for more or less reasoning means anything to a model.
#pragma once

#include "runtime/chat/chat_template.h"

namespace kerf {

// False if the template gives the same prompt for the least thinking as for the most: its model never reasons, or
// always.
bool takes_thinking(const ChatTemplate& chat_template);

}  // namespace kerf
