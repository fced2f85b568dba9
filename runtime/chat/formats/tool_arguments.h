// From what a model wrote for a tool's arguments to JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace kerf {

// Follows JSON text byte by byte, far enough to know its strings and its nesting.
class JsonScanner {
public:
    void pass(char byte);

    bool in_string() const { return in_string_; }
    bool in_brackets() const { return depth_ > 0; }

private:
    size_t depth_ = 0;
    bool in_string_ = false, escaped_ = false;
};

// As it stands between the quotes of a JSON string.
std::string json_escaped(std::string_view raw);

// Nothing unless the text is standard JSON, which has no NaN or Infinity.
std::optional<Json> try_parse(std::string_view document);

// A call's arguments as an object. For any other text it is {"unparsed": TEXT}, so that a conversation can go on after
// a call that broke off.
Json read_arguments(const std::string& written);

// What a tool's schema allows for one parameter. XML calls write every value as bare text, so only this tells the
// string "7" from the number.
class ParameterType {
public:
    ParameterType() = default;

    // An unknown function or parameter may have any type.
    ParameterType(const Json::Array& tools, std::string_view function, std::string_view parameter);

    bool is_declared() const { return declared_; }
    bool is_always_string() const { return allowed_ == kString; }

    // The JSON text of a value. Text that spells no allowed value stays a string.
    std::string to_json(const std::string& written) const;

private:
    enum : unsigned { kString = 1, kNull = 2, kBoolean = 4, kInteger = 8, kFraction = 16, kArray = 32, kObject = 64 };

    static unsigned type_of(const Json& value);
    void add(const Json& schema, const Json& root, int& visits_left);
    void add_property(const Json& schema, std::string_view name, const Json& root, int& visits_left);

    unsigned allowed_ = 0;  // 0 if the schema does not say
    bool declared_ = false;
};

}  // namespace kerf
