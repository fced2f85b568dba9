#include "runtime/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/jinja/operators.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

using Kind = Value::Kind;

// fmt, like Python, writes the shortest digits that read back, and takes an exponent below 1e-4 and from 1e16.
std::string real_text(double value) {
    if (std::isnan(value)) return "nan";
    const std::string digits = text("{}", value);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

// `escape_for` gives a character's escape, or nothing to keep it.
template <class Escape>
void write_quoted(TextBuilder& out, std::string_view string, std::string_view quote, const Escape& escape_for) {
    out << quote;
    const char* kept = string.data();
    while (!string.empty()) {
        const std::string_view character = take_character(string);
        const int32_t code = code_point(character);
        const std::string escaped = code < 0                           ? ""
                                    : code == '\\' || code == quote[0] ? "\\" + std::string(character)
                                    : code == '\n'                     ? "\\n"
                                    : code == '\r'                     ? "\\r"
                                    : code == '\t'                     ? "\\t"
                                                                       : escape_for(code);
        if (escaped.empty()) continue;
        out << std::string_view(kept, character.data()) << escaped;
        kept = string.data();
    }
    out << std::string_view(kept, string.data()) << quote;
}

void write_string_repr(TextBuilder& out, std::string_view string) {
    const bool double_quotes = string.find('\'') != string.npos && string.find('"') == string.npos;
    write_quoted(out, string, double_quotes ? "\"" : "'", [](int32_t code) -> std::string {
        if (is_printable(code)) return "";
        return code < 0x100     ? text("\\x{:02x}", code)
               : code < 0x10000 ? text("\\u{:04x}", code)
                                : text("\\U{:08x}", code);
    });
}

void write_repr(TextBuilder& out, const Value& value) {
    std::string_view separator;
    if (value.is_string()) {
        write_string_repr(out, value.string());
    } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
        out << (value.is(Kind::list) ? "[" : "(");
        for (const Value& item : value.items()) write_repr(out << std::exchange(separator, ", "), item);
        out << (value.is(Kind::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
    } else if (value.is(Kind::dict)) {
        out << "{";
        for (const auto& [key, member] : value.members()) {
            write_repr(out << std::exchange(separator, ", "), key);
            write_repr(out << ": ", member);
        }
        out << "}";
    } else {
        out << (value.is_defined() ? str(value) : "Undefined");
    }
}

std::string json_scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is(Kind::boolean)) return value.truthy() ? "true" : "false";
    value.require_defined();
    if (!value.is_number()) fail("a {} cannot be written as JSON", value.type_name());
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
    return str(value);
}

class JsonWriter {
public:
    explicit JsonWriter(const JsonStyle& style) : style_(style) {}

    void write(const Value& value) {
        if (value.is_string()) {
            write_string(value.string());
        } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
            write_all(value.items(), "[", "]", [&](const Value& item) { write(item); });
        } else if (value.is(Kind::dict)) {
            Value::Members members = value.members();
            if (style_.sort_keys) std::ranges::stable_sort(members, less, &Value::Members::value_type::first);
            write_all(members, "{", "}", [&](const auto& member) {
                write_string(member.first.is_string() ? member.first.string() : json_scalar(member.first));
                out_ << style_.key_separator;
                write(member.second);
            });
        } else {
            out_ << json_scalar(value);
        }
    }

    std::string take() { return out_.take(); }

private:
    void write_string(std::string_view string) {
        write_quoted(out_, string, "\"", [&](int32_t code) -> std::string {
            if (code == '\b') return "\\b";
            if (code == '\f') return "\\f";
            if (code >= ' ' && (code < 0x7f || !style_.ensure_ascii)) return "";
            if (code < 0x10000) return text("\\u{:04x}", code);
            return text("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
        });
    }

    template <class Items, class WriteItem>
    void write_all(const Items& items, const char* open, const char* close, const WriteItem& write_item) {
        out_ << open;
        ++level_;
        for (const auto& item : items) {
            if (&item != items.data()) out_ << style_.item_separator;
            new_line();
            write_item(item);
        }
        --level_;
        if (!items.empty()) new_line();
        out_ << close;
    }

    void new_line() {
        if (style_.indent) (out_ << "\n").repeat(*style_.indent, level_);
    }

    const JsonStyle& style_;
    TextBuilder out_;
    int level_ = 0;
};

