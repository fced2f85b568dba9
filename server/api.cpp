#include "server/api.h"

#include "base/setting.h"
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

// Passes on what the stream gets, until the reply has ended. `has_more` is set whenever it gets something.
void relay(Stream reply, const Event& has_more, Response& response, Exchange& exchange, bool streamed) {
    Clock::time_point last_sent = Clock::now();
    const auto send = [&](std::string_view events) {
        exchange.stream(events);
        last_sent = Clock::now();
    };
    if (streamed) send(response.opening());
    for (Finish finish = Finish::not_yet; finish == Finish::not_yet;) {
        has_more.reset();
        const std::optional<Progress> progress = reply.poll();
        if (progress) finish = progress->finish;
        if (!streamed) {
            if (progress) response.gather(*progress);
        } else if (const std::string events = progress ? response.events(*progress) : ""; !events.empty()) {
            send(events);
        } else if (Clock::now() >= last_sent + kKeepAlive) {
            send(": keep-alive\n\n");
        }
        if (!progress) exchange.wait_for(has_more, streamed ? last_sent + kKeepAlive : Clock::time_point::max());
    }
    if (!streamed) exchange.respond(200, response.whole());
}

}  // namespace

void Api::handle(Exchange& exchange) {
    if (!access_.admit(exchange)) return;
    const std::string& path = exchange.head().path;
    if (path == "/health" || path == "/v1/health") return health(exchange);
    const size_t client = access_.check_key(exchange);
    if (path == "/v1/chat/completions") return complete(exchange, Endpoint::chat, client);
    if (path == "/v1/completions") return complete(exchange, Endpoint::text, client);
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
    const Scheduler::Load load = engine_.load();
    try {
        if (load.fault) std::rethrow_exception(load.fault);
    } catch (const std::exception& fault) {
        throw Refusal(503, fault.what());
    }
    exchange.respond(200, Json::Object{{"status", "ok"}, {"running", load.running}, {"waiting", load.waiting}});
}

Json Api::model_card() const {
    return Json::Object{{"id", model_.name},
                        {"object", "model"},
                        {"created", started_},
                        {"owned_by", "kerf"},
                        {"max_model_len", engine_.context()}};
}

CompletionRequest Api::read_request(Exchange& exchange, Endpoint endpoint, size_t client) {
    const std::string body = exchange.read_body();
    // Parsed, rendered and tokenized, a body takes many times its size, so large ones take turns.
    std::unique_lock turn(large_request_, std::defer_lock);
    if (body.size() > kLargeBodyBytes) turn.lock();
    check_room();  // so that it is not prepared in vain
    return read_completion_request(body, endpoint, model_, client);
}

void Api::check_room() {
    if (const Scheduler::Load load = engine_.load(); load.running + load.waiting >= capacity_)
        throw Refusal(429,
                      text("the server is busy with {} requests; try again, or raise {} or {}", capacity_,
                           setting(Setting::parallel), setting(Setting::queue)),
                      "", "rate_limit_exceeded");
}

Stream Api::submit(Request request, Endpoint endpoint) {
    const std::lock_guard lock(submitting_);
    check_room();
    try {
        return model_.loaded->submit(std::move(request));
    } catch (const Error& error) {
        if (error.status() != Status::invalid_argument) throw;
        throw Refusal(400, error.what(), prompt_field(endpoint));
    }
}

void Api::complete(Exchange& exchange, Endpoint endpoint, size_t client) {
    require_method(exchange, "POST");
    CompletionRequest request = read_request(exchange, endpoint, client);
    Response response(endpoint, request, model_.name, model_.language.tokenizer());
    const std::string& path = exchange.head().path;
    const auto has_more = std::make_shared<Event>();  // the engine may set it after the client has left
    request.task.on_progress = [has_more] { has_more->set(); };
    try {
        relay(submit(std::move(request.task), endpoint), *has_more, response, exchange, request.stream);
    } catch (const Disconnected&) {
        log_.abandoned(path);
        throw;
    }
    log_.finished(path, response.finish_reason(), response.stats());
}

}  // namespace kerf::server
