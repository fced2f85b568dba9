// Why a request gets no reply.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/json.h"

namespace kerf::server {

struct Refusal : std::exception {
    // `field` is the one at fault, and `reason` a word for programs. Either may be empty.
    Refusal(int http_status, std::string explanation, std::string field = "", std::string reason = "")
        : status(http_status), message(std::move(explanation)), param(std::move(field)), code(std::move(reason)) {}

    // The library's errors are the client's fault or the server's, by their status.
    static Refusal from(const std::exception& error);

    const char* what() const noexcept override { return message.c_str(); }

    int status;
    std::string message, param, code;
};

// {"error": {"message", "type", "param", "code"}}
Json openai_error(const Refusal& refusal);

// With U+FFFD for bytes that form no character, as JSON needs.
std::string valid_utf8(std::string_view bytes);

}  // namespace kerf::server
