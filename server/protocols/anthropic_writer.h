// A reply as a message of Anthropic's API, whole or streamed.
#pragma once

#include "server/protocols/response_writer.h"

namespace kerf::server {

// {"type": "error", "error": {"type", "message"}}
Json anthropic_error(const Refusal& refusal);

std::unique_ptr<ResponseWriter> anthropic_writer(std::string model, bool streamed);

}  // namespace kerf::server
