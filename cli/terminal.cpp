#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/os/machine.h"
#include "cli/harmless.h"
#include "cli/log_writer.h"
#include "cli/wording.h"

namespace kerf::cli {
namespace {

std::string for_terminal(std::string_view content, bool dimmed) {
    return dimmed && shows_styles() ? "\033[2m" + harmless(content) + "\033[0m" : harmless(content);
}

std::optional<LogWriter> background_notes;

void put(std::string_view bytes, std::FILE* stream) {
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() && std::fflush(stream) == 0;
    if (!written && stream == stdout)
        throw Error(Status::io, "cannot write the output: {}", std::generic_category().message(errno));
}

std::string time_left(double seconds) {
    const int64_t whole = std::llround(std::min(seconds, 1e7));
    if (whole < 90) return text("{} s", whole);
    const int64_t minutes = (whole + 30) / 60;
    return minutes < 90 ? text("{} min", minutes) : text("{} h {} min", minutes / 60, minutes % 60);
}

}  // namespace

ScreenSize screen_size(std::FILE* stream) {
    winsize size{};
    if (::ioctl(::fileno(stream), TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
    return {.columns = size.ws_col, .rows = size.ws_row};
}

bool moves_cursor(std::FILE* stream) { return is_terminal(stream) && environment("TERM") != "dumb"; }

bool shows_styles() { return !environment("NO_COLOR") && environment("TERM") != "dumb"; }

void print_escapes(std::string_view bytes, std::FILE* stream) { put(bytes, stream); }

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
    const char* noun = unit_ == Unit::tokens ? "tokens" : unit_ == Unit::texts ? "texts" : nullptr;
    std::string amounts =
        noun ? text("{} of {} {}", done, total, noun) : text("{} of {}", bytes_text(done), bytes_text(total));
    if (unit_ == Unit::downloaded_bytes) amounts += pace(done, total);
    const int columns = screen_size(stderr).columns;  // a line that wraps cannot be redrawn
    amounts = amounts.substr(0, std::max(columns - 5, 0));
    const int room = columns - static_cast<int>(amounts.size()) - 5;
    label = label.substr(0, std::max(room - 10, 0));
    const int width = std::clamp(room - static_cast<int>(label.size()), 0, 30);
    const int filled = static_cast<int>(width * std::min(done, total) / total);
    put(text("\r{} [{}{}] {}\033[K", harmless(label), std::string(filled, '#'), std::string(width - filled, '-'),
             amounts),
        stderr);
    drawn_ = true;
}

// Over the last few seconds, so that it follows the network and leaves out what an earlier attempt has fetched.
std::string ProgressBar::pace(uint64_t done, uint64_t total) {
    constexpr size_t kSamples = 50;
    if (samples_.size() == kSamples) samples_.pop_front();
    samples_.emplace_back(Clock::now(), done);
    const auto [began, done_then] = samples_.front();
    if (done <= done_then) return "";
    const double rate =
        static_cast<double>(done - done_then) / std::chrono::duration<double>(Clock::now() - began).count();
    return text(", {}/s, {} left", bytes_text(static_cast<uint64_t>(rate)),
                time_left(static_cast<double>(total - std::min(done, total)) / rate));
}

void ProgressBar::erase() {
    if (drawn_) std::fputs("\r\033[K", stderr);
    drawn_ = false;
}

}  // namespace kerf::cli
