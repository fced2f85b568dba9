#include "cli/line_editor.h"

#include <histedit.h>

#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <new>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/files.h"
#include "base/os/terminal_guard.h"
#include "cli/terminal.h"
#include "runtime/text/tokenizer.h"

namespace kerf::cli {
namespace {

constexpr int kHistoryEntries = 1000;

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

}  // namespace

struct LineEditor::Line {
    std::string text;
    bool given_up = false;
};

class LineEditor::Terminal {
public:
    Terminal() {
        if (!editor_ || !history_) throw std::bad_alloc();
        HistEvent event;
        history(history_.get(), &event, H_SETSIZE, kHistoryEntries);
        history(history_.get(), &event, H_SETUNIQUE, 1);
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
        el_set(editor, EL_SETTY, "-x", "-icanon", nullptr);  // or the driver would cut a line that is pasted early
        el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert what is pasted", insert_paste);
        el_wset(editor, EL_ADDFN, L"give-up", L"Discard the line", give_up);  // el_set would leak the names
        for (const auto& [key, function] : {std::pair{"\033[200~", "insert-paste"},
                                            {"^C", "give-up"},
                                            {"^R", "em-inc-search-prev"},
                                            {"^W", "ed-delete-prev-word"},
                                            {"\033[3~", "ed-delete-next-char"},
                                            {"\033[1;5C", "em-next-word"},
                                            {"\033[1;5D", "ed-prev-word"}})
            el_set(editor, EL_BIND, key, function, nullptr);
    }

    void show(std::string_view content) const { print(content, screen_.get()); }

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
        HistEvent event;
        if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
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

    TerminalGuard guard_;  // libedit restores the mode after a signal only while it reads a line
    std::shared_ptr<std::FILE> screen_ = open_screen();
    std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
    std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("kerf", stdin, screen_.get(), stderr), el_end};
    const char* prompt_ = "";
    bool given_up_ = false;
};

LineEditor::LineEditor() {
    if (!is_terminal(stdin)) return;
    use_utf8();
    terminal_ = std::make_unique<Terminal>();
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
    terminal_->show(question + "\n");
    const std::string answer = ascii::lower(ascii::trim(read_line("[y/N] ").value_or(Line()).text));
    return answer == "y" || answer == "yes";
}

std::optional<std::string> LineEditor::read_message() {
    std::optional<std::string> message;
    for (const char* prompt = "> ";; prompt = ". ") {
        const std::optional<Line> line = read_line(prompt);
        if (!line) return message;
        if (line->given_up) {
            note("Ctrl-D or /exit leaves.");
            return "";
        }
        if (message)
            message->back() = '\n';
        else
            message.emplace();
        check_length(*message += line->text);
        if (!message->ends_with('\\')) return message;
    }
}

}  // namespace kerf::cli
