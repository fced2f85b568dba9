#include "server/api.h"

#include <charconv>

#include "base/setting.h"
#include "base/text.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/text/excerpt.h"
#include "server/page.h"
#include "server/prometheus.h"
#include "server/protocols/constraint_fields.h"
#include "server/status.h"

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

// Clients escape the punctuation of "org/name@revision:quant".
std::string unescaped(std::string name) {
    for (size_t at = 0; (at = name.find('%', at)) != std::string::npos && at + 3 <= name.size(); ++at) {
        const char* const end = name.data() + at + 3;
        uint8_t byte = 0;
        if (std::from_chars(end - 2, end, byte, 16).ptr == end) name.replace(at, 3, 1, static_cast<char>(byte));
    }
    return name;
}

// A stream may have begun while its model loaded. It then gets a comment in place of the header.
void add_late_header(Exchange& exchange, std::string_view name, int value) {
    if (exchange.is_streaming()) return exchange.stream(text(": {}: {}\n\n", name, value));
    exchange.add_header(name, text("{}", value));
}

// What must be known of a request before there is a model to read it with.
struct Address {
    std::optional<std::string> model;
    bool stream = false;
};

Address address_of(const std::string& body) {
    Address address;
    reading_request([&] {
        Fields fields(body);
        address.stream = fields["stream"] == true;
        if (const Json& name = fields["model"]; !name.is_null()) {
            if (!name.is_string()) refuse("model", "must be a string");
            address.model = name.string("");
        }
    });
    return address;
}

}  // namespace

void Api::handle(Exchange& exchange) {
    if (!access_.admit(exchange)) return;
    const std::string& path = exchange.head().path;
    if (path == "/health" || path == "/v1/health") {
        require_method(exchange, "GET");
        return exchange.respond(200, health_of(registry_.states()));
    }
    if (const PageFile* file = page_file_at(path)) {  // without a key, since the page is what asks for one
        require_method(exchange, "GET");
        return send_page_file(*file, exchange);
    }
    const size_t client = access_.check_key(exchange);
    const Protocol* protocol = protocol_at(path);
    if (!protocol) return describe(exchange);
    try {
        answer(exchange, *protocol, client);
    } catch (const Disconnected&) {
        log_.abandoned(path);
        throw;
    }
}

Json Api::error_body(const RequestHead& head, const Refusal& refusal) {
    const Protocol* protocol = protocol_at(head.path);
    return protocol ? protocol->error_body(refusal) : openai_error(refusal);
}

// None of these routes loads a model, or counts as a use of one.
void Api::describe(Exchange& exchange) {
    constexpr std::string_view kModel = "/v1/models/";
    const std::string& path = exchange.head().path;
    if (path != "/metrics" && path != "/status" && path != "/v1/models" && !path.starts_with(kModel)) {
        std::string paths;
        for (const Protocol* protocol : kProtocols) paths += text("{}, ", protocol->path);
        throw Refusal(404,
                      text("there is nothing at {}; this server has {}/v1/models, /health, /status, /metrics, and a "
                           "chat page at /",
                           excerpt(path), paths),
                      "", "unknown_url");
    }
    require_method(exchange, "GET");
    if (path == "/metrics")
        return exchange.respond_with(kPrometheusType, prometheus_text(registry_.states(), metrics_.tallies()));
    if (path == "/status")
        return exchange.respond(200, status_of(catalog_.offers(), registry_.states(), metrics_.tallies()));
    if (path == "/v1/models") return exchange.respond(200, model_list());
    const Offer offer = catalog_.find(unescaped(path.substr(kModel.size())));
    exchange.respond(200, model_card(offer, registry_.states(), started_));
}

Json Api::model_list() {
    catalog_.refresh();
    const ModelStates states = registry_.states();
    Json::Array cards;
    for (const Offer& offer : catalog_.offers()) cards.push_back(model_card(offer, states, started_));
    return Json::Object{{"object", "list"}, {"data", std::move(cards)}};
}

// Parsed, rendered and tokenized, a body takes many times its size, so large ones take turns.
std::unique_lock<std::mutex> Api::take_turn(const std::string& body) {
    return body.size() > kLargeBodyBytes ? std::unique_lock(large_request_) : std::unique_lock<std::mutex>();
}

// The body waits as text, and is parsed again afterwards. A stream begins only once the wait is long enough to need a
// keep-alive, so that a quick failure still gets its status.
Registry::Lease Api::await_model(const std::string& body, Exchange& exchange, const Protocol& protocol) {
    const Address address = [&] {
        const std::unique_lock turn = take_turn(body);
        return address_of(body);
    }();
    const Offer offer = catalog_.find(address.model);
    Clock::time_point due =
        address.stream && protocol.early_failure ? Clock::now() + kKeepAlive : Clock::time_point::max();
    const auto sleep = [&] {
        if (Clock::now() >= due) {
            exchange.begin_stream(protocol.early_failure);
            exchange.stream(": keep-alive\n\n");
            due = Clock::now() + kKeepAlive;
        }
        exchange.sleep(due);
    };
    try {
        return registry_.acquire(offer, exchange.waker(), sleep);
    } catch (const Error& error) {
        if (error.status() == Status::cancelled) throw;
        throw Refusal(500, text("{} could not be loaded: {}", offer.name, error.what()), "model", "model_load_failed");
    }
}

