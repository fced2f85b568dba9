#include "cli/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/files.h"
#include "base/os/terminal_guard.h"
#include "base/utf8.h"
#include "cli/harmless.h"
#include "cli/input_history.h"
#include "cli/terminal.h"
#include "cli/type_ahead.h"
#include "runtime/text/tokenizer.h"

namespace kerf::cli {
namespace {

constexpr std::string_view kQuotes = R"(""")";

// A terminal in this mode sends ESC [ 200 ~ before what is pasted, and ESC [ 201 ~ after it.
constexpr const char *kBracketPastes = "\033[?2004h", *kStopBracketing = "\033[?2004l";
constexpr std::wstring_view kPasteEnd = L"\033[201~";

// libedit drops what the locale cannot encode, and models read UTF-8.
void use_utf8() {
    const char* name = std::setlocale(LC_CTYPE, "");
    if (!name || MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
}

void check_length(const std::string& message) {
    if (message.size() > Tokenizer::kMaxTextBytes)
        throw Error(Status::unsupported, "a message is larger than the limit of {}",
                    bytes_text(Tokenizer::kMaxTextBytes));
}

std::optional<std::string> read_plain_line() {
    std::string line;
    int byte = 0;
    while ((byte = ::getchar_unlocked()) != EOF && byte != '\n') check_length(line += static_cast<char>(byte));
    if (std::ferror(stdin))
        throw Error(Status::io, "cannot read the standard input: {}", std::generic_category().message(errno));
    if (byte == EOF && line.empty()) return std::nullopt;
    drop_byte_order_mark(line);
    if (line.ends_with('\r')) line.pop_back();
    return line;
}

// Where to show what is typed. Even if all output is piped, the editing must not be left to the terminal's driver,
// which cuts a line at 4,095 bytes.
std::shared_ptr<std::FILE> open_screen() {
    for (std::FILE* stream : {stdout, stderr})
        if (is_terminal(stream)) return {stream, [](std::FILE*) {}};
    for (const char* name : {"/dev/tty", "/dev/stdin"})
        if (std::FILE* opened = std::fopen(name, "we")) return {opened, [](std::FILE* file) { std::fclose(file); }};
    throw Error(Status::io, "cannot write to the terminal: {}", std::generic_category().message(errno));
}

// Terminals end a pasted line with CR, LF or both.
unsigned char insert_paste(EditLine* editor, int /*key*/) {
    std::wstring pasted;
    for (wchar_t character = 0, previous = 0; el_wgetc(editor, &character) == 1; previous = character) {
        if (character != 0 && (character != L'\n' || previous != L'\r'))
            pasted += character == L'\r' ? L'\n' : character;
        if (pasted.ends_with(kPasteEnd)) {
            pasted.resize(pasted.size() - kPasteEnd.size());
            break;
        }
    }
    return pasted.empty() || el_winsertstr(editor, pasted.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
}

// In whole characters.
std::string common_start(const std::vector<std::string>& words) {
    const std::string& first = words.front();
    size_t size = first.size();
    for (const std::string& word : words)
        size = std::min<size_t>(size, std::ranges::mismatch(first, word).in1 - first.begin());
    while (size > 0 && is_continuation_byte(first[size])) --size;
    return first.substr(0, size);
}

std::string listing_of(const std::vector<std::string>& words) {
    constexpr size_t kMostShown = 100;
    std::vector<std::string> shown(words.begin(), words.begin() + std::min<ptrdiff_t>(std::ssize(words), kMostShown));
    if (words.size() > kMostShown) shown.push_back(text("and {} more", words.size() - kMostShown));
    return text("\n{}\n", join(shown, "  "));
}

// Where the triple quotes stand that open a message, or the text of /system, as in Ollama. A pasted file that begins
// with a docstring has more after the closing ones, and so is text like any other.
std::optional<size_t> opening_quotes(std::string_view line) {
    constexpr std::string_view kSystem = "/system ";
    const size_t start = line.starts_with(kSystem) ? kSystem.size() : 0;
    if (!line.substr(start).starts_with(kQuotes)) return std::nullopt;
    const size_t closing = line.find(kQuotes, start + kQuotes.size());
    return closing == line.npos || closing + kQuotes.size() == line.size() ? std::optional(start) : std::nullopt;
}

TypedMessage unquoted(std::string_view message, size_t opening) {
    std::string_view inner = message.substr(opening + kQuotes.size());
    if (inner.ends_with(kQuotes)) inner.remove_suffix(kQuotes.size());
    if (inner.starts_with('\n')) inner.remove_prefix(1);
    if (inner.ends_with('\n')) inner.remove_suffix(1);
    return {.text = text("{}{}", message.substr(0, opening), inner), .is_quoted = opening == 0};
}

}  // namespace

struct LineEditor::Line {
    std::string text;
    bool given_up = false;
};

class LineEditor::Terminal {
public:
    explicit Terminal(EditorOptions options) : complete_(std::move(options.complete)), kept_(options.keeps_history) {
        if (!editor_ || !history_) throw std::bad_alloc();
        HistEvent event;
        history(history_.get(), &event, H_SETSIZE, InputHistory::kEntries);
        history(history_.get(), &event, H_SETUNIQUE, 1);
        for (const std::string& entry : kept_.read()) history(history_.get(), &event, H_ENTER, entry.c_str());
        EditLine* editor = editor_.get();
        el_set(editor, EL_CLIENTDATA, this);
        el_set(
            editor, EL_PROMPT, +[](EditLine* asking) { return of(asking).prompt_; });
        el_set(editor, EL_EDITOR, "emacs");
        el_set(editor, EL_SIGNAL, 1);
        el_set(editor, EL_HIST, history, history_.get());
        // Ctrl-C is a key while a line is edited. libedit heeds the first form only if it finds the terminal canonical.
        el_set(editor, EL_SETTY, "-d", "-intr", "intr=", nullptr);
        el_set(editor, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);  // or a pasted CR LF would arrive as LF CR
        // Between two reads, the driver must not show what is typed, cut its lines, or drop it on Ctrl-C.
        el_set(editor, EL_SETTY, "-x", "-echo", "-icanon", "-icrnl", "+noflsh", nullptr);
        el_wset(editor, EL_ADDFN, L"complete-word", L"Complete a command or a path", complete_word);
        el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert what is pasted", insert_paste);
        el_wset(editor, EL_ADDFN, L"give-up", L"Discard the line", give_up);  // el_set would leak the names
        for (const auto& [key, function] : {std::pair{"\033[200~", "insert-paste"},
                                            {"^C", "give-up"},
                                            {"^I", "complete-word"},
                                            {"^R", "em-inc-search-prev"},
                                            {"^W", "ed-delete-prev-word"},
                                            {"\033[3~", "ed-delete-next-char"},
                                            {"\033[1;5C", "em-next-word"},
                                            {"\033[1;5D", "ed-prev-word"}})
            el_set(editor, EL_BIND, key, function, nullptr);
    }

    void show(std::string_view content) const { print(content, screen_.get()); }

    // Keeps what has been typed so far for the next message, so that it answers no question.
    void set_aside_type_ahead() {
        const TypeAhead more = take_type_ahead();
        ahead_ = {.text = ahead_.text + more.text, .ends = ahead_.ends || more.ends};
    }

    // The next read begins with it, as with a paste. False if the user has ended the input instead.
    bool offer_type_ahead() {
        set_aside_type_ahead();
        const TypeAhead ahead = std::exchange(ahead_, {});
        if (!ahead.text.empty()) el_push(editor_.get(), text("\033[200~{}\033[201~", ahead.text).c_str());
        return !ahead.ends || !ahead.text.empty();
    }

    void remember(const std::string& entry) {
        HistEvent event;
        if (entry.empty()) return;
        history(history_.get(), &event, H_ENTER, entry.c_str());
        kept_.add(entry);
    }

    std::optional<Line> read_line(const char* prompt) {
        prompt_ = prompt;
        given_up_ = false;
        std::fputs(kBracketPastes, screen_.get());
        int count = 0;
        const char* typed = el_gets(editor_.get(), &count);
        std::fputs(kStopBracketing, screen_.get());
        show(given_up_ ? "^C\n" : typed ? "" : "\n");
        if (given_up_) return Line{"", true};
        if (!typed) return std::nullopt;
        std::string line = typed;
        line.erase(line.find_last_not_of('\n') + 1);
        return Line{line};
    }

private:
    static Terminal& of(EditLine* editor) {
        void* terminal = nullptr;
        el_get(editor, EL_CLIENTDATA, &terminal);
        return *static_cast<Terminal*>(terminal);
    }

    static unsigned char give_up(EditLine* editor, int /*key*/) {
        of(editor).given_up_ = true;
        return CC_NEWLINE;
    }

    static unsigned char complete_word(EditLine* editor, int /*key*/) {
        const Terminal& terminal = of(editor);
        const LineInfo* line = el_line(editor);
        const auto found = terminal.complete_ ? terminal.complete_({line->buffer, line->cursor}) : std::nullopt;
        if (!found) return el_insertstr(editor, "\t") == 0 ? CC_REFRESH : CC_ERROR;
        if (found->words.empty()) return CC_REFRESH_BEEP;
        const std::string shared = common_start(found->words);
        if (shared.size() > found->typed.size())
            return el_insertstr(editor, shared.substr(found->typed.size()).c_str()) == 0 ? CC_REFRESH : CC_ERROR;
        const std::string listing = harmless(listing_of(found->words));
        std::fputs(listing.c_str(), terminal.screen_.get());  // no exception may pass through libedit
        return CC_REDISPLAY;
    }

    const decltype(EditorOptions::complete) complete_;
    InputHistory kept_;
    TypeAhead ahead_;
    // libedit restores the mode after a signal only while it reads a line.
    TerminalGuard guard_{STDIN_FILENO, TerminalGuard::Unread::discarded};
    std::shared_ptr<std::FILE> screen_ = open_screen();
    std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
    std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("kerf", stdin, screen_.get(), stderr), el_end};
    const char* prompt_ = "";
    bool given_up_ = false;
};

LineEditor::LineEditor(EditorOptions options) {
    if (!is_terminal(stdin)) return;
    use_utf8();
    terminal_ = std::make_unique<Terminal>(std::move(options));
}

LineEditor::~LineEditor() = default;

std::optional<LineEditor::Line> LineEditor::read_line(const char* prompt) {
    if (terminal_) return terminal_->read_line(prompt);
    std::optional<std::string> line = read_plain_line();
    return line ? std::optional(Line{*std::move(line)}) : std::nullopt;
}

std::string LineEditor::read_to_end() {
    std::string content;
    while (const std::optional<Line> line = read_line("> ")) {
        if (line->given_up) throw Error(Status::cancelled, "cancelled");
        check_length(content += line->text + '\n');
    }
    return content;
}

bool LineEditor::confirm(const std::string& question) {
    if (!terminal_) return false;
    terminal_->set_aside_type_ahead();
    terminal_->show(question + "\n");
    const std::string answer = ascii::lower(ascii::trim(read_line("[y/N] ").value_or(Line()).text));
    return answer == "y" || answer == "yes";
}

std::optional<TypedMessage> LineEditor::read_message() {
    if (terminal_ && !terminal_->offer_type_ahead()) return std::nullopt;
    std::optional<Line> line = read_line("> ");
    if (!line) return std::nullopt;
    std::string message = line->text;
    const std::optional<size_t> opening = terminal_ ? opening_quotes(message) : std::nullopt;
    const auto goes_on = [&] {
        if (!opening) return message.ends_with('\\');
        return !std::string_view(message).substr(*opening + kQuotes.size()).ends_with(kQuotes);
    };
    while (!line->given_up && goes_on() && (line = read_line(". "))) {
        if (!opening) message.pop_back();
        check_length(message += '\n' + line->text);
    }
    if (line && line->given_up) {
        note("Ctrl-D or /exit leaves.");
        return TypedMessage();
    }
    check_length(message);
    if (terminal_) terminal_->remember(message);
    return opening ? unquoted(message, *opening) : TypedMessage{message};
}

}  // namespace kerf::cli
