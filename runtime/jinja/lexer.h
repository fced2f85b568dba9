// Cuts a template into tokens, and applies the rules on white space.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

template <class... Args>
[[noreturn]] void syntax_error(fmt::format_string<const Args&...> format, const Args&... args) {
    throw Error(Status::bad_file, format, args...);
}

struct Token {
    enum class Kind : uint8_t {
        text,     // outside the tags
        name,     // keywords too
        literal,  // a string or a number
        symbol,   // an operator, a bracket, or one of {{ }} {% %}
        end,
    };
    Kind kind;
    std::string spelling;  // of a name or a symbol
    Value value;           // of text or a literal
    int line;
};

// The last token is of the kind `end`. `line` is kept at the line being read.
std::vector<Token> tokenize(std::string_view source, int& line);

// Tokens, read one by one.
class TokenStream {
public:
    // `line` is kept at the line of the token last looked at.
    TokenStream(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

    const Token& peek(size_t ahead = 0);
    const Token& next();

    // Whether the token is this name or symbol. `accept` also takes it; `expect` insists on it.
    bool at(std::string_view spelling, size_t ahead = 0) { return peek(ahead).spelling == spelling; }
    bool accept(std::string_view spelling);
    void expect(std::string_view spelling);
    const std::string& expect_name();

    [[noreturn]] void unexpected(std::string_view wanted);

    // For a complaint about what was read earlier.
    void blame(int line) { line_ = line; }

private:
    std::vector<Token> tokens_;
    size_t position_ = 0;
    int& line_;
};

}  // namespace kerf::jinja
