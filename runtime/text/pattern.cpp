#include "runtime/text/pattern.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

// Rewrites an expression one construct at a time.
class Translator {
public:
    explicit Translator(std::string_view expression) : expression_(expression), rest_(expression) {}

    std::string run() {
        while (!rest_.empty()) {
            if (rest_[0] == '\\') {
                escape();
            } else if (in_class_) {
                class_member();
            } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
                group();
            } else if (rest_.starts_with("{,") || rest_.starts_with("}+")) {
                refuse(2);  // {,n} is a repeat only to Oniguruma, and {m,n}+ is possessive only to PCRE2
            } else {
                in_class_ = rest_[0] == '[';
                copy(rest_.starts_with("[^]") ? 3 : rest_.starts_with("[]") ? 2 : 1);
            }
        }
        return std::move(out_);
    }

private:
    // Unicode's White_Space. PCRE2's \s also takes U+180E, and it knows the property by name only since 10.40.
    static constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

    void escape() {
        const char kind = rest_.size() > 1 ? rest_[1] : '\\';
        const bool is_letter = (kind | 0x20) >= 'a' && (kind | 0x20) <= 'z';
        if (kind == 's' || (kind == 'S' && !in_class_)) {
            out_ += in_class_ ? std::string(kWhiteSpace) : text("[{}{}]", kind == 'S' ? "^" : "", kWhiteSpace);
            rest_.remove_prefix(2);
        } else if (kind == 'p' || kind == 'P') {
            // General categories, such as \p{L} and \p{Lu}, mean the same to both engines; scripts do not.
            const size_t size = std::min(rest_.find('}'), rest_.size() - 1) + 1;
            if (!rest_.substr(2).starts_with('{') || size > 6) refuse(size);
            copy(size);
        } else if (is_letter && std::string_view("dDfnrtxAzZ").find(kind) == std::string_view::npos) {
            refuse(2);
        } else {
            copy(2);
        }
    }

    void class_member() {
        if (rest_[0] == '[' || rest_.starts_with("&&")) refuse(2);  // nested classes and intersections
        in_class_ = rest_[0] != ']';
        copy(1);
    }

    void group() {
        for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"})
            if (rest_.starts_with(opening)) return copy(opening.size());
        refuse(3);
    }

    void copy(size_t size) {
        out_ += rest_.substr(0, size);
        rest_.remove_prefix(std::min(size, rest_.size()));
    }

    [[noreturn]] void refuse(size_t size) const {
        throw Error(Status::unsupported, "{} in the pattern {} is not supported", excerpt(rest_.substr(0, size)),
                    excerpt(expression_));
    }

    std::string_view expression_, rest_;
    std::string out_;
    bool in_class_ = false;
};

Regex compiled(std::string_view source, std::string_view translation, Regex::Kind kind) {
    try {
        return {translation, kind};
    } catch (const Error& error) {
        throw Error(Status::bad_file, "the pattern {} is not valid: {}", excerpt(source), error.what());
    }
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
    return {expression, compiled(expression, Translator(expression).run(), Regex::Kind::text)};
}

Pattern Pattern::exactly(std::string_view string) {
    return {string, compiled(string, string, Regex::Kind::literal_text)};
}

void Pattern::for_each_match(std::string_view subject, const std::function<void(size_t, size_t)>& found) const {
    constexpr int64_t kStepsPerText = 1000, kStepsPerByte = 500;
    RegexSearcher searcher({.steps = kStepsPerText + kStepsPerByte * std::ssize(subject), .counts_characters = true});
    size_t last_end = std::string_view::npos;
    for (size_t at = 0; at < subject.size();) {
        std::optional<RegexSearcher::Match> match;
        try {
            match = searcher.find(regex_, subject, at);
        } catch (const Error& error) {
            throw Error(Status::unsupported, "the tokenizer's pattern {} is too costly to match against this text: {}",
                        excerpt(source_), error.what());
        }
        if (!match) return;
        if (match->end == last_end) {  // an empty match where the last one ended does not count
            at += first_character(subject.substr(at)).size;
        } else {
            at = last_end = match->end;
            found(match->begin, match->end);
        }
    }
}

}  // namespace kerf
