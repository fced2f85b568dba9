#include "cli/chat/session.h"

#include <algorithm>
#include <csignal>

#include "base/ascii.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "cli/chat/paths.h"
#include "cli/chat/settings.h"
#include "cli/chat/slash_commands.h"
#include "cli/chat/transcript.h"
#include "cli/wording.h"
#include "runtime/chat/conversation_file.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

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

std::string without_quotes(const std::string& words) {
    const bool is_quoted = words.size() >= 2 && words.front() == '"' && words.find('"', 1) == words.size() - 1;
    return is_quoted ? words.substr(1, words.size() - 2) : words;
}

// What goes with the user's next message.
struct Attachments {
    std::vector<ImageFile> images;
    std::vector<std::string> files;  // quoted

    bool empty() const { return images.empty() && files.empty(); }
};

class Chat {
public:
    Chat(Loader& loader, const ReplyFlags& flags, const ChatStart& start)
        : settings_(flags),
          editor_({.keeps_history = !start.no_history,
                   .complete = [this](const auto& line) { return complete_slash_command(line, settings_.options()); }}),
          conversation_(flags.new_conversation(loader.language())),
          model_(loader.load()) {}

    void converse(const ChatStart& start) {
        if (start.saved) {
            load(*start.saved);
            settings_.current().apply_to(conversation_);
        }
        for (const std::string& file : start.image_files) attach_image(file);
        if (is_terminal(stdin))
            note(text("Ready on {}, with a context of {} tokens. /help lists the commands.", engine_.device().name(),
                      engine_.context()));
        if (start.message) take({.text = *start.message, .is_quoted = true});
        while (!has_left_) {
            const std::optional<TypedMessage> typed = editor_.read_message();
            if (!typed) return;
            take(*typed);
        }
    }

private:
    void take(const TypedMessage& typed) {
        try {
            if (const auto command = typed.is_quoted ? std::nullopt : parse_slash_command(typed.text))
                obey(*command);
            else if (!typed.text.empty())
                say(typed.text);
        } catch (const Error& error) {
            // A person can try something else, and save what there is. A script must not go on.
            if (!is_terminal(stdin)) throw;
            const char* remedy = error.status() == Status::context_full ? remedy_for_full_context() : "";
            print(text("kerf: {}{}\n", with_flags(error.what()), remedy), stderr);
        }
    }

    const char* remedy_for_full_context() const {
        if (!attached_.empty()) return "; /undo takes back what you attached";
        if (conversation_.request().overflow == Overflow::drop) return "";
        return "; /set overflow drop leaves out the oldest turns, and /clear starts a new conversation";
    }

    void obey(const SlashCommand& command) {
        using Kind = SlashCommand::Kind;
        const std::string& argument = command.argument;
        switch (command.kind) {
            case Kind::system: return argument.empty() ? show_system() : set({"system", argument});
            case Kind::set: return argument.empty() ? show_settings() : set(settings_.parse(argument));
            case Kind::file: return attach_text(typed_path(argument));
            case Kind::image: return attach_image(typed_path(argument));
            case Kind::retry: return retry();
            case Kind::go_on: return go_on();
            case Kind::undo: return undo();
            case Kind::clear: return clear();
            case Kind::save: return save(typed_path(argument));
            case Kind::load: return load(typed_path(argument));
            case Kind::export_to: return export_to(typed_path(argument));
            case Kind::tokens: return show_tokens();
            case Kind::help: return note(slash_command_help());
            case Kind::exit: has_left_ = true;
        }
    }

    // ---- Turns ----

    void say(const std::string& words) {
        std::vector<std::string> paragraphs = attached_.files;
        paragraphs.push_back(words);
        Conversation next = conversation_;
        next.add(Message::checked(Role::user, join(paragraphs, "\n\n"), attached_.images));
        if (answer(std::move(next))) attached_ = {};
    }

    void retry() {
        Conversation next = conversation_;
        next.drop_reply();
        if (next.messages().empty() || next.messages().back().role == Role::system)
            throw Error(Status::invalid_argument, "there is nothing to retry yet");
        answer(std::move(next));
    }

    void go_on() {
        if (conversation_.messages().empty() || conversation_.messages().back().role != Role::assistant)
            throw Error(Status::invalid_argument, "there is no reply to continue yet");
        answer(conversation_, &conversation_.messages().back());
    }

