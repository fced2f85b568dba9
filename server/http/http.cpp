#include "server/http/http.h"

#include <atomic>
#include <boost/beast/core/buffers_to_string.hpp>  // Beast is slow to compile, so no other file includes it
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>
#include <thread>
#include <utility>

#include "base/ascii.h"
#include "base/text.h"

namespace kerf::server {
namespace {

namespace http = boost::beast::http;

constexpr auto kLinger = std::chrono::seconds(2);

std::string serialized_head(int status, http::fields fields, bool keep_alive) {
    fields.set(http::field::cache_control, "no-store");
    if (status == 429 || status == 503) fields.set(http::field::retry_after, "1");
    if (!keep_alive) fields.set(http::field::connection, "close");
    return boost::beast::buffers_to_string(http::fields::writer(fields, /*version=*/11, status).get());
}

// The response to HEAD only describes its content.
std::string serialized_response(int status, http::fields fields, std::string_view media_type, std::string_view content,
                                bool keep_alive, bool head_only) {
    fields.set(http::field::content_type, std::string(media_type));
    fields.set(http::field::content_length, std::to_string(content.size()));
    return serialized_head(status, std::move(fields), keep_alive).append(head_only ? std::string_view() : content);
}

// A null body is none.
std::string serialized_response(int status, http::fields fields, const Json& body, bool keep_alive, bool head_only) {
    if (body.is_null()) return serialized_head(status, std::move(fields), keep_alive);
    return serialized_response(status, std::move(fields), "application/json", body.dump(), keep_alive, head_only);
}

Refusal too_many_headers() {
    return {431, text("the request's headers are larger than {}", bytes_text(kMaxHeadBytes))};
}

// Throws as soon as it is plain that no valid head will come, since its sender may be waiting for us.
bool holds_whole_head(std::string_view input) {
    constexpr char kTlsHandshake = 0x16;
    if (input.starts_with(kTlsHandshake)) throw Refusal(400, "this server does not speak TLS; use http://");
    if (input.substr(0, kMaxHeadBytes).find("\r\n\r\n") != input.npos) return true;
    if (input.size() >= kMaxHeadBytes) throw too_many_headers();
    if (const size_t end = input.find('\n'); end != input.npos && !input.substr(0, end).ends_with('\r'))
        throw Refusal(400, "the request is not valid HTTP: its lines must end in CR LF");
    return false;
}

class HttpExchange final : public Exchange {
public:
    // `input` holds what has arrived and has not been parsed. It outlives the exchange, since requests may be
    // pipelined.
    HttpExchange(Connection& connection, std::string& input, const HttpService& service)
        : connection_(connection), input_(input), service_(service) {
        parser_.header_limit(kMaxHeadBytes);
        parser_.body_limit(kMaxBodyBytes);
    }

    // Whether the connection can take another request.
    bool run() {
        const Clock::time_point deadline = Clock::now() + service_.timeout;
        if (input_.empty() && !connection_.receive(input_, deadline)) return false;
        try {
            read_head(deadline);
            service_.handle(*this);
        } catch (const std::exception& error) {
            read_request_line();  // a head that is refused may have had one
            Refusal refusal = Refusal::from(error);
            refusal.message = service_.worded(refusal.message);
            service_.refused(head_, refusal);
            if (last_events_) {
                stream(last_events_(refusal));
            } else {
                respond(refusal.status, service_.error_body(head_, refusal));
            }
        }
        if (last_events_ && !is_http_1_0()) send(boost::beast::buffers_to_string(http::make_chunk_last()));
        if (!reusable()) connection_.linger(Clock::now() + kLinger);
        return reusable();
    }

    const RequestHead& head() const override { return head_; }

    std::string read_body() override {
        if (ascii::lower(head_.header("expect")) == "100-continue" && !is_http_1_0())
            send("HTTP/1.1 100 Continue\r\n\r\n");
        const Clock::time_point deadline = Clock::now() + service_.timeout;
        while (!parser_.is_done()) parse_more(deadline);
        return std::move(parser_.get().body());
    }

    void add_header(std::string_view name, std::string_view value) override {
        headers_.insert({name.data(), name.size()}, {value.data(), value.size()});
    }

    void respond(int status, const Json& body) override {
        send(serialized_response(status, headers_, body, reusable(), head_.method == "HEAD"));
    }

    void respond_with(std::string_view media_type, std::string_view content) override {
        send(serialized_response(200, headers_, media_type, content, reusable(), head_.method == "HEAD"));
    }

    void begin_stream(std::function<std::string(const Refusal&)> last_events) override {
        if (std::exchange(last_events_, std::move(last_events))) return;
        add_header("Content-Type", "text/event-stream; charset=utf-8");
        add_header("X-Accel-Buffering", "no");  // or nginx holds the events back
        if (!is_http_1_0()) add_header("Transfer-Encoding", "chunked");
        send(serialized_head(200, headers_, reusable()));
    }

    bool is_streaming() const override { return last_events_ != nullptr; }

    void stream(std::string_view events) override {
        if (events.empty()) return;  // an empty chunk would end the stream
        if (is_http_1_0()) return send(events);
        send(boost::beast::buffers_to_string(http::make_chunk(boost::asio::buffer(events.data(), events.size()))));
    }

