// What the protocols' readers share. Everything here throws Refusal or Error, naming the field at fault.
#pragma once

#include "server/protocols/protocol.h"

namespace kerf::server {

// The server's defaults, with the request's sampling settings, logit bias, token limit and stop strings. The last two
// have other names in each protocol, and of several `limits` the last wins.
GenerationOptions read_options(const Call& call, std::initializer_list<const char*> limits, const char* stop);

std::vector<int> read_token_ids(const Json& given, std::string_view field, int vocabulary);

// From `chat_template_kwargs`, which win over the variables that the chat has.
void read_template_variables(Fields& fields, ChatRequest& chat);

// The conversation in the fields of OpenAI's chat completions. They are the last to be read: it checks the unread ones.
ChatRequest read_openai_chat(Fields& fields, GenerationOptions& options);

// Renders the chat. What the server's flags say holds where it is silent.
Request chat_reply(const Call& call, ChatRequest chat, GenerationOptions options);

// For content that comes in blocks.
void add_paragraph(Message& message, Message::Part part);
void add_reasoning(Message& message, const std::string& reasoning);

const std::string& read_name(const Json& tool_or_call, const std::string& where);

// A function that is described by `tool`, in the form that chat templates take.
Json function_tool(const std::string& name, const Json& tool, const char* schema_field, const std::string& where);

// Whether this is the type of a tool that only a hosted service can run, such as web search, or of its call or result.
bool is_hosted(std::string_view type);

// Whether the tool is such a one. If so, that is noted for the log.
bool leave_out_hosted(const Json& tool, Fields& fields);

}  // namespace kerf::server
