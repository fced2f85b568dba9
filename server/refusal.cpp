#include "server/refusal.h"

#include "base/error.h"
#include "runtime/text/text_stream.h"

namespace kerf::server {

Refusal Refusal::from(const std::exception& error) {
    if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return *refusal;
    if (dynamic_cast<const std::bad_alloc*>(&error)) return {503, "the server is out of host memory"};
    const auto* ours = dynamic_cast<const Error*>(&error);
    switch (ours ? ours->status() : Status::internal) {
        case Status::invalid_argument:
        case Status::unsupported: return {400, error.what()};
        case Status::context_full: return {400, error.what(), "", "context_length_exceeded"};
        case Status::cancelled: return {503, "the server is shutting down"};
        default: return {500, error.what()};
    }
}

Json openai_error(const Refusal& refusal) {
    const int status = refusal.status;
    const auto or_null = [](const std::string& word) { return word.empty() ? Json() : Json(valid_utf8(word)); };
    const char* type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    const Json error = Json::Object{{"message", valid_utf8(refusal.message)},
                                    {"type", type},
                                    {"param", or_null(refusal.param)},
                                    {"code", or_null(refusal.code)}};
    return Json::Object{{"error", error}};
}

std::string valid_utf8(std::string_view bytes) {
    TextStream stream;
    const std::string whole = stream.push(bytes);
    return whole + stream.flush();
}

}  // namespace kerf::server