// Removes the digits at the start of `rest` and returns their value, or -1 if there are none.
int take_number(std::string_view& rest) {
    uint16_t number = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
    if (error != std::errc()) return -1;
    rest.remove_prefix(end - rest.data());
    return number;
}

// Writes one conversion such as "s", "03d" or ".2f", and removes it from `rest`.
void write_conversion(TextBuilder& out, std::string_view& rest, const Value& value) {
    const std::string_view whole = rest;
    const bool zeros = rest.starts_with('0');
    const int width = take_number(rest);
    const int precision = rest.starts_with('.') ? (rest.remove_prefix(1), take_number(rest)) : -1;
    const std::string_view letter = take_character(rest);
    std::string field;
    if (letter == "f") {
        field = text("{:.{}f}", value.real(), precision < 0 ? 6 : precision);
    } else if (precision < 0 && (letter == "d" || letter == "i")) {
        field = str(truncate(value));
    } else if (precision < 0 && !zeros && (letter == "s" || letter == "r")) {
        field = letter == "s" ? str(value) : repr(value);
    } else {
        refuse(text("the format '%{}'", whole.substr(0, whole.size() - rest.size())));
    }
    const size_t sign = zeros && field.starts_with('-') ? 1 : 0;
    (out << field.substr(0, sign)).repeat(zeros ? "0" : " ", width - static_cast<int64_t>(count_characters(field)));
    out << field.substr(sign);
}

}  // namespace

std::string str(const Value& value) {
    switch (value.kind()) {
        case Kind::undefined: return "";
        case Kind::none: return "None";
        case Kind::boolean: return value.truthy() ? "True" : "False";
        case Kind::integer: return std::to_string(value.integer());
        case Kind::real: return real_text(value.real());
        case Kind::string: return value.string();
        case Kind::list:
        case Kind::tuple:
        case Kind::dict: return repr(value);
        default: refuse(text("printing a value of the type '{}'", value.type_name()));
    }
}

std::string repr(const Value& value) {
    TextBuilder out;
    write_repr(out, value);
    return out.take();
}

std::string to_json(const Value& value, const JsonStyle& style) {
    JsonWriter writer(style);
    writer.write(value);
    return writer.take();
}

Value escape(const Value& value) {
    if (value.is_markup()) return value;
    TextBuilder out;
    for (const char& c : str(value)) {
        switch (c) {
            case '&': out << "&amp;"; break;
            case '<': out << "&lt;"; break;
            case '>': out << "&gt;"; break;
            case '"': out << "&#34;"; break;
            case '\'': out << "&#39;"; break;
            default: out << std::string_view(&c, 1);
        }
    }
    return Value(out.take()).as_markup();
}

std::string format_with_percent(std::string_view pattern, const Value& values) {
    const Value::Items items = values.is(Kind::tuple) ? values.items() : Value::Items{values};
    TextBuilder out;
    size_t used = 0;
    for (size_t percent = 0; (percent = pattern.find('%')) != pattern.npos;) {
        out << pattern.substr(0, percent);
        pattern.remove_prefix(percent + 1);
        if (pattern.starts_with('%')) {
            out << take_character(pattern);
        } else {
            if (used == items.size()) fail("too few values for the format string");
            write_conversion(out, pattern, items[used++]);
        }
    }
    if (used < items.size()) fail("too many values for the format string");
    return (out << pattern).take();
}

std::string format_with_braces(std::string_view pattern, const Arguments& arguments) {
    const Value named = Value::dict(arguments.named);
    TextBuilder out;
    size_t used = 0;
    for (size_t brace = 0; (brace = pattern.find_first_of("{}")) != pattern.npos;) {
        out << pattern.substr(0, brace);
        pattern.remove_prefix(brace);
        if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
            out << pattern.substr(0, 1);
            pattern.remove_prefix(2);
            continue;
        }
        const size_t close = pattern.find('}');
        if (close == 0 || close == pattern.npos) fail("a brace in the format string has no partner");
        const std::string_view field = pattern.substr(1, close - 1);
        if (field.find_first_of(":!.[") != field.npos) refuse(text("the format '{{{}}}'", field));
        std::string_view name = field;
        const size_t place = field.empty() ? used++ : take_number(name);
        const Value* value =
            name.empty() && place < arguments.positional.size() ? &arguments.positional[place] : named.find(field);
        if (!value) fail("the format string's field '{{{}}}' has no value", field);
        out << str(*value);
        pattern.remove_prefix(close + 1);
    }
    return (out << pattern).take();
}

}  // namespace kerf::jinja
