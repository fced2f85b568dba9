#include <csignal>

#include "cli/commands.h"
#include "cli/line_editor.h"
#include "cli/loading.h"
#include "cli/replying.h"
#include "cli/terminal.h"
#include "ggml/base/error.h"

namespace kerf::cli {
namespace {

constexpr const char* kHelp =
    "/retry  answer the last message again\n"
    "/clear  start a new conversation\n"
    "/exit   leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply. End a line with \\ to go on in the next.";

std::atomic<bool> interrupted;

// While one exists, Ctrl-C sets `interrupted` instead of ending the program.
class InterruptScope {
public:
    InterruptScope() {
        interrupted = false;
        previous_ = std::signal(SIGINT, [](int) { interrupted = true; });
    }
    InterruptScope(const InterruptScope&) = delete;
    InterruptScope& operator=(const InterruptScope&) = delete;
    ~InterruptScope() { std::signal(SIGINT, previous_); }

private:
    void (*previous_)(int);
};

bool is_command(const std::string& line) {
    return line.size() > 1 && line[0] == '/' &&
           line.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string::npos;
}

class Chat {
public:
    Chat(Loader& loader, const GenerationFlags& flags)
        : flags_(flags),
          language_(loader.checkpoint()),
          template_(language_.chat_template()),
          engine_(loader.load()),
          conversation_(flags.new_conversation()) {}

    void converse() {
        if (is_terminal(stdin))
            note(text("Ready on {}, with a context of {} tokens. /help lists the commands.", engine_.device().name(),
                      engine_.context()));
        for (std::optional<std::string> line; (line = read_message()) && line != "/exit";) {
            if (is_command(*line)) {
                obey(*line);
            } else if (!line->empty()) {
                ChatRequest request = conversation_;
                add_message(request, "user", *line);
                answer(std::move(request));
            }
        }
    }

private:
    void obey(const std::string& command) {
        if (command == "/help") {
            note(kHelp);
        } else if (command == "/clear") {
            conversation_ = flags_.new_conversation();
            last_request_.reset();
        } else if (command != "/retry") {
            note(text("There is no command {}; /help lists them.", command));
        } else if (last_request_) {
            answer(*last_request_);
        } else {
            note("There is nothing to retry yet.");
        }
    }

    // A message that cannot be answered leaves the conversation as it was.
    void answer(ChatRequest request) {
        try {
            const InterruptScope scope;
            Generation generation(engine_, 0, language_, template_.encode(request, language_.tokenizer()),
                                  template_.reply_parser(request), flags_.options(language_));
            const Reply reply = stream_reply(generation, engine_, is_terminal(stdout) ? stdout : stderr, interrupted);
            conversation_ = request;
            add_message(conversation_, reply.message());
            last_request_ = std::move(request);
        } catch (const Error& error) {
            const bool full = error.status() == Status::context_full;
            if (!is_terminal(stdin) || (!full && error.status() != Status::invalid_argument)) throw;
            print(text("kerf: {}{}\n", error.what(), full ? "; /clear starts a new conversation" : ""), stderr);
        }
    }

    const GenerationFlags& flags_;
    const Language language_;
    const ChatTemplate template_;
    Engine engine_;
    ChatRequest conversation_;
    std::optional<ChatRequest> last_request_;
};

}  // namespace

void chat(Flags& flags) {
    Loader loader(flags);
    GenerationFlags generation_flags(flags);
    loader.add_options(flags);
    flags.parse();
    loader.model();  // a model that kerf cannot run is the first thing to report
    Chat(loader, generation_flags).converse();
}

}  // namespace kerf::cli
