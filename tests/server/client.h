// `kerf serve` on a free port of loopback, and an HTTP client that shares no code with it.
#pragma once

#include <optional>

#include "base/json.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace kerf::test {

constexpr const char *kChat = "/v1/chat/completions", *kText = "/v1/completions";

struct HttpResponse {
    int status = 0;
    std::map<std::string, std::string> headers;
    std::string body;

    Json json() const { return Json::parse(body, "the response"); }
    Json choice() const;

    // The chunks of a stream. Throws unless [DONE] ends it.
    Json::Array chunks() const;

    // The data of a stream's events. Throws unless each has its `type` as its name.
    Json::Array typed_events() const;
};

// Succeeds for that status, and an error whose message holds every one of `words`.
::testing::AssertionResult is_error(const HttpResponse& response, int status,
                                    std::initializer_list<std::string_view> words = {});

// `headers` are whole lines. A body is sent as JSON.
std::string http_request(std::string_view method, std::string_view path, std::string_view body = "",
                         std::string_view headers = "Host: localhost\r\n");

// A body with one message from the user, and with the members of the JSON object `fields`.
Json chat(const std::string& content, std::string_view fields = "{}");

// Reading throws if the server hangs up or stays silent for minutes.
class Connection {
public:
    explicit Connection(int port);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    void send(std::string_view bytes) const;
    HttpResponse response();

    // For following a stream: the response's head, and then each piece of its body. The last piece is empty.
    HttpResponse head();
    std::string piece();

    // What comes until the server closes the connection.
    std::string rest();

private:
    bool receive();
    std::string take(size_t size);
    std::string line();

    int socket_;
    std::string unread_;
};

class Server {
public:
    // An empty `model` is left out of the command.
    explicit Server(const std::string& model, const Arguments& flags = {},
                    const std::map<std::string, std::string>& variables = {});

    int port() const { return port_; }
    Background& process() { return process_; }

    // Each on a connection of its own.
    HttpResponse exchange(std::string_view request) const;
    HttpResponse get(std::string_view path) const { return exchange(http_request("GET", path)); }
    HttpResponse post(std::string_view path, const Json& body) const {
        return exchange(http_request("POST", path, body.dump()));
    }

    // Sends the request, and leaves the response to the caller.
    std::unique_ptr<Connection> begin(std::string_view path, const Json& body) const;

    // Returns once /health reports these numbers of requests.
    void await_load(int running, int waiting) const;

private:
    Background process_;
    int port_;
};

}  // namespace kerf::test
