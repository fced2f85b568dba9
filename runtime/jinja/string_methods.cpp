// The methods of Python's str.
#include <algorithm>
#include <unordered_set>

#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printing.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

enum class From : uint8_t { start, end, both };

std::string reversed(std::string_view bytes) { return {bytes.rbegin(), bytes.rend()}; }

template <From from>
Value strip(const Value& subject, const Arguments& arguments) {
    const Value characters = arguments.bind({{"chars", nullptr}})[0];
    std::unordered_set<std::string_view> set;
    if (!characters.is_none())
        for (std::string_view rest = characters.string(); !rest.empty();) set.insert(take_character(rest));
    const auto goes = [&](std::string_view character) {
        return characters.is_none() ? is_space(code_point(character)) : set.contains(character);
    };
    std::string_view rest = subject.string();
    while (from != From::end && goes(peek_character(rest))) take_character(rest);
    while (from != From::start && goes(peek_last_character(rest))) rest.remove_suffix(peek_last_character(rest).size());
    return rest;
}

// A negative `splits` is no limit.
template <From from>
Value split_at_spaces(std::string_view rest, int64_t splits) {
    const auto trim_near = from == From::start ? trim_start : trim_end;
    const auto nearest = from == From::start ? peek_character : peek_last_character;
    ListBuilder words;
    for (; !(rest = trim_near(rest)).empty(); --splits) {
        const std::string_view before = rest;
        while (!rest.empty() && (splits == 0 || !is_space(code_point(nearest(rest)))))
            rest = rest.substr(from == From::start ? nearest(rest).size() : 0, rest.size() - nearest(rest).size());
        words.add(before.substr(from == From::start ? 0 : rest.size(), before.size() - rest.size()));
    }
    return words.take();
}

// From the end, it searches the reversed bytes, which keeps the search linear.
template <From from>
Value split_at(std::string string, std::string separator, int64_t splits) {
    if (separator.empty()) fail("the separator is empty");
    const auto oriented = [](std::string_view part) { return from == From::end ? reversed(part) : std::string(part); };
    ListBuilder parts;
    if (find_text(string, separator) == npos) {  // as in most messages, which then need no reversing
        parts.add(std::move(string));
        return parts.take();
    }
    string = oriented(string);
    separator = oriented(separator);
    std::string_view rest = string;
    for (size_t found = 0; splits != 0 && (found = find_text(rest, separator)) != npos; --splits) {
        parts.add(oriented(rest.substr(0, found)));
        rest.remove_prefix(found + separator.size());
    }
    parts.add(oriented(rest));
    return parts.take();
}

template <From from>
Value split(const Value& subject, const Arguments& arguments) {
    const auto [separator, most] = arguments.bind({{"sep", nullptr}, {"maxsplit", -1}});
    const int64_t splits = std::max<int64_t>(most.integer(), -1);
    const Value parts = separator.is_none() ? split_at_spaces<from>(subject.string(), splits)
                                            : split_at<from>(subject.string(), separator.string(), splits);
    return from == From::start ? parts : slice(parts, nullptr, nullptr, -1);
}

template <From from>
Value partition(const Value& subject, const Arguments& arguments) {
    const Value separator = arguments.bind({{"sep"}})[0];
    Value::Items parts = split_at<from>(subject.string(), separator.string(), 1).items();
    parts = parts.size() == 2 ? Value::Items{parts[0], separator, parts[1]} : Value::Items{subject, "", ""};
    if (from == From::end) std::swap(parts[0], parts[2]);
    return Value::tuple(std::move(parts));
}

Value split_lines(const Value& subject, const Arguments& arguments) {
    const bool keep_ends = arguments.bind({{"keepends", false}})[0].truthy();
    ListBuilder lines;
    for (std::string_view rest = subject.string(); !rest.empty();) {
        const char* start = rest.data();
        while (!rest.empty() && !is_line_break(code_point(peek_character(rest)))) take_character(rest);
        const char* end = rest.data();
        if (take_character(rest) == "\r" && rest.starts_with('\n')) rest.remove_prefix(1);
        lines.add(std::string_view(start, keep_ends ? rest.data() : end));
    }
    return lines.take();
}

Value replace(const Value& subject, const Arguments& arguments) {
    const auto [old_value, new_value, most] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
    const std::string_view needle = old_value.string(), replacement = new_value.string();
    std::string_view rest = subject.string();
    TextBuilder out;
    for (int64_t left = std::max<int64_t>(most.integer(), -1); left != 0; --left) {
        const size_t found = find_text(rest, needle);
        if (found == npos) break;
        out << rest.substr(0, found) << replacement;
        rest.remove_prefix(found + needle.size());
        if (rest.empty() && needle.empty()) break;
        if (needle.empty()) out << take_character(rest);
    }
    return (out << rest).take();
}

// What methods that take (needle, start, end) search, and how many characters lie before it.
struct Search {
    Value needle, part;
    size_t skipped;
};

Search bind_search(const Value& subject, const Arguments& arguments) {
    const auto [needle, start, end] = arguments.bind({{"sub"}, {"start", nullptr}, {"end", nullptr}});
    if (start.is_none() && end.is_none()) return {needle, subject, 0};
    return {needle, slice(subject, start, end, 1), start.is_none() ? 0 : length(slice(subject, 0, start, 1))};
}

