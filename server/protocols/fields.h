// The members of a request's body. None is ignored if it is known to change the result.
#pragma once

#include <optional>
#include <vector>

#include "server/refusal.h"

namespace kerf::server {

// Each throws a 400 whose message begins with the field's name.
[[noreturn]] void refuse(std::string_view field, const std::string& problem, const char* code = "");
[[noreturn]] void refuse_unsupported(std::string_view field, const std::string& problem);

// These throw Refusal, naming `field`, for a value of another kind or out of range. Null counts as absent.
bool read_flag(const Json& value, std::string_view field, bool otherwise = false);
std::optional<int64_t> read_integer(const Json& value, std::string_view field, int64_t low, int64_t high);

// Keeps a record of the members that have been read.
class Fields {
public:
    // Throws Status::bad_file unless the body is a JSON object. Half a surrogate pair in it becomes U+FFFD.
    explicit Fields(std::string body);

    const Json& body() const { return body_; }
    void replace(std::string_view name, Json value) { body_.set(name, std::move(value)); }

    // `name` outlives the fields.
    const Json& operator[](std::string_view name);
    const Json& object(std::string_view name);  // or null
    bool flag(std::string_view name, bool otherwise = false) { return read_flag((*this)[name], name, otherwise); }
    std::optional<float> number(std::string_view name, float low, float high);
    std::optional<int64_t> integer(std::string_view name, int64_t low, int64_t high) {
        return read_integer((*this)[name], name, low, high);
    }

    // Of the members that have not been read, refuses one that asks for what some other server or route does, and
    // notes those that nobody is known to define.
    void check_unread();

    // What the request has and the server passes over, for the log: `the unknown field "chat_id"`.
    void note_ignored(std::string what);
    const std::vector<std::string>& ignored() const { return ignored_; }

private:
    Json body_;
    std::vector<std::string_view> read_;
    std::vector<std::string> ignored_;
};

}  // namespace kerf::server
