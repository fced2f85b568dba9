#include <malloc.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/os/machine.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/replying.h"
#include "cli/terminal.h"
#include "cli/wording.h"
#include "runtime/text/excerpt.h"
#include "server/api.h"

namespace kerf::cli {
namespace {

using namespace server;

void prepare_chat(ServedModel& model, const GenerationFlags& defaults) {
    try {
        const ChatTemplate found = model.language.chat_template();
        if (found.takes_tools() && found.reply_format() == ReplyFormat::plain)
            note("warning: kerf does not know this model's format for tool calls, so they will come as text");
    } catch (const Error& error) {
        if (defaults.needs_template()) throw;
        model.why_no_conversation = text("only /v1/completions can be used, because {}", error.what());
        return note("warning: " + model.why_no_conversation);
    }
    model.new_conversation = defaults.new_conversation(model.language);
}

void log_refusal(const RequestHead& head, const Refusal& refusal) {
    // A message may quote the client, who must not be able to write lines of the log.
    const std::string message = join(split(refusal.message.substr(0, 500), '\n'), " ");
    note(text("{}: {} {}", head.path.empty() ? "a connection" : excerpt(head.method + " " + head.path), refusal.status,
              valid_utf8(message)));
}

}  // namespace

void serve(Flags& flags) {
#ifdef M_ARENA_MAX
    // Each connection has a thread. glibc would give them up to eight heaps a core, and each keeps what it has freed.
    ::mallopt(M_ARENA_MAX, 2);
#endif
    Loader loader(flags);
    loader.options().use = ModelUse::either;
    loader.options().plan.parallel = 4;
    loader.options().plan.grow_context = true;
    std::string host = "127.0.0.1";
    int port = 8080, queue_length = 64, timeout = 60;
    std::optional<std::string> name;
    Access access;
    flags.option("--host", "ADDRESS", "Where to listen (default 127.0.0.1; 0.0.0.0 is everywhere)", text_into(host));
    flags.option("--port", "N", "The port (default 8080; 0 takes a free one)", integer_into(port, 0, 65535));
    flags.repeatable("--api-key", "KEY", "A key that admits a client (or KERF_API_KEY); repeatable", access.api_keys);
    flags.option("--served-model-name", "NAME", "The name that requests must use (default: any)", text_into(name));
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

    // SIGTERM and SIGINT end the program with status 0: in good order while it serves, and at once before that, when
    // there is nothing to finish. A second signal does not wait either.
    std::atomic<bool> is_serving = false;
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

    const Language& language = loader.language();
    ServedModel model{.name = valid_utf8(name.value_or(loader.name())),
                      .any_name = !name,
                      .language = language,
                      .default_options = [&] { return defaults.options(language); }};
    if (!loader.model().info().pooling) prepare_chat(model, defaults);
    const std::unique_ptr<LoadedModel> loaded = loader.load();
    model.loaded = loaded.get();
    Engine& engine = loaded->engine();

    const NotesInBackground notes;
    const ApiLog log{
        .finished =
            [&](const std::string& path, std::string_view reason, const GenerationStats& stats) {
                note(text("POST {}: {} {}", path, reason, speed_line(stats, engine.device())));
            },
        .abandoned = [](const std::string& path) { note(text("POST {}: cancelled, since the client left", path)); },
        .ignored = [](const std::string& what) { note("warning: ignoring " + what); }};
    Api api(model, access, queue_length, log);
    const HttpService service{.handle = [&](Exchange& exchange) { api.handle(exchange); },
                              .error_body = Api::error_body,
                              .worded = with_flags,
                              .refused = log_refusal,
                              .stopping = [&] { engine.stop(); },
                              .timeout = std::chrono::seconds(timeout)};
    is_serving = true;
    note(text("serving {} on {}: {} at once, with a context of {} tokens and a cache of {}", model.name,
              engine.device().name(), engine.parallel(), engine.context(),
              int64_t{engine.capacity().pages} * kPageTokens));
    note(text("listening on {}/v1", listener.url()));
    serve_http(listener, service);
}

}  // namespace kerf::cli
