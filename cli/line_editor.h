#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kerf::cli {

// What Tab may make of the end of a line.
struct Completions {
    std::string typed;               // that end
    std::vector<std::string> words;  // each begins with it, and ends with a space if more must follow
};

struct EditorOptions {
    bool keeps_history = false;                                              // between runs
    std::function<std::optional<Completions>(const std::string&)> complete;  // nothing if Tab is a character there
};

struct TypedMessage {
    std::string text;        // empty if the user gave it up with Ctrl-C
    bool is_quoted = false;  // it stood between """ and """, so it is no command
};

// Reads the user's messages: with editing and history on a terminal, and else line by line. While one exists the
// terminal echoes nothing by itself.
class LineEditor {
public:
    explicit LineEditor(EditorOptions options = {});
    ~LineEditor();

    // A line that ends in a backslash continues on the next, and pasted lines are one message. What was typed since
    // the last read stands at the prompt, to be edited or sent. Nothing at the end of the input.
    std::optional<TypedMessage> read_message();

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