template <From from>
Value has_affix(const Value& subject, const Arguments& arguments) {
    const Search search = bind_search(subject, arguments);
    const std::string_view string = search.part.string();
    const auto matches = [&](const Value& affix) {
        return from == From::start ? string.starts_with(affix.string()) : string.ends_with(affix.string());
    };
    return search.needle.is(Value::Kind::tuple) ? std::ranges::any_of(search.needle.items(), matches)
                                                : matches(search.needle);
}

template <From from>
Value remove_affix(const Value& subject, const Arguments& arguments) {
    const Value affix = arguments.bind({{"affix"}})[0];
    if (!has_affix<from>(subject, arguments).truthy()) return subject;
    const size_t size = affix.string().size();
    return subject.string().substr(from == From::start ? size : 0, subject.string().size() - size);
}

template <From from, bool required>
Value find(const Value& subject, const Arguments& arguments) {
    const Search search = bind_search(subject, arguments);
    const std::string_view string = search.part.string(), needle = search.needle.string();
    const size_t found =
        from == From::start ? find_text(string, needle) : find_text(reversed(string), reversed(needle));
    if (found == npos && required) fail("the substring is not found");
    if (found == npos) return -1;
    const size_t offset = from == From::start ? found : string.size() - needle.size() - found;
    return search.skipped + count_characters(string.substr(0, offset));
}

Value count(const Value& subject, const Arguments& arguments) {
    const Search search = bind_search(subject, arguments);
    if (search.needle.string().empty()) return length(search.part) + 1;
    return split_at<From::start>(search.part.string(), search.needle.string(), -1).items().size() - 1;
}

Value join_with(const Value& separator, const Arguments& arguments) {
    const Value parts = arguments.bind({{"iterable"}})[0].iterate();
    TextBuilder out;
    for (const Value& part : parts.items())
        out << (&part == parts.items().data() ? "" : separator.string()) << part.string();
    return out.take();
}

template <From from>
Value justify(const Value& subject, const Arguments& arguments) {
    const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
    if (length(fill) != 1) fail("the fill must be one character");
    const int64_t padding = std::max<int64_t>(width.integer(), 0) - static_cast<int64_t>(length(subject));
    // Python centres with the odd space first if the width is odd.
    const int64_t before = from == From::start ? 0
                           : from == From::end ? padding
                                               : padding / 2 + (padding > 0 ? padding & width.integer() & 1 : 0);
    TextBuilder out;
    out.repeat(fill.string(), before);
    (out << subject.string()).repeat(fill.string(), padding - before);
    return out.take();
}

bool is_cased(int32_t code) { return is_upper(code) || is_lower(code); }
bool is_letter_or_digit(int32_t code) { return is_letter(code) || is_digit(code); }

Value title(const Value& subject) {
    TextBuilder out;
    for (std::string_view rest = subject.string(); !rest.empty();) {
        const char* start = rest.data();
        while (is_cased(code_point(take_character(rest)))) {
        }
        out << capitalize({start, rest.data()});
    }
    return out.take();
}

template <std::string (*change)(std::string_view)>
Value change_case(const Value& subject) {
    return change(subject.string());
}

bool any_character(int32_t) { return true; }

// Whether some characters are `relevant`, and all of those are `wanted`.
template <bool (*wanted)(int32_t), bool (*relevant)(int32_t) = any_character>
Value consists_of(const Value& subject) {
    bool any = false;
    for (std::string_view rest = subject.string(); !rest.empty();) {
        const int32_t code = code_point(take_character(rest));
        if (relevant(code) && !wanted(code)) return false;
        any = any || relevant(code);
    }
    return any;
}

Value format(const Value& subject, const Arguments& arguments) {
    return format_with_braces(subject.string(), arguments);
}

constexpr NamedBuiltin kMethods[] = {
    {"capitalize", without_arguments<change_case<capitalize>>},
    {"center", justify<From::both>},
    {"count", count},
    {"endswith", has_affix<From::end>},
    {"find", find<From::start, false>},
    {"format", format},
    {"index", find<From::start, true>},
    {"isalnum", without_arguments<consists_of<is_letter_or_digit>>},
    {"isalpha", without_arguments<consists_of<is_letter>>},
    {"isdigit", without_arguments<consists_of<is_digit>>},
    {"islower", without_arguments<consists_of<is_lower, is_cased>>},
    {"isspace", without_arguments<consists_of<is_space>>},
    {"isupper", without_arguments<consists_of<is_upper, is_cased>>},
    {"join", join_with},
    {"ljust", justify<From::start>},
    {"lower", without_arguments<change_case<to_lower>>},
    {"lstrip", strip<From::start>},
    {"partition", partition<From::start>},
    {"removeprefix", remove_affix<From::start>},
    {"removesuffix", remove_affix<From::end>},
    {"replace", replace},
    {"rfind", find<From::end, false>},
    {"rindex", find<From::end, true>},
    {"rjust", justify<From::end>},
    {"rpartition", partition<From::end>},
    {"rsplit", split<From::end>},
    {"rstrip", strip<From::end>},
    {"split", split<From::start>},
    {"splitlines", split_lines},
    {"startswith", has_affix<From::start>},
    {"strip", strip<From::both>},
    {"title", without_arguments<title>},
    {"upper", without_arguments<change_case<to_upper>>},
};

}  // namespace

Builtin find_string_method(std::string_view name) { return find_named(kMethods, name); }

}  // namespace kerf::jinja
