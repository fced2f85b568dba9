// GPT-OSS's prompt in the form of OpenAI's Harmony library, which the model was trained on.
//
// The published template departs from that form: it quotes and escapes the tools' results, loses nested schemas, and
// takes time quadratic in the number of calls. So it writes only the system turn, and these write the rest.
#pragma once

#include <string>

#include "base/json.h"

namespace kerf {

// All that follows the system turn. `messages` are as a template takes them, with text for content, with results paired
// with their calls, and with no system message but the first. Throws Status::invalid_argument for a result that
// follows no call.
std::string harmony_turns(const Json::Array& messages, const Json& tools, bool add_generation_prompt);

// The tools as a TypeScript namespace.
std::string harmony_tools(const Json::Array& tools);

}  // namespace kerf
