#pragma once

#include <memory>
#include <optional>
#include <string>

namespace kerf::cli {

// Reads the user's messages: with editing and history on a terminal, and else line by line. What is typed
// between two reads is kept whole for the next, however long.
class LineEditor {
public:
    LineEditor();
    ~LineEditor();

    // A line that ends in a backslash continues on the next, and pasted lines are one message. Empty if the user gave
    // it up with Ctrl-C, and nothing at the end of the input.
    std::optional<std::string> read_message();

    // All lines up to the end of the input. Throws Status::cancelled on Ctrl-C.
    std::string read_to_end();

    // Whether the user answers yes. False without asking, unless stdin is a terminal.
    bool confirm(const std::string& question);

private:
    struct Line;
    std::optional<Line> read_line(const char* prompt);

    class Terminal;
    std::unique_ptr<Terminal> terminal_;
};

}  // namespace kerf::cli
