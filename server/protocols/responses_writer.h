// A reply as a response of OpenAI's Responses API, whole or streamed.
#pragma once

#include <map>

#include "server/protocols/response_writer.h"

namespace kerf::server {

struct NamespacedFunction {
    std::string space, name;
};

// By the one name that the model knows each of them by.
using NamespacedFunctions = std::map<std::string, NamespacedFunction>;

// `settings` are the members of the request that every response repeats, such as `model` and `tools`.
std::unique_ptr<ResponseWriter> responses_writer(Json::Object settings, NamespacedFunctions functions, bool streamed);

}  // namespace kerf::server
