// HTTP/1.1 with a thread per connection, and a limit on everything that a client controls.
#pragma once

#include <functional>
#include <map>

#include "server/http/listener.h"
#include "server/refusal.h"

namespace kerf::server {

constexpr size_t kMaxHeadBytes = 16 << 10, kMaxBodyBytes = 16 << 20;
constexpr size_t kMaxConnections = 400;  // each has a thread, and may hold a body

struct RequestHead {
    std::string method, path;                    // the path is without its query
    std::map<std::string, std::string> headers;  // names in lower case; repeated ones joined by commas

    std::string header(const std::string& name) const;  // empty if absent
};

// One request and its response. Every function may throw Disconnected.
class Exchange {
public:
    virtual ~Exchange() = default;

    virtual const RequestHead& head() const = 0;

    // Not read until it is asked for, so that a refusal need not wait for it. Throws Refusal.
    virtual std::string read_body() = 0;

    // For whichever response follows.
    virtual void add_header(std::string_view name, std::string_view value) = 0;

    // A null body is none.
    virtual void respond(int status, const Json& body) = 0;

    // With the status 200.
    virtual void respond_with(std::string_view media_type, std::string_view content) = 0;

    // Begins a response of server-sent events, which the handler's return ends. If the handler throws instead,
    // `last_events` words that. A second call only replaces `last_events`.
    virtual void begin_stream(std::function<std::string(const Refusal&)> last_events) = 0;
    virtual bool is_streaming() const = 0;
    virtual void stream(std::string_view events) = 0;

    // As those of Connection.
    virtual std::function<void()> waker() const = 0;
    virtual void sleep(Clock::time_point deadline) = 0;
};

struct HttpService {
    // Responds, or throws: the exception becomes the response, or the last event of a stream that has begun.
    std::function<void(Exchange&)> handle;

    // The body of such a response. The head is empty if it could not be read.
    std::function<Json(const RequestHead&, const Refusal&)> error_body;

    // Words the options that such an exception's message names (see base/setting.h).
    std::function<std::string(std::string_view)> worded;

    // Told of each such exception, and of each request that is refused before it reaches `handle`.
    std::function<void(const RequestHead&, const Refusal&)> refused;

    // Called once the listener is stopped. It must make every `handle` return.
    std::function<void()> stopping;

    // For a request's head to arrive, then for its body, and for the client to take more of a response.
    Clock::duration timeout;
};

// Answers one request after another, until the connection can take no more.
void serve_connection(Connection& connection, const HttpService& service);

// Returns once the listener is stopped and every connection has ended.
void serve_http(Listener& listener, const HttpService& service);

}  // namespace kerf::server