    // Whether `next` became the conversation.
    bool answer(Conversation next, const Message* continued = nullptr) {
        const InterruptScope scope;
        const GenerationOptions options = settings_.current().options(model_->language());
        const ReplyDisplay display{.reasoning_stream = is_terminal(stdout) ? stdout : stderr,
                                   .renders = settings_.current().renders(options),
                                   .continued = continued};
        const ReplyOutcome outcome = stream_reply(engine_, display, [&](ReplyListener listener) {
            listener.cancel = &interrupted;
            listener.on_dropped = [this](int messages) { tell_of_dropped(messages); };
            return continued ? model_->go_on(next, options, listener) : model_->reply(next, options, listener);
        });
        if (outcome.is_withdrawn()) {
            note("Stopped before the reply began, so the conversation is as it was.");
            return false;
        }
        conversation_ = std::move(next);
        if (continued && outcome.finish == Finish::stop && outcome.reply == Reply())
            note("The model has nothing to add.");
        if (is_terminal(stdin) && outcome.finish == Finish::length) note("/continue goes on with the reply.");
        if (is_terminal(stdin) && outcome.finish == Finish::context)
            note(conversation_.request().overflow == Overflow::drop
                     ? "/continue goes on with the reply, if there are older turns to leave out."
                     : "After /set overflow drop, /continue leaves out the oldest turns and goes on with the reply.");
        return true;
    }

    void tell_of_dropped(int messages) {
        if (messages > dropped_)
            note(text(
                "note: the chat has outgrown the context, so its oldest {} messages are left out; /save and /export "
                "still have them",
                messages));
        dropped_ = messages;
    }

    void undo() {
        if (!attached_.empty()) {
            attached_ = {};
            return note("The next message has nothing attached.");
        }
        if (!conversation_.drop_turn()) throw Error(Status::invalid_argument, "there is nothing to undo");
        note("Took back the last message and its reply.");
    }

    void clear() {
        conversation_ = settings_.current().new_conversation(model_->language());
        attached_ = {};
        own_files_.clear();
        dropped_ = 0;
    }

    void show_tokens() const {
        note(text("The conversation takes {} of the context's {} tokens{}.",
                  model_->prompts().count_tokens(conversation_), engine_.context(),
                  dropped_ ? ", without its oldest turns" : ""));
    }

    // ---- Settings ----

    void set(ChatSettings::Change change) {
        if (change.name == "system" || change.name == "stop") change.value = without_quotes(change.value);
        settings_.apply(change);
        const ReplyFlags& flags = settings_.current();
        // Any other part of a loaded conversation stays as it was saved.
        if (change.name == "system") conversation_.set_system(flags.system());
        if (change.name == "overflow") conversation_.set_overflow(flags.overflow());
        if (change.name == "think") flags.set_thinking(conversation_);
        if (change.name.starts_with("think")) flags.warn_of_idle_flags(conversation_.chat_template());
    }

    void show_system() const {
        const Messages& messages = conversation_.messages();
        const bool has_one = !messages.empty() && messages.front().role == Role::system;
        print((has_one ? messages.front().text() : "There is no system message; /system TEXT sets one.") + "\n", stderr,
              true);
    }

    void show_settings() const {
        note(settings_.current().summary(model_->language()));
        const std::string usage = text("/set NAME VALUE changes one of: {}. The value `default` takes that back.",
                                       join(settings_.names(), ", "));
        for (const Glyphs& row : wrapped(glyphs_of(usage), std::max(screen_size(stderr).columns, 2)))
            note(with_escapes(row));
    }

    // ---- Files ----

    void attach_image(const fs::path& file) {
        ImageFile bytes = read_image_file(file);
        const ImagePtr image = engine_.images().read(bytes, file.string());
        attached_.images.push_back(std::move(bytes));
        note(text("The next message shows {} at {} x {} pixels, in {} tokens.", file.string(), image->width,
                  image->height, image->grid.cells()));
    }

    void attach_text(const fs::path& file) {
        std::string quoted = quoted_file(file);
        const Tokenizer& tokenizer = model_->language().tokenizer();
        const Tokenizer::Piece piece{quoted, true};
        const size_t tokens = tokenizer.encode({&piece, 1}).size();
        if (tokens >= static_cast<size_t>(engine_.context()))
            throw Error(Status::invalid_argument, "{} has {} tokens, and the context is {}; --ctx raises it",
                        file.string(), tokens, engine_.context());
        attached_.files.push_back(std::move(quoted));
        note(text("The next message begins with {}, in {} tokens.", file.string(), tokens));
    }

