// What a chat template can show. Templates do not declare that, and some drop the rest in silence, so it is found from
// their source and by rendering small conversations.
#pragma once

#include <string_view>

#include "runtime/chat/reply_parser.h"
#include "runtime/jinja/template.h"

namespace kerf {

struct TemplateTraits {
    // `constants` are the variables that every rendering has.
    TemplateTraits(std::string_view source, const jinja::Template& compiled, const Json::Object& constants);

    // The `reasoning_effort` nearest to `wanted` that the template knows. Any other word stays as it is.
    std::string_view nearest_effort(std::string_view wanted) const;

    ReplyFormat format = ReplyFormat::plain;
    bool is_gpt_oss = false;  // the published template, or an edit of it
    bool takes_tools = false;
    bool takes_calls = false;
    bool calls_in_xml = false;     // Qwen's <function=NAME>
    bool takes_responses = false;  // results as `tool_responses` of the message with the calls
    bool takes_images = false;
    bool takes_later_system = false;
    bool needs_parts = false;          // content as a list, also if it is text alone
    bool needs_calls_as_text = false;  // it shows tools but no `tool_calls`, as SmolLM3's does
    bool needs_user = false;           // at least one message of the user's
    bool drops_messages = false;
    bool drops_system = false;  // or refuses it
    bool drops_results = false;
    bool cuts_thoughts = false;             // Gemma's channel, out of the assistant's content
    std::vector<std::string_view> efforts;  // those that it knows, rising
};

}  // namespace kerf