    std::function<void()> waker() const override { return connection_.waker(); }
    void sleep(Clock::time_point deadline) override { connection_.sleep(deadline); }

private:
    void read_request_line() {
        const auto& request = parser_.get();
        head_.method = std::string(request.method_string());
        head_.path = std::string(request.target().substr(0, request.target().find('?')));
    }

    void read_head(Clock::time_point deadline) {
        // Beast's limit holds for one call, so it gets the head in one piece.
        while (!holds_whole_head(input_)) receive(deadline);
        while (!parser_.is_header_done()) parse_more(deadline);

        read_request_line();
        for (const auto& field : parser_.get()) {
            std::string& value = head_.headers[ascii::lower(std::string(field.name_string()))];
            value += (value.empty() ? "" : ", ") + std::string(field.value());
        }
        const auto coding = head_.headers.find("transfer-encoding");
        if (coding != head_.headers.end() && ascii::lower(coding->second) != "chunked")
            throw Refusal(400, "Transfer-Encoding must be chunked, or absent");
        if (const std::string packing = head_.header("content-encoding"); !packing.empty() && packing != "identity")
            throw Refusal(415, "the body must not be compressed");
        if (!head_.headers.contains("host") && !is_http_1_0()) throw Refusal(400, "the Host header is missing");
        well_formed_ = true;
    }

    void parse_more(Clock::time_point deadline) {
        boost::beast::error_code failure = http::error::need_more;
        if (parsed_ < input_.size())
            parsed_ += parser_.put(boost::asio::buffer(input_.data() + parsed_, input_.size() - parsed_), failure);
        // Erasing after every one of many small chunks would take quadratic time.
        if (failure || parser_.is_done()) input_.erase(0, std::exchange(parsed_, 0));
        if (!failure) return;
        if (failure == http::error::body_limit)
            throw Refusal(413, text("the request's body is larger than {}", bytes_text(kMaxBodyBytes)));
        if (failure != http::error::need_more)
            throw Refusal(400, "the request is not valid HTTP: " + failure.message());
        if (input_.size() > kMaxHeadBytes) throw too_many_headers();  // those of a chunk, or the trailers
        receive(deadline);
    }

    void receive(Clock::time_point deadline) {
        if (connection_.receive(input_, deadline)) return;
        if (Clock::now() < deadline) throw Refusal(503, "the server is shutting down");
        throw Refusal(408, text("the request did not arrive within {} s",
                                std::chrono::duration_cast<std::chrono::seconds>(service_.timeout).count()));
    }

    bool is_http_1_0() const { return parser_.get().version() == 10; }
    bool reusable() const { return well_formed_ && parser_.is_done() && parser_.keep_alive() && !is_http_1_0(); }

    void send(std::string_view bytes) { connection_.send(bytes, service_.timeout); }

    Connection& connection_;
    std::string& input_;
    size_t parsed_ = 0;  // bytes at the start of the input
    const HttpService& service_;
    http::request_parser<http::string_body> parser_;
    RequestHead head_;
    http::fields headers_;  // of the response
    bool well_formed_ = false;
    std::function<std::string(const Refusal&)> last_events_;  // set once a stream has begun
};

class ConnectionThread {
public:
    ConnectionThread(std::unique_ptr<Connection> connection, const HttpService& service)
        : thread_([this, &service, owned = std::move(connection)]() mutable {
              serve_connection(*owned, service);
              owned.reset();
              ended_ = true;
          }) {}

    bool ended() const { return ended_; }

private:
    std::atomic<bool> ended_ = false;
    std::jthread thread_;
};

void turn_away(Connection& connection, const HttpService& service) {
    const Refusal refusal(503, text("the server has {} connections open, which is its limit", kMaxConnections));
    service.refused({}, refusal);
    try {
        connection.send(serialized_response(refusal.status, {}, service.error_body({}, refusal), /*keep_alive=*/false,
                                            /*head_only=*/false),
                        /*patience=*/{});
        connection.linger(Clock::now() + std::chrono::milliseconds(20));
    } catch (const Disconnected&) {  // it has the response, or does not want it
    }
}

}  // namespace

std::string RequestHead::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
}

void serve_connection(Connection& connection, const HttpService& service) {
    try {
        for (std::string input; HttpExchange(connection, input, service).run();) {
        }
    } catch (const Disconnected&) {  // how most connections end
    } catch (const std::exception& error) {
        service.refused({}, Refusal::from(error));
    }
}

void serve_http(Listener& listener, const HttpService& service) {
    std::list<ConnectionThread> threads;
    while (true) {
        try {
            std::unique_ptr<Connection> connection = listener.accept();
            if (!connection) break;
            threads.remove_if([](const ConnectionThread& thread) { return thread.ended(); });
            if (threads.size() < kMaxConnections) {
                threads.emplace_back(std::move(connection), service);
            } else {
                turn_away(*connection, service);
            }
        } catch (const std::exception& error) {  // no thread or no memory for this connection; the others go on
            service.refused({}, Refusal::from(error));
        }
    }
    service.stopping();
}

}  // namespace kerf::server