    bool is_own(const fs::path& file) const { return std::ranges::count(own_files_, FileVersion::of(file)) > 0; }

    void ask_to_replace(const std::string& problem, const char* remedies) {
        if (!editor_.confirm(problem + ". Replace it?"))
            throw Error(Status::invalid_argument, "{}; {} choose another name", problem, remedies);
    }

    void save(const fs::path& file) {
        if (holds_conversation(file) && !is_own(file))  // /save is easily typed for /load
            ask_to_replace(text("{} holds a conversation that this chat has neither loaded nor saved", file.string()),
                           "/load it, remove it, or");
        const InterruptScope scope;
        const int tokens = model_->save(file, conversation_, &interrupted);
        own_files_.push_back(FileVersion::of(file));
        note(text("Saved {} messages and the state of {} tokens to {}.", conversation_.messages().size(), tokens,
                  file.string()));
    }

    void export_to(const fs::path& file) {
        if (conversation_.messages().empty()) throw Error(Status::invalid_argument, "there is nothing to export yet");
        std::error_code ignored;
        if (holds_conversation(file) || (fs::exists(file, ignored) && !size_on_disk(file)))
            throw Error(Status::invalid_argument, "{} is {}; choose another name", file.string(),
                        size_on_disk(file) ? "a saved conversation" : "no regular file");
        if (size_on_disk(file).value_or(0) > 0 && !is_own(file))
            ask_to_replace(file.string() + " exists", "remove it, or");
        const fs::path target = fs::weakly_canonical(fs::absolute(file, ignored), ignored);  // of a link
        replace_file(target.empty() ? file : target, Readers::owner,
                     [&](OpenFile& out) { out.append(exported(conversation_.request(), file)); });
        own_files_.push_back(FileVersion::of(file));
        note(text("Exported {} messages to {}.", conversation_.messages().size(), file.string()));
    }

    void load(const fs::path& file) {
        const InterruptScope scope;
        const Restored restored = model_->load(file, conversation_, &interrupted);
        own_files_ = {FileVersion::of(file)};
        dropped_ = 0;
        note(text("Loaded {} messages{}.", conversation_.messages().size(),
                  restored.note.empty() ? text(" and the state of {} tokens", restored.tokens) : "; " + restored.note));
        if (is_terminal(stdout)) show_last_turn();
    }

    void show_last_turn() const {
        constexpr size_t kMostLines = 5;
        const Messages& messages = conversation_.messages();
        const auto asked =
            std::find_if(messages.rbegin(), messages.rend(), [](auto& m) { return m.role == Role::user; });
        if (asked == messages.rend()) return;
        std::vector<std::string> lines = split(asked->text(), '\n');
        if (lines.size() > kMostLines) {  // the question follows any file
            lines.erase(lines.begin(), lines.end() - kMostLines);
            lines.front() = "...";
        }
        print("> " + join(lines, "\n. ") + "\n");
        const Message& last = messages.back();
        if (last.role != Role::assistant || ascii::trim(last.text()).empty()) return;
        ReplyPrinter printer({.renders = settings_.current().renders({})});
        printer.show({ReplyEvent::Kind::answer, last.text()});
        printer.finish();
    }

    ChatSettings settings_;
    LineEditor editor_;  // before the model, since a user may paste while that loads
    Conversation conversation_;
    Attachments attached_;
    std::vector<std::optional<FileVersion>> own_files_;  // what this conversation was loaded from and written to
    int dropped_ = 0;                                    // messages that the last prompt left out
    bool has_left_ = false;
    const std::unique_ptr<LoadedModel> model_;
    const Engine& engine_ = model_->engine();
};

}  // namespace

void ChatStart::add_history_flag(Flags& flags) {
    flags.flag("--no-history", "Do not keep what you type for later chats (or set KERF_NO_HISTORY)", no_history);
}

void hold_chat(Loader& loader, const ReplyFlags& flags, const ChatStart& start) {
    // A mistyped name must not cost the time of a load.
    if (start.saved) read_file(*start.saved, 1);
    for (const std::string& file : start.image_files) read_file(file, 1);
    loader.options().saves_conversations = true;
    Chat(loader, flags, start).converse(start);
}

}  // namespace kerf::cli
