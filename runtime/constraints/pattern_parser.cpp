#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/constraints/pattern.h"

namespace kerf::constraints {
namespace {

using Kind = Pattern::Kind;

constexpr size_t kMaxBytes = 8192;
constexpr int kMaxDepth = 32;

Pattern one_of(CharacterSet characters) { return {.kind = Kind::character, .characters = std::move(characters)}; }

Pattern repeated(Pattern part, Count repeats) {
    Pattern repeat{.kind = Kind::repeat, .repeats = repeats};
    repeat.parts.push_back(std::move(part));
    return repeat;
}

// Validators differ on the rarer spaces, so neither \s nor \S gives one.
std::optional<CharacterSet> class_of(char letter) {
    CharacterSet digit('0', '9'), space(U" \t\n\r");
    CharacterSet word = digit | CharacterSet('a', 'z') | CharacterSet('A', 'Z') | CharacterSet(U"_");
    switch (letter) {
        case 'd': return digit;
        case 'D': return CharacterSet::all() - digit;
        case 'w': return word;
        case 'W': return CharacterSet::all() - word;
        case 's': return space;
        case 'S':
            return CharacterSet::all() - space - CharacterSet(0x2000, 0x200A) -
                   CharacterSet(U"\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff");
        default: return std::nullopt;
    }
}

class Parser {
public:
    explicit Parser(std::string_view expression) : rest_(expression) {}

    Pattern whole() {
        Pattern pattern = choice(0);
        if (!rest_.empty()) throw Error(Status::invalid_argument, "has a ) that closes nothing");
        return pattern;
    }

private:
    bool take(std::string_view expected) {
        const bool found = rest_.starts_with(expected);
        if (found) rest_.remove_prefix(expected.size());
        return found;
    }

    char32_t take_character() {
        if (rest_.empty()) throw Error(Status::invalid_argument, "ends within a class or an escape");
        const Utf8Character character = first_character(rest_);
        rest_.remove_prefix(character.size);
        return character.code;
    }

    std::optional<uint64_t> take_number(int base = 10, size_t most_digits = 18) {
        const std::string_view digits = rest_.substr(0, most_digits);
        uint64_t value = 0;
        const std::from_chars_result read = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
        rest_.remove_prefix(read.ptr - digits.data());
        return read.ec == std::errc() ? std::optional(value) : std::nullopt;
    }

    Pattern choice(int depth) {
        if (depth > kMaxDepth) throw Error(Status::unsupported, "nests deeper than {} groups", kMaxDepth);
        Pattern options{.kind = Kind::choice};
        do {
            Pattern sequence;
            while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
                Pattern part = atom(depth);
                const std::optional<Count> repeats = quantifier();
                if (repeats) take("?");  // a lazy one matches the same strings
                sequence.parts.push_back(repeats ? repeated(std::move(part), *repeats) : std::move(part));
            }
            options.parts.push_back(std::move(sequence));
        } while (take("|"));
        return options.parts.size() == 1 ? std::move(options.parts[0]) : std::move(options);
    }

    std::optional<Count> quantifier() {
        if (take("*")) return Count{};
        if (take("+")) return Count{.least = 1};
        if (take("?")) return Count{.most = 1};
        const std::string_view before = rest_;
        const std::optional<uint64_t> least = take("{") ? take_number() : std::nullopt;
        const uint64_t most = least && take(",") ? take_number().value_or(Count::kUnbounded) : least.value_or(0);
        if (!least || !take("}")) {
            rest_ = before;  // the brace stands for itself
            return std::nullopt;
        }
        if (*least >= Count::kUnbounded || *least > most)
            throw Error(Status::invalid_argument, "repeats something at least {} times, and at most {}", *least, most);
        return Count{static_cast<int64_t>(*least), std::min(static_cast<int64_t>(most), Count::kUnbounded)};
    }

    Pattern atom(int depth) {
        if (take("^") || take("\\A")) return {.kind = Kind::start};
        if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::end};
        if (take(".")) return one_of(CharacterSet::all() - CharacterSet(U"\n\r\u2028\u2029"));
        if (take("[")) return one_of(bracketed());
        if (take("(")) return group(depth);
        if (quantifier()) throw Error(Status::invalid_argument, "has a quantifier with nothing to repeat");
        if (const std::optional<CharacterSet> characters = class_escape(false)) return one_of(*characters);
        const char32_t code = character();
        return one_of({code, code});
    }

