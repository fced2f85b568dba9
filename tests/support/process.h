// Running other programs as a user would: on pipes, or at a terminal.
#pragma once

#include <sys/types.h>

#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace kerf::test {

using Arguments = std::vector<std::string>;

struct Command {
    Arguments arguments;  // the first names the program
    // Its whole environment, but for PATH and the variables that CUDA reads, which it inherits unless they are here.
    std::map<std::string, std::string> variables;
};

struct Outcome {
    int status = 0;  // as a shell reports it: 128 + N after signal N, and 127 if there is no such program
    std::string out, err;
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

Outcome run(const Command& command, const std::string& input = "");

// A program that runs beside the test, with both its outputs in one log. It is killed if the test ends first.
class Background {
public:
    explicit Background(const Command& command);
    Background(const Background&) = delete;
    Background& operator=(const Background&) = delete;
    ~Background();

    // The rest of the first line of the log that holds `words`. Throws, with the log, if no such line comes.
    std::string await_line(std::string_view words);

    // Sends the signal, waits for the program's end, and gives its status.
    int stop(int signal);

private:
    int log_ = -1;
    pid_t child_ = -1;
};

// A program whose standard streams are a pseudo-terminal. A wait throws, with the screen's content, if the program
// hangs.
class Terminal {
public:
    explicit Terminal(const Command& command);
    Terminal(const Terminal&) = delete;
    Terminal& operator=(const Terminal&) = delete;
    ~Terminal();

    void type(std::string_view keys) const;
    void send(int signal) const;
    void resize(unsigned short columns, unsigned short rows) const;  // it begins as 80 x 24

    // What the program has written since the last call, up to and including `words`.
    std::string read_until(std::string_view words);

    // Waits for a line editor's prompt, and then until the editor has taken over the keyboard.
    void await_prompt(std::string_view prompt = "> ");

    // Waits for the program's end, and gives its status.
    int wait();

    // Whether typing is echoed and edited by the terminal itself, as a shell expects to find it.
    bool is_cooked() const;

private:
    bool read_more();

    int master_ = -1;
    pid_t child_ = -1;
    std::string unread_;
};

}  // namespace kerf::test
