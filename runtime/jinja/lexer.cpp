#include "runtime/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

bool is_decimal(char c) { return c >= '0' && c <= '9'; }

bool is_name_character(std::string_view character) {
    return character == "_" || is_letter(code_point(character)) || is_digit(code_point(character));
}

// Every kind of line end becomes "\n", and one at the very end goes.
std::string normalize_line_ends(std::string_view source) {
    std::string normal;
    for (size_t i = 0; i < source.size(); ++i)
        if (source.substr(i, 2) != "\r\n") normal += source[i] == '\r' ? '\n' : source[i];
    if (normal.ends_with('\n')) normal.pop_back();
    return normal;
}

// Removes an escape, whose backslash is gone already, from `rest` and returns what it stands for.
std::string take_escape(std::string_view& rest) {
    const char letter = rest[0];
    constexpr std::string_view letters = "abfnrtv\\'\"", meanings = "\a\b\f\n\r\t\v\\'\"";
    if (letter == 'N') refuse("the escape \\N");
    if (const size_t place = letters.find(letter); place != npos || letter == '\n') {
        rest.remove_prefix(1);
        return place == npos ? "" : std::string(1, meanings[place]);
    }
    const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!hex_digits && (letter < '0' || letter > '7')) return "\\";
    const std::string_view digits = hex_digits ? rest.substr(1, hex_digits) : rest.substr(0, 3);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits ? 16 : 8).ptr;
    if (end < digits.data() + hex_digits || code > 0x10ffff) syntax_error("the escape \\{} is malformed", letter);
    if (code >= 0xd800 && code < 0xe000) refuse("surrogates in a string");
    rest.remove_prefix(end - rest.data());
    std::string character;
    append_utf8(character, code);
    return character;
}

class Lexer {
public:
    Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

    std::vector<Token> run() && {
        while (!rest_.empty()) {
            size_t open = rest_.find('{');
            while (open != npos && rest_.substr(open + 1, 1).find_first_of("{%#") == npos)
                open = rest_.find('{', open + 1);
            read_text(std::min(open, rest_.size()));
            if (rest_.starts_with("{#")) {
                read_comment();
            } else if (const size_t size = raw_tag_size(rest_, "raw")) {
                read_raw(size);
            } else if (!rest_.empty()) {
                read_tag();
            }
        }
        add(Token::Kind::end, "");
        return std::move(tokens_);
    }

private:
    void add(Token::Kind kind, std::string_view spelling, Value value = {}) {
        tokens_.push_back({kind, std::string(spelling), std::move(value), line_});
    }

    void advance(size_t bytes) {
        line_ += static_cast<int>(std::ranges::count(rest_.substr(0, bytes), '\n'));
        rest_.remove_prefix(bytes);
    }

    void skip_space() { advance(rest_.size() - trim_start(rest_).size()); }

    static char sign_after_opening(std::string_view tag) {
        return tag.size() > 2 && (tag[2] == '-' || tag[2] == '+') ? tag[2] : '\0';
    }

    // The text before a tag loses all its trailing space to a minus sign, and its indentation to a block or comment.
    void read_text(size_t size) {
        std::string_view kept = rest_.substr(0, size);
        const std::string_view tag = rest_.substr(size);
        if (sign_after_opening(tag) == '-') {
            kept = trim_end(kept);
        } else if (!tag.empty() && !tag.starts_with("{{") && sign_after_opening(tag) != '+') {
            const size_t line_start = kept.rfind('\n') + 1;
            const bool begins_line = line_start > 0 || kept.data() == source_.data() || kept.data()[-1] == '\n';
            if (begins_line && trim_start(kept.substr(line_start)).empty()) kept = kept.substr(0, line_start);
        }
        if (!kept.empty()) add(Token::Kind::text, "", kept);
        advance(size);
    }

    // Passes the `size` bytes that end with a tag's closing. A minus sign takes all the space after it.
    void pass_closing(size_t size, bool takes_line_end) {
        const char sign = size > 2 ? rest_[size - 3] : '\0';
        advance(size);
        if (sign == '-') skip_space();
        if (sign != '+' && takes_line_end && rest_.starts_with('\n')) advance(1);
    }

    void read_comment() {
        advance(sign_after_opening(rest_) ? 3 : 2);
        const size_t close = rest_.find("#}");
        if (close == npos) syntax_error("a comment is never closed");
        pass_closing(close + 2, true);
    }

    // The size of the tag {% `name` %} at the start of `text`, or 0.
    static size_t raw_tag_size(std::string_view text, std::string_view name) {
        if (!text.starts_with("{%")) return 0;
        std::string_view rest = trim_start(text.substr(sign_after_opening(text) ? 3 : 2));
        if (!rest.starts_with(name)) return 0;
        rest = trim_start(rest.substr(name.size()));
        if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
        return rest.starts_with("%}") ? text.size() - rest.size() + 2 : 0;
    }

    void read_raw(size_t opening_size) {
        pass_closing(opening_size, false);
        size_t end = rest_.find("{%");
        while (end != npos && !raw_tag_size(rest_.substr(end), "endraw")) end = rest_.find("{%", end + 1);
        if (end == npos) syntax_error("'raw' has no 'endraw'");
        read_text(end);
        pass_closing(raw_tag_size(rest_, "endraw"), true);
    }