Work Api::read_request(std::string body, const Protocol& protocol, const ServedModel& model, size_t client) {
    const std::unique_lock turn = take_turn(body);
    check_room(model, 1);  // so that it is not prepared in vain
    return read_work(protocol, std::move(body), model, client, capacity(model),
                     [this](const std::string& what) { log_ignored(what); });
}

void Api::log_ignored(const std::string& what) {
    const std::lock_guard lock(logging_);
    if (logged_.size() < kMaxLoggedIgnored && logged_.insert(what).second) log_.ignored(what);
}

int Api::capacity(const ServedModel& model) const { return model.loaded->engine().parallel() + queue_length_; }

void Api::check_room(const ServedModel& model, size_t replies) const {
    const Scheduler::Load load = model.loaded->engine().load();
    if (const int held = load.running + load.waiting; held + static_cast<int>(replies) > capacity(model))
        throw Refusal(429,
                      text("the server is busy with {} requests; try again, or raise {} or {}", held,
                           setting(Setting::parallel), setting(Setting::queue)),
                      "", "rate_limit_exceeded");
}

// All of them, or none.
std::vector<Stream> Api::submit(std::vector<Request> replies, const ServedModel& model, const Protocol& protocol) {
    const std::lock_guard lock(submitting_);
    check_room(model, replies.size());
    std::vector<Stream> streams;
    try {
        for (Request& reply : replies) streams.push_back(model.loaded->submit(std::move(reply)));
    } catch (const Error& error) {
        if (error.status() != Status::invalid_argument) throw;
        throw Refusal(400, error.what(), protocol.prompt_field);
    }
    return streams;
}

// Passes on what the replies get, until all have ended. Each wakes the exchange when it gets something.
void Api::relay(std::vector<Stream> replies, const Work& work, const Registry::Lease& model, Metrics::Meter& meter,
                Exchange& exchange) const {
    ResponseWriter& writer = *work.writer;
    Clock::time_point last_sent = Clock::now();
    const auto send = [&](std::string_view events) {
        if (events.empty()) return;
        exchange.stream(events);
        last_sent = Clock::now();
    };
    if (work.stream) {
        // A writer refers to its model, so the lease goes with it.
        exchange.begin_stream(
            [kept = std::pair(model, work.writer)](const Refusal& refusal) { return kept.second->failure(refusal); });
        send(writer.opening());
    }
    for (size_t unfinished = replies.size(); unfinished > 0;) {
        bool is_idle = true;
        for (size_t index = 0; index < replies.size(); ++index) {
            const std::optional<Progress> progress = replies[index].poll();
            if (!progress) continue;
            is_idle = false;
            meter.add(index, *progress);
            send(writer.add(index, *progress));
            if (progress->finish == Finish::not_yet) continue;
            --unfinished;
            log_.finished(exchange.head().path, *model, finish_reason(progress->finish), progress->stats);
        }
        if (work.stream && Clock::now() >= last_sent + kKeepAlive) send(writer.keep_alive());
        if (is_idle) exchange.sleep(work.stream ? last_sent + kKeepAlive : Clock::time_point::max());
    }
    if (!work.stream) exchange.respond(200, writer.whole());
}

void Api::answer(Exchange& exchange, const Protocol& protocol, size_t client) {
    require_method(exchange, "POST");
    std::string body = exchange.read_body();
    const Clock::time_point arrival = Clock::now();
    const Registry::Lease model = await_model(body, exchange, protocol);
    Work work = read_request(std::move(body), protocol, *model, client);
    const auto check_client = [&] { exchange.sleep(Clock::now()); };
    if (work.compute_body) return exchange.respond(200, work.compute_body(check_client));
    if (!work.replies.empty() && work.replies[0].dropped)
        add_late_header(exchange, "X-Kerf-Dropped-Messages", work.replies[0].dropped);
    if (!work.writer) return exchange.respond(200, work.body);
    for (Request& reply : work.replies) {
        reply.on_progress = exchange.waker();
        compile_constraint(reply, model->language, check_client);  // with no lock held; it ends if the client leaves
    }
    std::vector<Stream> replies = submit(std::move(work.replies), *model, protocol);
    Metrics::Meter meter(metrics_, model->name, replies.size(), arrival);
    try {
        relay(std::move(replies), work, model, meter, exchange);
    } catch (const Disconnected&) {
        meter.break_off("abort");
        throw;
    } catch (...) {
        meter.break_off("error");
        throw;
    }
}

}  // namespace kerf::server
