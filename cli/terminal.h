// Writing to the user: results to stdout, everything else to stderr.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace kerf::cli {

struct ScreenSize {
    int columns = 80, rows = 24;

    bool operator==(const ScreenSize&) const = default;
};

bool is_terminal(std::FILE* stream);
bool moves_cursor(std::FILE* stream);  // it is a terminal, and not a dumb one
bool shows_styles();                   // NO_COLOR is not set
ScreenSize screen_size(std::FILE* stream);

// Text from a model or a file must not drive the terminal, so control characters other than newline and tab reach one
// as visible symbols. A pipe or a file gets the text as it is. Throws if stdout cannot be written.
void print(std::string_view content, std::FILE* stream = stdout, bool dimmed = false);

// For text that has been made harmless, among escape sequences of our own.
void print_escapes(std::string_view bytes, std::FILE* stream);

// One line on stderr, with the options that it names written as flags.
void note(std::string_view line);

// While one exists, `note` never waits for stderr's reader: it drops lines instead. It must outlive the threads that
// write notes.
class NotesInBackground {
public:
    NotesInBackground();
    NotesInBackground(const NotesInBackground&) = delete;
    NotesInBackground& operator=(const NotesInBackground&) = delete;
    ~NotesInBackground();
};

// Columns as wide as their content, under a row of headings.
std::string table(const std::vector<std::vector<std::string>>& rows);

// On stderr, if that is a terminal. It appears only once the work has taken a moment, and is erased afterwards.
class ProgressBar {
public:
    enum class Unit : uint8_t {
        bytes,
        downloaded_bytes,
        tokens,
        texts
    };  // a download also shows its speed and the time left

    explicit ProgressBar(Unit unit) : unit_(unit) {}
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar() { erase(); }

    void update(std::string_view label, uint64_t done, uint64_t total);
    void erase();

private:
    using Clock = std::chrono::steady_clock;

    std::string pace(uint64_t done, uint64_t total);

    Unit unit_;
    std::deque<std::pair<Clock::time_point, uint64_t>> samples_;  // of `done`
    Clock::time_point next_draw_ = Clock::now() + std::chrono::milliseconds(300);
    bool drawn_ = false;
};

}  // namespace kerf::cli