    void read_tag() {
        const bool is_block = rest_[1] == '%';
        const std::string_view closing = is_block ? "%}" : "}}";
        const int opening_line = line_;
        add(Token::Kind::symbol, rest_.substr(0, 2));
        advance(sign_after_opening(rest_) ? 3 : 2);
        // Within a dict's braces, "}}" closes no tag.
        for (int braces = 0;;) {
            skip_space();
            if (rest_.empty()) {
                line_ = opening_line;
                syntax_error("a tag is never closed with '{}'", closing);
            }
            const size_t sign = rest_[0] == '-' || (is_block && rest_[0] == '+') ? 1 : 0;
            if (braces <= 0 && rest_.substr(sign, 2) == closing) {
                add(Token::Kind::symbol, closing);
                return pass_closing(sign + 2, is_block);
            }
            braces += (rest_[0] == '{') - (rest_[0] == '}');
            read_token();
        }
    }

    void read_token() {
        if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
        if (is_decimal(rest_[0])) return read_number();
        std::string_view after = rest_;
        while (is_name_character(peek_character(after))) take_character(after);
        size_t size = rest_.size() - after.size();
        if (size > kMaxNameBytes) refuse(text("names longer than {} bytes", kMaxNameBytes));
        const Token::Kind kind = size ? Token::Kind::name : Token::Kind::symbol;
        if (!size) {
            constexpr std::string_view pairs[] = {"**", "//", "==", "!=", "<=", ">="};
            size = std::ranges::count(pairs, rest_.substr(0, 2)) ? 2 : peek_character(rest_).size();
        }
        add(kind, rest_.substr(0, size));
        advance(size);
    }

    void read_string() {
        std::string value;
        std::string_view after = rest_.substr(1);
        while (!after.starts_with(rest_[0])) {
            if (after.size() < 2) syntax_error("a string is never closed");
            const std::string_view character = take_character(after);
            value += character == "\\" ? take_escape(after) : character;
        }
        add(Token::Kind::literal, "", std::move(value));
        advance(rest_.size() - after.size() + 1);
    }

    void read_number() {
        const auto at = [&](size_t i) { return i < rest_.size() ? rest_[i] : '\0'; };
        size_t size = 0;
        const auto pass_digits = [&](size_t from) {
            for (size = from; is_decimal(at(size)) || (at(size) == '_' && is_decimal(at(size + 1)));) ++size;
        };
        const size_t prefix = at(0) == '0' ? std::string_view("bBoOxX").find(at(1)) : npos;
        const int base = prefix == npos ? 10 : prefix < 2 ? 2 : prefix < 4 ? 8 : 16;
        if (base == 10) {
            pass_digits(0);
        } else {
            size = std::min(rest_.find_first_not_of("0123456789abcdefABCDEF_", 2), rest_.size());
        }
        const size_t whole_size = size;
        // In `rows.0.1` the numbers are indices.
        if (base == 10 && rest_.data()[-1] != '.') {
            if (at(size) == '.' && is_decimal(at(size + 1))) pass_digits(size + 1);
            const size_t exponent = size + (at(size + 1) == '-' || at(size + 1) == '+' ? 2 : 1);
            if ((at(size) == 'e' || at(size) == 'E') && is_decimal(at(exponent))) pass_digits(exponent);
        }
        std::string digits(rest_.substr(0, size).substr(base == 10 ? 0 : 2));
        std::erase(digits, '_');
        int64_t whole = 0;
        double real = 0;
        const char* end = digits.data() + digits.size();
        const auto result = size == whole_size ? std::from_chars(digits.data(), end, whole, base)
                                               : std::from_chars(digits.data(), end, real);
        if (result.ec == std::errc::result_out_of_range) refuse("numbers beyond 64 bits");
        if (result.ec != std::errc() || result.ptr != end) syntax_error("a number is malformed");
        add(Token::Kind::literal, "", size == whole_size ? Value(whole) : Value(real));
        advance(size);
    }

    std::string_view source_, rest_;
    int& line_;
    std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
    if (source.size() > kMaxSourceBytes) refuse(text("templates larger than {}", bytes_text(kMaxSourceBytes)));
    if (find_invalid_utf8(source) != source.npos) syntax_error("the template is not UTF-8 text");
    const std::string normal = normalize_line_ends(source);
    return Lexer(normal, line).run();
}

const Token& TokenStream::peek(size_t ahead) {
    line_ = tokens_[position_].line;
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& TokenStream::next() {
    const Token& token = peek();
    if (token.kind != Token::Kind::end) ++position_;
    return token;
}

bool TokenStream::accept(std::string_view spelling) {
    if (!at(spelling)) return false;
    next();
    return true;
}

void TokenStream::expect(std::string_view spelling) {
    if (!accept(spelling)) unexpected(text("'{}'", spelling));
}

const std::string& TokenStream::expect_name() {
    if (peek().kind != Token::Kind::name) unexpected("a name");
    return next().spelling;
}

void TokenStream::unexpected(std::string_view wanted) {
    const Token& token = peek();
    const std::string found = token.kind == Token::Kind::end ? "the end of the template"
                              : token.spelling.empty()       ? text("a {}", token.value.type_name())
                                                             : text("'{}'", token.spelling);
    syntax_error("expected {}, but found {}", wanted, found);
}

}  // namespace kerf::jinja
