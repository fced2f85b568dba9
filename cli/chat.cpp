#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "cli/commands.h"
#include "cli/line_editor.h"
#include "cli/loading.h"
#include "cli/replying.h"
#include "cli/terminal.h"
#include "cli/wording.h"
#include "runtime/chat/conversation_file.h"

namespace kerf::cli {
namespace {

constexpr const char* kHelp =
    "/image FILE show an image with the next message\n"
    "/retry      answer the last message again\n"
    "/clear      start a new conversation\n"
    "/save FILE  save the conversation, with what the model has computed for it\n"
    "/load FILE  go on from a saved conversation\n"
    "/exit       leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply. End a line with \\ to go on in the next. Pasted lines are one message.";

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

struct Command {
    std::string name, argument;
};

// One line that starts with a slash and a word. "/etc/fstab is empty" is a message.
std::optional<Command> parse_command(const std::string& line) {
    if (!line.starts_with('/') || line.find('\n') != line.npos) return std::nullopt;
    const size_t end = std::min(line.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1), line.size());
    if (end == 1 || (end < line.size() && line[end] != ' ')) return std::nullopt;
    std::string argument = line.substr(end);
    argument.erase(0, argument.find_first_not_of(' ')).erase(argument.find_last_not_of(' ') + 1);
    return Command{line.substr(0, end), argument};
}

std::filesystem::path file_of(const Command& command) {
    if (command.argument.empty())
        throw Error(Status::invalid_argument, "{0} needs a file, as in {0} {1}", command.name,
                    command.name == "/image" ? "photo.jpg" : "notes.kerf");
    // A file that is dropped on a terminal arrives in quotes.
    const std::string& given = command.argument;
    if (given.size() > 2 && given.front() == given.back() && (given.front() == '\'' || given.front() == '"'))
        return given.substr(1, given.size() - 2);
    const std::optional<std::string> home = environment("HOME");
    return home && given.starts_with("~/") ? *home + given.substr(1) : given;
}

class Chat {
public:
    Chat(Loader& loader, const GenerationFlags& flags)
        : flags_(flags),
          opening_(flags.new_conversation(loader.language())),
          conversation_(opening_),
          model_(loader.load()) {}

    void converse() {
        if (is_terminal(stdin))
            note(text("Ready on {}, with a context of {} tokens. /help lists the commands.", engine_.device().name(),
                      engine_.context()));
        while (const std::optional<std::string> line = editor_.read_message()) {
            const std::optional<Command> command = parse_command(*line);
            if (command && command->name == "/exit") return;
            try {
                if (command) {
                    obey(*command);
                } else if (!line->empty()) {
                    Conversation next = conversation_;
                    next.add(Message::checked(Role::user, *line, images_));
                    if (answer(std::move(next))) images_.clear();
                }
            } catch (const Error& error) {
                // A person can try something else, and save what there is. A script must not go on.
                if (!is_terminal(stdin)) throw;
                const bool full = error.status() == Status::context_full;
                print(text("kerf: {}{}\n", with_flags(error.what()), full ? "; /clear starts a new conversation" : ""),
                      stderr);
            }
        }
    }

private:
    void obey(const Command& command) {
        const std::string& name = command.name;
        if (name == "/image") return attach(file_of(command));
        if (name == "/save") return save(file_of(command));
        if (name == "/load") return load(file_of(command));
        if (name != "/help" && name != "/clear" && name != "/retry")
            throw Error(Status::invalid_argument,
                        "there is no command {}; /help lists them, and a space before it makes it a message", name);
        if (!command.argument.empty()) throw Error(Status::invalid_argument, "{} takes nothing after it", name);
        if (name == "/help") return note(kHelp);
        if (name == "/retry") return retry();
        conversation_ = opening_;
        images_.clear();
        own_files_.clear();
    }

    void attach(const std::filesystem::path& file) {
        ImageFile bytes = read_image_file(file);
        const ImagePtr image = engine_.images().read(bytes, file.string());
        images_.push_back(std::move(bytes));
        note(text("The next message shows {} at {} x {} pixels, in {} tokens.", file.string(), image->width,
                  image->height, image->grid.cells()));
    }

    void retry() {
        Conversation next = conversation_;
        next.drop_reply();
        if (next.messages().empty() || next.messages().back().role == Role::system)
            throw Error(Status::invalid_argument, "there is nothing to retry yet");
        answer(std::move(next));
    }

    // Whether `next` became the conversation.
    bool answer(Conversation next) {
        const InterruptScope scope;
        const ReplyOutcome outcome = stream_reply(
            engine_, is_terminal(stdout) ? stdout : stderr, &interrupted,
            [&](const ReplyListener& shown) { return model_->reply(next, flags_.options(model_->language()), shown); });
        if (outcome.is_withdrawn())
            note("Stopped before the reply began, so the conversation is as it was.");
        else
            conversation_ = std::move(next);
        return !outcome.is_withdrawn();
    }

    // /save is easily typed for /load.
    void check_may_replace(const std::filesystem::path& file) {
        if (!holds_conversation(file) || std::ranges::count(own_files_, FileVersion::of(file))) return;
        const std::string problem =
            text("{} holds a conversation that this chat has neither loaded nor saved", file.string());
        if (!editor_.confirm(problem + ". Replace it?"))
            throw Error(Status::invalid_argument, "{}; /load it, remove it, or choose another name", problem);
    }

    void save(const std::filesystem::path& file) {
        check_may_replace(file);
        const InterruptScope scope;
        const int tokens = model_->save(file, conversation_, &interrupted);
        own_files_.push_back(FileVersion::of(file));
        note(text("Saved {} messages and the state of {} tokens to {}.", conversation_.messages().size(), tokens,
                  file.string()));
    }

    void load(const std::filesystem::path& file) {
        const InterruptScope scope;
        const Restored restored = model_->load(file, conversation_, &interrupted);
        own_files_ = {FileVersion::of(file)};
        note(text("Loaded {} messages{}.", conversation_.messages().size(),
                  restored.note.empty() ? text(" and the state of {} tokens", restored.tokens) : "; " + restored.note));
    }

    LineEditor editor_;  // first, since a user may paste while the model loads
    const GenerationFlags& flags_;
    const Conversation opening_;
    Conversation conversation_;
    std::vector<ImageFile> images_;                      // for the next message
    std::vector<std::optional<FileVersion>> own_files_;  // what this conversation was loaded from and saved as
    const std::unique_ptr<LoadedModel> model_;
    const Engine& engine_ = model_->engine();
};

}  // namespace

void chat(Flags& flags) {
    Loader loader(flags);
    GenerationFlags generation_flags(flags);
    loader.add_options(flags);
    flags.parse();
    loader.options().saves_conversations = true;
    Chat(loader, generation_flags).converse();
}

}  // namespace kerf::cli
