// Turns the bytes of generated tokens into text that can be shown as it comes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

// Yields whole UTF-8 characters only, with U+FFFD for bytes that form none, and never any part of a stop string.
// The text is the same however the bytes are divided among the calls.
class TextStream {
public:
    // A stop string that is empty or not UTF-8 is Status::invalid_argument.
    explicit TextStream(const std::vector<std::string>& stop_strings = {});

    // The text that these bytes make final. It holds back an unfinished character, and what may begin a stop string.
    std::string push(std::string_view bytes);

    // What is still held back, for when no more bytes will come.
    std::string flush();

    // Whether a stop string has appeared. The text was cut before it, and later bytes yield nothing.
    bool stopped() const { return !stop_found_.empty(); }
    const std::string& stop_found() const { return stop_found_; }

private:
    // A Knuth-Morris-Pratt matcher, so that each byte costs constant time however long the string is.
    struct Stop {
        std::string spelling;
        std::vector<size_t> border;  // [i]: the longest proper prefix that also ends spelling[0..i]
        size_t matched = 0;

        void advance(char byte);
    };

    std::string release(std::string_view characters);

    std::vector<Stop> stops_;
    std::string unfinished_;  // the start of a character
    std::string held_;        // the start of a stop string
    std::string stop_found_;
};

}  // namespace kerf