    Pattern group(int depth) {
        if (take("?=") || take("?!") || take("?<=") || take("?<!"))
            throw Error(Status::unsupported, "looks ahead or behind, which is not supported");
        if (take("?<") || take("?P<")) {
            while (take_character() != '>') {
            }
        } else if (!take("?:") && take("?")) {
            throw Error(Status::unsupported, "has a group with flags, which is not supported");
        }
        Pattern inner = choice(depth + 1);
        if (!take(")")) throw Error(Status::invalid_argument, "has a ( that is never closed");
        return inner;
    }

    CharacterSet bracketed() {
        const bool negated = take("^");
        CharacterSet listed;
        while (!take("]")) {
            if (const std::optional<CharacterSet> characters = class_escape(negated)) {
                listed = listed | *characters;
                continue;
            }
            const char32_t first = character();
            const bool is_range = !rest_.starts_with("-]") && !starts_class_escape(rest_.substr(!rest_.empty()));
            const char32_t last = is_range && take("-") ? character() : first;
            if (first > last) throw Error(Status::invalid_argument, "has a range of characters that runs backwards");
            listed = listed | CharacterSet(first, last);
        }
        return negated ? CharacterSet::all() - listed : listed;
    }

    static bool starts_class_escape(std::string_view text) {
        return text.size() >= 2 && text[0] == '\\' && class_of(text[1]);
    }

    // In a negated class it gives all that its opposite does not.
    std::optional<CharacterSet> class_escape(bool negated) {
        if (!starts_class_escape(rest_)) return std::nullopt;
        const char letter = rest_[1];
        rest_.remove_prefix(2);
        return negated ? CharacterSet::all() - *class_of(static_cast<char>(letter ^ ('a' - 'A'))) : class_of(letter);
    }

    char32_t hexadecimal(size_t digits) {
        const size_t before = rest_.size();
        const bool braced = take("{");
        const std::optional<uint64_t> code = take_number(16, braced ? 6 : digits);
        if (!code || *code > CharacterSet::kLast || !(braced ? take("}") : before - rest_.size() == digits))
            throw Error(Status::invalid_argument, "has an escape whose hexadecimal digits are wrong");
        return *code;
    }

    char32_t character() {
        if (!take("\\")) return take_character();
        if (take("x")) return hexadecimal(2);
        if (take("u")) {
            const char32_t unit = hexadecimal(4);
            const bool is_pair = unit >> 10 == 0xD800 >> 10 && take("\\u");
            return is_pair ? 0x10000 + ((unit & 0x3FF) << 10 | (hexadecimal(4) & 0x3FF)) : unit;
        }
        constexpr std::u32string_view kLetters = U"0tnvfr", kControls(U"\0\t\n\v\f\r", 6);
        const char32_t escaped = take_character();
        if (const size_t index = kLetters.find(escaped); index != kLetters.npos) return kControls[index];
        if (escaped != '_' && class_of('w')->contains(escaped))
            throw Error(Status::unsupported, "has \\{}, which is not supported", static_cast<char>(escaped));
        return escaped;
    }

    std::string_view rest_;
};

bool has(const Pattern& pattern, Kind kind) {
    return pattern.kind == kind ||
           std::ranges::any_of(pattern.parts, [&](const Pattern& part) { return has(part, kind); });
}

// Removes the anchors at one end. Where there is none, any text may stand there.
void resolve(Pattern& pattern, Kind anchor) {
    if (pattern.kind == anchor) {
        pattern = {};
    } else if (!has(pattern, anchor)) {
        Pattern padded{.parts = {repeated(one_of(CharacterSet::all()), {}), std::move(pattern)}};
        if (anchor == Kind::end) std::swap(padded.parts[0], padded.parts[1]);
        pattern = std::move(padded);
    } else if (pattern.kind == Kind::choice) {
        for (Pattern& option : pattern.parts) resolve(option, anchor);
    } else if (pattern.kind == Kind::sequence) {
        resolve(anchor == Kind::start ? pattern.parts.front() : pattern.parts.back(), anchor);
    }
}

}  // namespace

Pattern Pattern::parse(std::string_view expression) {
    if (expression.size() > kMaxBytes) throw Error(Status::unsupported, "is longer than {} bytes", kMaxBytes);
    Pattern pattern = Parser(expression).whole();
    for (const Kind anchor : {Kind::start, Kind::end}) {
        resolve(pattern, anchor);
        if (has(pattern, anchor)) throw Error(Status::unsupported, "has ^ or $ in its middle, which is not supported");
    }
    return pattern;
}

}  // namespace kerf::constraints
