// The fields that steer a reply. Everything here throws Refusal, naming the field at fault.
#pragma once

#include "server/protocols/protocol.h"

namespace kerf::server {

// OpenAI's map from token ids to biases.
std::vector<TokenBias> read_logit_bias(const Json& given, int vocabulary);

// `format` is null, or has a `type` of text, json_object or json_schema. The protocols differ in where its schema lies.
void read_answer_format(const Json& format, const std::string& field, GenerationOptions& options);

// OpenAI's `tool_choice`, in the form of either of its APIs. It may take tools out.
void read_tool_choice(const Json& choice, Json::Array& tools, GenerationOptions& options);

// To any of the tools, or only to `function`.
void demand_call(GenerationOptions& options, const std::string& function = "");

// As `constrain` does.
void compile_constraint(Request& reply, const Language& language, const std::function<void()>& check);

}  // namespace kerf::server
