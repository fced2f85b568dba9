#include "server/api.h"

#include "base/setting.h"
#include "base/text.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/constraint_fields.h"

namespace kerf::server {
namespace {

constexpr auto kKeepAlive = std::chrono::seconds(2);
constexpr size_t kLargeBodyBytes = 1 << 20;
constexpr size_t kMaxLoggedIgnored = 256;

const Protocol* protocol_at(std::string_view path) {
    const auto* found = std::ranges::find(kProtocols, path, &Protocol::path);
    return found == std::end(kProtocols) ? nullptr : *found;
}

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

}  // namespace

void Api::handle(Exchange& exchange) {
    if (!access_.admit(exchange)) return;
    const std::string& path = exchange.head().path;
    if (path == "/health" || path == "/v1/health") return health(exchange);
    const size_t client = access_.check_key(exchange);
    if (const Protocol* protocol = protocol_at(path)) return answer(exchange, *protocol, client);
    if (path == "/v1/models") {
        require_method(exchange, "GET");
        return exchange.respond(200, Json::Object{{"object", "list"}, {"data", Json::Array{model_card()}}});
    }
    if (constexpr std::string_view kModel = "/v1/models/"; path.starts_with(kModel)) {
        require_method(exchange, "GET");
        model_.check_name(with_slashes(path.substr(kModel.size())));
        return exchange.respond(200, model_card());
    }
    std::string paths;
    for (const Protocol* protocol : kProtocols) paths += text("{}, ", protocol->path);
    throw Refusal(404, text("there is nothing at {}; this server has {}/v1/models and /health", excerpt(path), paths),
                  "", "unknown_url");
}

Json Api::error_body(const RequestHead& head, const Refusal& refusal) {
    const Protocol* protocol = protocol_at(head.path);
    return protocol ? protocol->error_body(refusal) : openai_error(refusal);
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

Work Api::read_request(Exchange& exchange, const Protocol& protocol, size_t client) {
    std::string body = exchange.read_body();
    // Parsed, rendered and tokenized, a body takes many times its size, so large ones take turns.
    std::unique_lock turn(large_request_, std::defer_lock);
    if (body.size() > kLargeBodyBytes) turn.lock();
    check_room(1);  // so that it is not prepared in vain
    return read_work(protocol, std::move(body), model_, client, capacity_,
                     [this](const std::string& what) { log_ignored(what); });
}

void Api::log_ignored(const std::string& what) {
    const std::lock_guard lock(logging_);
    if (logged_.size() < kMaxLoggedIgnored && logged_.insert(what).second) log_.ignored(what);
}

void Api::check_room(size_t replies) {
    const Scheduler::Load load = engine_.load();
    if (const int held = load.running + load.waiting; held + static_cast<int>(replies) > capacity_)
        throw Refusal(429,
                      text("the server is busy with {} requests; try again, or raise {} or {}", held,
                           setting(Setting::parallel), setting(Setting::queue)),
                      "", "rate_limit_exceeded");
}

// All of them, or none.
std::vector<Stream> Api::submit(std::vector<Request> replies, const Protocol& protocol) {
    const std::lock_guard lock(submitting_);
    check_room(replies.size());
    std::vector<Stream> streams;
    try {
        for (Request& reply : replies) streams.push_back(model_.loaded->submit(std::move(reply)));
    } catch (const Error& error) {
        if (error.status() != Status::invalid_argument) throw;
        throw Refusal(400, error.what(), protocol.prompt_field);
    }
    return streams;
}

// Passes on what the replies get, until all have ended. Each wakes the exchange when it gets something.
void Api::relay(std::vector<Stream> replies, const Work& work, Exchange& exchange) {
    ResponseWriter& writer = *work.writer;
    Clock::time_point last_sent = Clock::now();
    const auto send = [&](std::string_view events) {
        if (events.empty()) return;
        exchange.stream(events);
        last_sent = Clock::now();
    };
    if (work.stream) {
        exchange.begin_stream([kept = work.writer](const Refusal& refusal) { return kept->failure(refusal); });
        send(writer.opening());
    }
    for (size_t unfinished = replies.size(); unfinished > 0;) {
        bool is_idle = true;
        for (size_t index = 0; index < replies.size(); ++index) {
            const std::optional<Progress> progress = replies[index].poll();
            if (!progress) continue;
            is_idle = false;
            send(writer.add(index, *progress));
            if (progress->finish == Finish::not_yet) continue;
            --unfinished;
            log_.finished(exchange.head().path, finish_reason(progress->finish), progress->stats);
        }
        if (work.stream && Clock::now() >= last_sent + kKeepAlive) send(writer.keep_alive());
        if (is_idle) exchange.sleep(work.stream ? last_sent + kKeepAlive : Clock::time_point::max());
    }
    if (!work.stream) exchange.respond(200, writer.whole());
}

void Api::answer(Exchange& exchange, const Protocol& protocol, size_t client) {
    require_method(exchange, "POST");
    Work work = read_request(exchange, protocol, client);
    if (work.compute_body) return exchange.respond(200, work.compute_body([&] { exchange.sleep(Clock::now()); }));
    if (!work.replies.empty() && work.replies[0].dropped)
        exchange.add_header("X-Kerf-Dropped-Messages", text("{}", work.replies[0].dropped));
    if (!work.writer) return exchange.respond(200, work.body);
    for (Request& reply : work.replies) reply.on_progress = exchange.waker();
    try {
        // No lock is held meanwhile, and it ends as soon as the client leaves.
        for (Request& reply : work.replies)
            compile_constraint(reply, model_.language, [&] { exchange.sleep(Clock::now()); });
        relay(submit(std::move(work.replies), protocol), work, exchange);
    } catch (const Disconnected&) {
        log_.abandoned(exchange.head().path);
        throw;
    }
}

}  // namespace kerf::server
