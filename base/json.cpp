#include "base/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json_allocator.h"
#include "base/utf8.h"

namespace kerf {
namespace {

// Receives RapidJSON's events. Finished values wait on a stack, keys among them, until their container ends.
struct Builder : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
    std::vector<Json> stack;
    int depth = 0;
    size_t values = 0;

    bool push(Json value) {
        if (++values > Json::kMaxValues) return false;
        stack.push_back(std::move(value));
        return true;
    }
    bool Null() { return push(nullptr); }
    bool Bool(bool value) { return push(value); }
    bool String(const char* data, rapidjson::SizeType size, bool) { return push(std::string(data, size)); }
    bool RawNumber(const char* data, rapidjson::SizeType size, bool) {
        int64_t whole = 0;
        const auto [end, error] = std::from_chars(data, data + size, whole);
        if (error == std::errc() && end == data + size) return push(whole);
        double real = 0;
        std::from_chars(data, data + size, real);
        return push(real);
    }
    bool StartObject() { return ++depth <= Json::kMaxDepth; }
    bool StartArray() { return ++depth <= Json::kMaxDepth; }
    bool EndArray(rapidjson::SizeType count) {
        Json::Array array(std::make_move_iterator(stack.end() - count), std::make_move_iterator(stack.end()));
        return close(count, std::move(array));
    }
    bool EndObject(rapidjson::SizeType count) {
        Json::Object object;
        object.reserve(count);
        for (size_t i = stack.size() - size_t{2} * count; i < stack.size(); i += 2)
            object.emplace_back(stack[i].string("a key"), std::move(stack[i + 1]));
        return close(size_t{2} * count, std::move(object));
    }
    bool close(size_t used, Json container) {
        stack.resize(stack.size() - used);
        --depth;
        return push(std::move(container));
    }
};

void write_string(std::string& out, const std::string& value) {
    out += '"';
    for (const char c : value) {
        if (c == '"' || c == '\\') {
            out += {'\\', c};
        } else if (c == '\n') {
            out += "\\n";
        } else if (static_cast<unsigned char>(c) < 0x20) {
            out += text("\\u{:04x}", static_cast<int>(c));
        } else {
            out += c;
        }
    }
    out += '"';
}

void write(std::string& out, const Json& value, int indent, int level) {
    const auto new_line = [&](int depth) {
        if (indent) out.append("\n").append(static_cast<size_t>(indent) * depth, ' ');
    };
    const auto write_all = [&](const auto& items, const char* brackets, const auto& write_item) {
        out += brackets[0];
        for (const auto& item : items) {
            if (&item != items.data()) out += ',';
            new_line(level + 1);
            write_item(item);
        }
        if (!items.empty()) new_line(level);
        out += brackets[1];
    };
    if (value.is_array()) {
        write_all(value.array(""), "[]", [&](const Json& item) { write(out, item, indent, level + 1); });
    } else if (value.is_object()) {
        write_all(value.object(""), "{}", [&](const auto& member) {
            write_string(out, member.first);
            out += indent ? ": " : ":";
            write(out, member.second, indent, level + 1);
        });
    } else if (value.is_string()) {
        write_string(out, value.string(""));
    } else if (value.is_integer()) {
        out += std::to_string(value.integer(""));
    } else if (value.is_number() && std::isfinite(value.number(""))) {
        const std::string digits = text("{}", value.number(""));
        out += digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
    } else {
        out += !value.is_bool() ? "null" : value.boolean("") ? "true" : "false";
    }
}

// Why a document was refused at `offset`. RapidJSON calls most slips of a hand-edited one an "invalid value".
const char* syntax_fault(std::string_view document, size_t offset, rapidjson::ParseErrorCode code) {
    using namespace rapidjson;
    const bool is_between_values =
        code == kParseErrorValueInvalid || code == kParseErrorDocumentRootNotSingular ||
        (code >= kParseErrorObjectMissName && code <= kParseErrorArrayMissCommaOrSquareBracket);
    if (!is_between_values) return GetParseError_En(code);
    const std::string_view rest = document.substr(offset);
    if (rest.starts_with("```")) return "Remove the Markdown code fence.";
    if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#')) return "JSON has no comments.";
    if (rest.starts_with('\'') || rest.starts_with("\u201c")) return "Strings need straight double quotes.";
    if ((rest.starts_with('}') || rest.starts_with(']')) && ascii::trim(document.substr(0, offset)).ends_with(','))
        return "No comma may follow the last item.";
    return GetParseError_En(code);
}

}  // namespace

