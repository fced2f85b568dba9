// GPT-OSS's prompt in the form of OpenAI's Harmony library, which the model was trained on.
//
// The published template departs from that form: it quotes and escapes the tools' results, loses nested schemas, and
// takes time quadratic in the number of calls. So it writes only the system turn, and these write the rest.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace kerf {

// For Ollama's file, which has no template. Its loop serves only to show what the model takes.
constexpr std::string_view kGptOssTemplate =
    "<|start|>system<|message|>"
    "{{ model_identity | default('You are ChatGPT, a large language model trained by OpenAI.') }}\n"
    "Knowledge cutoff: 2024-06\nCurrent date: {{ strftime_now('%Y-%m-%d') }}\n\n"
    "Reasoning: {{ reasoning_effort | default('medium') }}\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
    "{{ \"\\nCalls to these tools must go to the commentary channel: 'functions'.\" if tools else '' }}<|end|>"
    "{% for turn in messages %}<|start|>{{ turn.role }}<|channel|>final<|message|>{{ turn.content }}<|end|>{% endfor "
    "%}";

// All that follows the system turn. `messages` are as a template takes them, with text for content, with results paired
// with their calls, and with no system message but the first. Throws Status::invalid_argument for a result that
// follows no call.
std::string harmony_turns(const Json::Array& messages, const Json& tools, bool add_generation_prompt);

// The tools as a TypeScript namespace.
std::string harmony_tools(const Json::Array& tools);

}  // namespace kerf
