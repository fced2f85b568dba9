// Values as text, the way Python writes them.
#pragma once

#include <optional>
#include <string>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

std::string str(const Value& value);
std::string repr(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
    bool ensure_ascii = false;
    bool sort_keys = false;
    std::optional<std::string> indent;
    std::string item_separator, key_separator;
};
std::string to_json(const Value& value, const JsonStyle& style);

// As markup, with HTML's special characters escaped unless it is markup already.
Value escape(const Value& value);

// pattern % values, and pattern.format(arguments).
std::string format_with_percent(std::string_view pattern, const Value& values);
std::string format_with_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace kerf::jinja
