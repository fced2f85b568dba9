// Which chat template a model gets: the user's, its adapter's or its own.
#pragma once

#include <variant>

#include "base/error.h"
#include "quant/checkpoint.h"
#include "runtime/chat/chat_template.h"

namespace kerf {

// A model without a usable template still completes text, so the error is kept for whoever starts a chat.
using TemplateOrError = std::variant<ChatTemplate, Error>;

// Either path may be empty. A fault of the `replacement` is thrown at once.
TemplateOrError choose_template(const Checkpoint& checkpoint, const std::filesystem::path& replacement,
                                const std::filesystem::path& adapter_folder);

}  // namespace kerf
