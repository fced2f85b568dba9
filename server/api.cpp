#include "server/api.h"

#include "base/text.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/response.h"

namespace kerf::server {
namespace {

constexpr auto kKeepAlive = std::chrono::seconds(2);
constexpr size_t kLargeBodyBytes = 1 << 20;

void require_method(Exchange& exchange, std::string_view method) {
    const RequestHead& head = exchange.head();
    if (head.method == method || (head.method == "HEAD" && method == "GET")) return;
    exchange.add_header("Allow", method);
    throw Refusal(405, text("{} takes {}, not {}", excerpt(head.path), method, excerpt(head.method)));
}

// Clients escape the slash of "org/name".
std::string with_slashes(std::string name) {
    for (const char* escape : {"%2F", "%2f"})
        for (size_t at = 0; (at = name.find(escape, at)) != std::string::npos;) name.replace(at, 3, "/");
    return name;
}

// Passes on what the inbox gets, until the reply has ended.
void relay(Inbox& inbox, Response& response, Exchange& exchange, bool streamed) {
    Clock::time_point last_sent = Clock::now();
    const auto send = [&](std::string_view events) {
        exchange.stream(events);
        last_sent = Clock::now();
    };
    if (streamed) send(response.opening());
    for (Progress progress; progress.finish == Finish::not_yet;) {
        exchange.wait_for(inbox.filled(), streamed ? last_sent + kKeepAlive : Clock::time_point::max());
        progress = inbox.take();
        if (!streamed) {
            response.gather(progress);
        } else if (const std::string events = response.events(progress); !events.empty()) {
            send(events);
        } else if (Clock::now() >= last_sent + kKeepAlive) {
            send(": keep-alive\n\n");
        }
        if (progress.failure) throw Refusal(*progress.failure);
    }
    if (!streamed) exchange.respond(200, response.whole());
}

}  // namespace

void Api::handle(Exchange& exchange) {
    if (!access_.admit(exchange)) return;
    const std::string& path = exchange.head().path;
    if (path == "/health" || path == "/v1/health") return health(exchange);
    access_.check_key(exchange);
    if (path == "/v1/chat/completions") return complete(exchange, Endpoint::chat);
    if (path == "/v1/completions") return complete(exchange, Endpoint::text);
    if (path == "/v1/models") {
        require_method(exchange, "GET");
        return exchange.respond(200, Json::Object{{"object", "list"}, {"data", Json::Array{model_card()}}});
    }
    if (constexpr std::string_view kModel = "/v1/models/"; path.starts_with(kModel)) {
        require_method(exchange, "GET");
        model_.check_name(with_slashes(path.substr(kModel.size())));
        return exchange.respond(200, model_card());
    }
    throw Refusal(404,
                  text("there is nothing at {}; this server has /v1/chat/completions, /v1/completions, /v1/models and "
                       "/health",
                       excerpt(path)),
                  "", "unknown_url");
}

void Api::health(Exchange& exchange) {
    require_method(exchange, "GET");
    const Scheduler::Load load = scheduler_.load();
    if (!load.fault.empty()) throw Refusal(503, load.fault);
    exchange.respond(200, Json::Object{{"status", "ok"}, {"running", load.running}, {"waiting", load.waiting}});
}

Json Api::model_card() const {
    return Json::Object{{"id", model_.name},
                        {"object", "model"},
                        {"created", started_},
                        {"owned_by", "kerf"},
                        {"max_model_len", model_.context}};
}

CompletionRequest Api::read_request(Exchange& exchange, Endpoint endpoint) {
    const std::string body = exchange.read_body();
    // Parsed, rendered and tokenized, a body takes many times its size, so large ones take turns.
    std::unique_lock turn(large_request_, std::defer_lock);
    if (body.size() > kLargeBodyBytes) turn.lock();
    scheduler_.check_room();
    return read_completion_request(body, endpoint, model_);
}

void Api::complete(Exchange& exchange, Endpoint endpoint) {
    require_method(exchange, "POST");
    CompletionRequest request = read_request(exchange, endpoint);
    Response response(endpoint, request, model_.name, model_.language.tokenizer());
    const std::string& path = exchange.head().path;
    try {
        relay(*scheduler_.submit(std::move(request.task)), response, exchange, request.stream);
    } catch (const Disconnected&) {
        log_.abandoned(path);
        throw;
    }
    log_.finished(path, response.finish_reason(), response.stats());
}

}  // namespace kerf::server
