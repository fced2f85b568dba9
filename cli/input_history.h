// What the user has typed in earlier chats.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kerf::cli {

// A file that only its owner reads, with an entry on each line as a JSON string. Each is appended as it is typed, so
// several chats at once keep all of theirs. A failure is a warning, after which the file is left alone.
class InputHistory {
public:
    static constexpr int kEntries = 1000;

    // Keeps nothing unless `wanted`, nor if KERF_NO_HISTORY is set.
    explicit InputHistory(bool wanted);

    std::vector<std::string> read();  // oldest first
    void add(const std::string& entry);

private:
    void give_up(const std::exception& error);

    std::filesystem::path file_;  // empty for none
    std::string latest_;
};

}  // namespace kerf::cli
