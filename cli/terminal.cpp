#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/utf8.h"
#include "cli/log_writer.h"
#include "cli/wording.h"

namespace kerf::cli {
namespace {

// C0 controls become their Unicode pictures. DEL and the C1 controls become the replacement character, and so do bytes
// that are not UTF-8, since some terminals take those for C1 controls.
std::string harmless(std::string_view content) {
    constexpr char32_t kControlPictures = 0x2400;
    std::string safe;
    while (!content.empty()) {
        const Utf8Character character = first_character(content);
        content.remove_prefix(character.size);
        const char32_t code = character.code;
        if (code < 0x20 && code != '\n' && code != '\t')
            append_utf8(safe, kControlPictures + code);
        else
            append_utf8(safe, code >= 0x7f && code < 0xa0 ? kReplacementCharacter : code);
    }
    return safe;
}

std::string for_terminal(std::string_view content, bool dimmed) {
    return dimmed && !environment("NO_COLOR") ? "\033[2m" + harmless(content) + "\033[0m" : harmless(content);
}

std::optional<LogWriter> background_notes;

void put(std::string_view bytes, std::FILE* stream) {
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() && std::fflush(stream) == 0;
    if (!written && stream == stdout)
        throw Error(Status::io, "cannot write the output: {}", std::generic_category().message(errno));
}

int terminal_columns() {
    winsize size{};
    return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

}  // namespace

bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

void print(std::string_view content, std::FILE* stream, bool dimmed) {
    if (!is_terminal(stream)) return put(content, stream);
    put(for_terminal(content, dimmed), stream);
}

void note(std::string_view line) {
    const std::string whole = with_flags(line) + "\n";
    if (!background_notes) return print(whole, stderr, true);
    background_notes->write(is_terminal(stderr) ? for_terminal(whole, true) : whole);
}

NotesInBackground::NotesInBackground() { background_notes.emplace(); }

NotesInBackground::~NotesInBackground() { background_notes.reset(); }

std::string table(const std::vector<std::vector<std::string>>& rows) {
    std::vector<size_t> widths(rows.at(0).size());
    for (const auto& row : rows)
        for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
    std::string out;
    for (const auto& row : rows) {
        for (size_t i = 0; i < row.size(); ++i) out += text("{:{}}", row[i], widths[i] + 2);
        out.erase(out.find_last_not_of(' ') + 1).push_back('\n');
    }
    return out;
}

void ProgressBar::update(std::string_view label, uint64_t done, uint64_t total) {
    if (Clock::now() < next_draw_ || total == 0 || !is_terminal(stderr)) return;
    next_draw_ = Clock::now() + std::chrono::milliseconds(100);
    const std::string amounts = unit_ == Unit::bytes ? text("{} of {}", bytes_text(done), bytes_text(total))
                                                     : text("{} of {} tokens", done, total);
    const int room = terminal_columns() - static_cast<int>(amounts.size()) - 5;  // a line that wraps cannot be redrawn
    label = label.substr(0, std::max(room - 10, 0));
    const int width = std::clamp(room - static_cast<int>(label.size()), 0, 30);
    const int filled = static_cast<int>(width * std::min(done, total) / total);
    put(text("\r{} [{}{}] {}\033[K", harmless(label), std::string(filled, '#'), std::string(width - filled, '-'),
             amounts),
        stderr);
    drawn_ = true;
}

void ProgressBar::erase() {
    if (drawn_) std::fputs("\r\033[K", stderr);
    drawn_ = false;
}

}  // namespace kerf::cli
