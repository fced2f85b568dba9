// What a client sends on one connection, through HTTP and the checks of access. The first byte is the size of the
// pieces in which the rest arrives.
#include "server/access.h"
#include "tests/fuzz/fuzzer.h"

namespace kerf::fuzz {
namespace {

using namespace server;

class RecordedConnection final : public Connection {
public:
    RecordedConnection(std::string_view input, size_t piece) : unread_(input), piece_(piece) {}

    bool receive(std::string& buffer, Clock::time_point /*deadline*/) override {
        if (unread_.empty()) throw Disconnected();
        const std::string_view arrived = unread_.substr(0, piece_);
        unread_.remove_prefix(arrived.size());
        buffer += arrived;
        return true;
    }
    void send(std::string_view bytes, Clock::duration /*patience*/) override { sent.emplace_back(bytes); }
    std::function<void()> waker() const override { return {}; }
    void sleep(Clock::time_point /*deadline*/) override {}
    void linger(Clock::time_point /*deadline*/) override {}

    std::vector<std::string> sent;

private:
    std::string_view unread_;
    const size_t piece_;
};

void handle(Exchange& exchange) {
    static const Access access{.api_keys = {"key"}, .origins = {"*"}, .hosts = {"kerf.test"}};
    if (!access.admit(exchange)) return;
    if (exchange.head().method != "POST") return exchange.respond(200, Json::Object());
    access.check_key(exchange);
    const std::string body = exchange.read_body();
    KERF_ASSERT(body.size() <= kMaxBodyBytes);
    if (exchange.head().path != "/stream") return exchange.respond(200, Json::Object{{"size", body.size()}});
    exchange.begin_stream([](const Refusal&) { return "data: failed\n\n"; });
    exchange.stream("data: begun\n\n");
    if (body.empty()) throw Refusal(400, "the body is empty");
}

// A response repeats some of the request's headers, which must not be able to add lines to it.
void check_lines(std::string_view response) {
    for (std::string_view rest = response.substr(0, response.find("\r\n\r\n")); !rest.empty();) {
        const std::string_view line = rest.substr(0, rest.find("\r\n"));
        KERF_ASSERT(line.find_first_of("\r\n") == line.npos && !line.starts_with("Injected:"));
        rest.remove_prefix(std::min(rest.size(), line.size() + 2));
    }
}

}  // namespace

std::vector<std::string> seeds() {
    return {"\x7fGET /health?a=b HTTP/1.1\r\nHost: localhost:8080\r\n\r\nHEAD / HTTP/1.0\r\nHost: [::1]\r\n\r\n",
            "\x03POST / HTTP/1.1\r\nHost: kerf.test\r\nAuthorization: Bearer key\r\nContent-Encoding: identity\r\n"
            "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
            "\x10POST /stream HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Api-Key: key\r\nTransfer-Encoding: chunked\r\n"
            "Connection: close\r\n\r\n1;a=b\r\n{\r\n1\r\n}\r\n0\r\nTrailer: c\r\n\r\n",
            "\x7fOPTIONS / HTTP/1.1\r\nHost: localhost\r\nOrigin: http://page.test\r\n"
            "Access-Control-Request-Headers: a,\r\n Injected: b\r\n\r\n"};
}

void parse(std::string_view input) {
    if (input.empty()) return;
    std::vector<Refusal> refusals;
    const HttpService service{
        .handle = handle,
        .error_body = [](const RequestHead&, const Refusal& refusal) { return openai_error(refusal); },
        .worded = [](std::string_view message) { return std::string(message); },
        .refused = [&](const RequestHead&, const Refusal& refusal) { refusals.push_back(refusal); },
        .timeout = std::chrono::hours(1)};
    RecordedConnection connection(input.substr(1), 1 + static_cast<uint8_t>(input[0]));
    serve_connection(connection, service);

    for (const std::string& bytes : connection.sent)
        if (bytes.starts_with("HTTP/1.1 ")) check_lines(bytes);
    for (const Refusal& refusal : refusals)
        if (refusal.status >= 500) throw Error(Status::internal, "{}", refusal.message);
    if (!refusals.empty()) throw Error(Status::invalid_argument, "{}", refusals.front().message);
}

}  // namespace kerf::fuzz
