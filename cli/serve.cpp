#include <malloc.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/error.h"
#include "base/os/machine.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/replying.h"
#include "cli/serving.h"
#include "cli/terminal.h"
#include "cli/wording.h"
#include "runtime/text/excerpt.h"
#include "server/api.h"

namespace kerf::cli {
namespace {

using namespace server;

void log_refusal(const RequestHead& head, const Refusal& refusal) {
    // A message may quote the client, who must not be able to write lines of the log.
    const std::string message = join(split(refusal.message.substr(0, 500), '\n'), " ");
    note(text("{}: {} {}", head.path.empty() ? "a connection" : excerpt(head.method + " " + head.path), refusal.status,
              valid_utf8(message)));
}

void refuse_flags_of_one_model(const LoadOptions& options, bool has_name) {
    for (const auto& [flag, is_given] : {std::pair{"--served-model-name", has_name},
                                         {"--lora", !options.adapters.empty()},
                                         {"--mmproj", !options.model.mmproj.empty()},
                                         {"--chat-template", !options.chat_template.empty()},
                                         {"--draft MODEL", !options.drafter.empty()}})
        if (is_given) throw UsageError(text("{} is for one model, so it needs MODEL", flag));
}

// Throws what the load has thrown.
Registry::Lease await_load(Registry& registry, const Offer& offer) {
    std::promise<void> answered;
    return registry.acquire(
        offer, [&] { answered.set_value(); }, [&] { answered.get_future().wait(); });
}

void log_offers(const std::vector<Offer>& offers) {
    if (offers.empty()) return note("warning: there are no models yet; `kerf pull org/name` adds one while this runs");
    note(text("offering the {} of `kerf list`; each is loaded when a request names it",
              offers.size() == 1 ? "model" : text("{} models", offers.size())));
}

void log_load(const std::string& name, const LoadReport& report) {
    std::vector<std::string> devices;
    for (const LoadReport::Share& share : report.devices)
        if (share.footprint.total() > 0) devices.push_back(share.device.name());
    note(text("serving {} on {}: {} at once, with a context of {} tokens and a cache of {}; loaded in {:.1f} s", name,
              join(devices, ","), report.parallel, report.context, int64_t{report.pages} * kPageTokens,
              report.seconds));
}

void finish_unloading(const std::string& name, const std::string& why) {
#ifdef M_ARENA_MAX
    ::malloc_trim(0);  // or glibc keeps the tokenizer's and the graph's small blocks
#endif
    note(text("unloaded {}, {}", name, why));
}

}  // namespace

void serve(Flags& flags) {
#ifdef M_ARENA_MAX
    // Each connection has a thread. glibc would give them up to eight heaps a core, and each keeps what it has freed.
    ::mallopt(M_ARENA_MAX, 2);
#endif
    Loader loader(flags, /*needs_model=*/false);
    loader.options().use = ModelUse::either;
    loader.options().plan.parallel = 4;
    loader.options().plan.grow_context = true;
    std::string host = "127.0.0.1";
    int port = 8080, queue_length = 64, timeout = 60;
    std::optional<std::string> name;
    std::optional<std::chrono::seconds> idle_limit;
    Access access;
    flags.option("--host", "ADDRESS", "Where to listen (default 127.0.0.1; 0.0.0.0 is everywhere)", text_into(host));
    flags.option("--port", "N", "The port (default 8080; 0 takes a free one)", integer_into(port, 0, 65535));
    flags.repeatable("--api-key", "KEY", "A key that admits a client (or KERF_API_KEY); repeatable", access.api_keys);
    flags.option("--served-model-name", "NAME", "The name that requests must use (default: any)", text_into(name));
    flags.option("--idle-unload", "SECONDS", "Free a model that nobody has used for this long (default: never)",
                 [&](const std::string& value) { idle_limit.emplace(parse_integer(value, 0, INT32_MAX)); });
    flags.option("--queue", "N", "Requests that may wait; further ones get 429 (default 64)",
                 integer_into(queue_length, 0, kMaxConnections));
    flags.option("--timeout", "SECONDS", "How long a client may idle or take to send (default 60)",
                 integer_into(timeout, 1, 86400));
    flags.repeatable("--cors-origin", "ORIGIN", "Let web pages from here call the server; repeatable", access.origins);
    flags.repeatable("--allowed-host", "NAME", "Accept this Host header too; repeatable", access.hosts);
    GenerationFlags defaults(flags);
    loader.add_options(flags);
    flags.parse();
    if (const auto key = environment("KERF_API_KEY"); key && access.api_keys.empty()) access.api_keys.push_back(*key);
    if (std::ranges::count(access.api_keys, ""))
        throw UsageError("--api-key is empty; leave it out to serve without a key");
    const bool has_model = !loader.name().empty();
    if (!has_model) refuse_flags_of_one_model(loader.options(), name.has_value());
    defaults.check();
    loader.check_options();

    // SIGTERM and SIGINT end the program with status 0: in good order while it serves, and at once before that, when
    // there is nothing to finish. A second signal does not wait either.
    std::atomic<bool> is_serving = false, has_started = false;
    Listener listener(host, port);  // before the model, so that a taken port is reported at once
    listener.on_stop_signal([&] {
        if (!is_serving.exchange(false)) std::_Exit(0);
        listener.stop();
    });
    std::signal(SIGPIPE, SIG_IGN);  // the reader of the log may leave
    access.any_host = !listener.is_loopback() && access.hosts.empty();
    access.hosts.push_back(host);
    if (!listener.is_loopback() && access.api_keys.empty())
        note(text("warning: anyone who can reach {} can use the model; --api-key keeps them out", listener.url()));

    Catalog catalog = has_model ? Catalog({.name = valid_utf8(name.value_or(loader.name())), .source = loader.name()},
                                          /*any_name=*/!name)
                                : Catalog(HubSettings::from_environment());
    std::optional<NotesInBackground> notes;  // outlives the registry, whose thread writes some
    const auto open = [&](const Offer& offer, const std::map<std::string, uint64_t>& reclaimable, const LoadLog& log) {
        LoadOptions options = loader.options();
        options.plan.reclaimable = reclaimable;
        options.hub.offline = has_started;  // only the command line can start a download
        return open_for_serving(catalog.renewed(offer), options, defaults, log, /*shows_progress=*/!has_started);
    };
    Registry registry({.open = open,
                       .on_loaded = log_load,
                       .on_unloaded = finish_unloading,
                       .idle_limit = idle_limit,
                       .most_waiting = static_cast<size_t>(loader.options().plan.parallel + queue_length)});
    // The lease keeps the registry's thread quiet until the notes have their own.
    Registry::Lease first = has_model ? await_load(registry, catalog.find({})) : nullptr;
    if (!has_model) log_offers(catalog.offers());

    notes.emplace();
    const auto finished = [&](const std::string& path, const ServedModel& model, std::string_view reason,
                              const GenerationStats& stats) {
        note(text("POST {}: {} {}{}", path, reason, speed_line(stats, model.loaded->engine().device()),
                  has_model ? "" : " " + model.name));
    };
    const ApiLog log{
        .finished = finished,
        .abandoned = [](const std::string& path) { note(text("POST {}: cancelled, since the client left", path)); },
        .ignored = [](const std::string& what) { note("warning: ignoring " + what); }};
    Api api(catalog, registry, access, queue_length, log);
    const HttpService service{.handle = [&](Exchange& exchange) { api.handle(exchange); },
                              .error_body = Api::error_body,
                              .worded = with_flags,
                              .refused = log_refusal,
                              .stopping = [&] { registry.stop(); },
                              .timeout = std::chrono::seconds(timeout)};
    has_started = is_serving = true;
    note(text("the chat page is at {}/", listener.url()));
    note(text("listening on {}/v1", listener.url()));
    first.reset();
    serve_http(listener, service);
}

}  // namespace kerf::cli
