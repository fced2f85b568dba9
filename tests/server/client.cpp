#include "tests/server/client.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

// It only tells a hang from work, and ThreadSanitizer makes the work some 50 times slower.
constexpr int kPatienceSeconds = KERF_SANITIZED ? 900 : 120;

Command serve_command(const std::string& model, Arguments flags, std::map<std::string, std::string> variables) {
    flags.insert(flags.begin(), {KERF_PROGRAM, "serve", model, "--port", "0", "--devices", "cpu", "-t", "1"});
    if (model.empty()) flags.erase(flags.begin() + 2);
    variables.emplace("HF_HUB_OFFLINE", "1");
    return {flags, variables};
}

}  // namespace

Json HttpResponse::choice() const {
    if (status != 200) throw Error(Status::network, "status {}: {}", status, body);
    return json()["choices"].array("choices").at(0);
}

Json::Array HttpResponse::chunks() const {
    if (!body.ends_with("data: [DONE]\n\n")) throw Error(Status::network, "not a whole stream: {}", body);
    Json::Array found;
    for (const std::string& line : split(body, '\n'))
        if (line.starts_with("data: {")) found.push_back(Json::parse(line.substr(6), "a chunk"));
    return found;
}

Json::Array HttpResponse::typed_events() const {
    if (status != 200) throw Error(Status::network, "status {}: {}", status, body);
    Json::Array found;
    std::string previous;
    for (const std::string& line : split(body, '\n')) {
        if (line.starts_with("data: ")) {
            found.push_back(Json::parse(line.substr(6), "an event"));
            if (previous != "event: " + found.back()["type"].string("type"))
                throw Error(Status::network, "an event is misnamed: {}", line);
        }
        previous = line;
    }
    return found;
}

::testing::AssertionResult is_error(const HttpResponse& response, int status,
                                    std::initializer_list<std::string_view> words) {
    if (response.status != status || !response.json()["error"]["type"].is_string())
        return ::testing::AssertionFailure() << "status " << response.status << ": " << response.body;
    return mentions(response.json()["error"]["message"].string("the message"), words);
}

std::string http_request(std::string_view method, std::string_view path, std::string_view body,
                         std::string_view headers) {
    const std::string content =
        body.empty() ? "" : text("Content-Type: application/json\r\nContent-Length: {}\r\n", body.size());
    return text("{} {} HTTP/1.1\r\n{}{}\r\n{}", method, path, headers, content, body);
}

Json chat(const std::string& content, std::string_view fields) {
    Json body = Json::parse(fields, "the fields");
    if (body["messages"].is_null())
        body.set("messages", Json::Array{Json::Object{{"role", "user"}, {"content", content}}});
    return body;
}

Connection::Connection(int port) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const timeval patience{.tv_sec = kPatienceSeconds};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
        throw Error(Status::network, "cannot connect to port {}", port);
}

Connection::~Connection() { ::close(socket_); }

void Connection::send(std::string_view bytes) const {
    if (::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes))
        throw Error(Status::network, "the server did not take the request");
}

bool Connection::receive() {
    char buffer[4096];
    const ssize_t size = ::recv(socket_, buffer, sizeof buffer, 0);
    if (size < 0) throw Error(Status::network, "the connection failed after: {}", unread_);
    unread_.append(buffer, size);
    return size > 0;
}

std::string Connection::take(size_t size) {
    while (unread_.size() < size)
        if (!receive()) throw Error(Status::network, "the server hung up after: {}", unread_);
    std::string taken = unread_.substr(0, size);
    unread_.erase(0, size);
    return taken;
}

std::string Connection::line() {
    std::string taken;
    while (!taken.ends_with("\r\n")) taken += take(1);
    return taken.substr(0, taken.size() - 2);
}

HttpResponse Connection::head() {
    HttpResponse response{.status = std::stoi(split(line(), ' ').at(1))};
    for (std::string header = line(); !header.empty(); header = line())
        response.headers[header.substr(0, header.find(':'))] = header.substr(header.find(':') + 2);
    return response;
}

std::string Connection::piece() {
    std::string content = take(std::stoul(line(), nullptr, 16));
    if (!line().empty()) throw Error(Status::network, "a chunk is longer than it says");
    return content;
}

HttpResponse Connection::response() {
    HttpResponse response = head();
    if (response.headers.contains("Content-Length"))
        response.body = take(std::stoul(response.headers["Content-Length"]));
    if (response.headers.contains("Transfer-Encoding"))
        for (std::string more = piece(); !more.empty(); more = piece()) response.body += more;
    return response;
}

std::string Connection::rest() {
    while (receive()) {
    }
    return std::exchange(unread_, "");
}

Server::Server(const std::string& model, const Arguments& flags, const std::map<std::string, std::string>& variables)
    : process_(serve_command(model, flags, variables)),
      port_(std::stoi(process_.await_line("listening on http://127.0.0.1:"))) {}

HttpResponse Server::exchange(std::string_view request) const {
    Connection connection(port_);
    connection.send(request);
    return connection.response();
}

std::unique_ptr<Connection> Server::begin(std::string_view path, const Json& body) const {
    auto connection = std::make_unique<Connection>(port_);
    connection->send(http_request("POST", path, body.dump()));
    return connection;
}

void Server::await_load(int running, int waiting) const {
    Json health;
    for (int tries = 0; tries < 100 * kPatienceSeconds; ++tries) {
        health = get("/health").json();
        if (health["running"] == running && health["waiting"] == waiting) return;
        ::usleep(10'000);
    }
    throw Error(Status::network, "the load stays at {}", health.dump());
}

}  // namespace kerf::test