// libstdc++ 12 takes such a variant to be never without a value, and crashes if its own copy constructor throws.
Json::Json(const Json& other)
    : value_(std::visit([](const auto& held) { return decltype(value_)(held); }, other.value_)) {}

Json Json::parse(std::string_view document, std::string_view source) {
    const auto line_at = [&](size_t offset) { return 1 + std::ranges::count(document.substr(0, offset), '\n'); };
    // RapidJSON's own check of the encoding takes longer than all its other work.
    if (const size_t offset = find_invalid_utf8(document); offset != document.npos)
        throw Error(Status::bad_file, "{} is not valid JSON: line {}: It is not UTF-8.", source, line_at(offset));
    constexpr unsigned flags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
    rapidjson::MemoryStream stream(document.data(), document.size());
    Builder builder;
    rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, ThrowingAllocator> reader;
    const rapidjson::ParseResult result = reader.Parse<flags>(stream, builder);
    if (builder.depth > kMaxDepth) throw Error(Status::bad_file, "{} nests deeper than {} levels", source, kMaxDepth);
    if (builder.values > kMaxValues) throw Error(Status::bad_file, "{} has more than {} values", source, kMaxValues);
    if (!result || stream.Tell() != document.size()) {
        throw Error(Status::bad_file, "{} is not valid JSON: line {}: {}", source,
                    line_at(result ? stream.Tell() : result.Offset()),
                    result ? "It holds a zero byte." : syntax_fault(document, result.Offset(), result.Code()));
    }
    return std::move(builder.stack.back());
}

std::string Json::dump(int indent) const {
    std::string out;
    write(out, *this, indent, 0);
    return out;
}

template <class T>
const T& Json::as(std::string_view what, const char* kind) const {
    if (const T* value = std::get_if<T>(&value_)) return *value;
    std::string found = is_null() ? "missing" : is_array() ? "a list" : is_object() ? "an object" : dump();
    if (found.size() > 60) found = "a long string";
    throw Error(Status::bad_file, "{} must be {}, but is {}", what, kind, found);
}

bool Json::boolean(std::string_view what) const { return as<bool>(what, "true or false"); }
int64_t Json::integer(std::string_view what) const {
    // A tool that keeps every number as a float writes 4096.0. From 2^53 up, that may not be the number it was given.
    if (is_number() && !is_integer())
        if (const double real = number(what); real == std::trunc(real) && std::abs(real) < 0x1p53)
            return static_cast<int64_t>(real);
    return as<int64_t>(what, "a whole number");
}
double Json::number(std::string_view what) const {
    return is_integer() ? static_cast<double>(integer(what)) : as<double>(what, "a number");
}
const std::string& Json::string(std::string_view what) const { return as<std::string>(what, "a string"); }
const Json::Array& Json::array(std::string_view what) const { return as<Array>(what, "a list"); }
const Json::Object& Json::object(std::string_view what) const { return as<Object>(what, "an object"); }

const Json& Json::operator[](std::string_view key) const {
    static const Json null;
    if (const Object* members = std::get_if<Object>(&value_))
        for (auto member = members->rbegin(); member != members->rend(); ++member)
            if (member->first == key) return member->second;
    return null;
}

void Json::set(std::string_view key, Json value) {
    if (is_null()) value_ = Object();
    KERF_ASSERT(is_object());
    auto& members = std::get<Object>(value_);
    const auto found = std::find_if(members.rbegin(), members.rend(), [&](const auto& m) { return m.first == key; });
    if (found == members.rend()) {
        members.emplace_back(key, std::move(value));
    } else {
        found->second = std::move(value);
    }
}

bool Json::operator==(const Json& other) const { return value_ == other.value_; }

}  // namespace kerf
