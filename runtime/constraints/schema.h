// A JSON Schema, reduced to the shapes of the values that a model may write for it.
#pragma once

#include <cmath>
#include <deque>
#include <memory>

#include "base/error.h"
#include "base/json.h"
#include "runtime/constraints/pattern.h"

namespace kerf::constraints {

struct SchemaNode;

struct LiteralShape {
    Json::Array values;
};

struct NumberShape {
    // Both count. Every 64-bit integer is exact in this type.
    long double low = -INFINITY, high = INFINITY;

    // Unless `step` is 0, the number is a multiple of step / 10^decimals. An integer has a step of 1.
    int64_t step = 0;
    int decimals = 0;

    bool is_bounded() const { return std::isfinite(low) || std::isfinite(high); }
};

struct StringShape {
    Count length;
    std::optional<Pattern> pattern;  // which then has the lengths in it

    bool is_free() const { return !pattern && length.contains({}); }
};

struct ArrayShape {
    std::vector<SchemaNode*> prefix;
    SchemaNode* rest = nullptr;  // null if no item may follow the prefix
    Count items;
};

struct ObjectShape {
    struct Property {
        std::string key;
        SchemaNode* value;
        bool required;
    };
    std::vector<Property> properties;
    SchemaNode* other_values = nullptr;  // null if there are to be no other members
    SchemaNode* other_keys = nullptr;    // null for any
    std::vector<std::string> forbidden_keys;
    Count members;
};

using Shape = std::variant<LiteralShape, NumberShape, StringShape, ArrayShape, ObjectShape>;

// A value of any of these shapes. References, allOf, anyOf and oneOf have been resolved, so nodes may form cycles.
struct SchemaNode {
    std::string place;  // as a JSON pointer: "#/properties/name"
    std::vector<const Shape*> shapes;
};

// Every value that its nodes describe is valid, but not the reverse: an object with `properties` gets no other members
// unless the schema asks for them. Each node that the root leads to has a value of finite size.
class Schema {
public:
    enum class Use : uint8_t {
        answer,
        arguments,  // of a tool: an object, which is empty if the schema declares nothing
    };

    // `name` stands for the schema in errors, which also name the place in it. Throws Status::invalid_argument if it is
    // malformed or no value fits it, and Status::unsupported for what a grammar cannot hold a model to.
    Schema(const Json& document, std::string name, Use use = Use::answer);
    Schema(const Schema&) = delete;
    Schema& operator=(const Schema&) = delete;

    const std::string& name() const { return name_; }
    const SchemaNode& root() const { return nodes_.front(); }

    [[noreturn]] void refuse(Status status, std::string_view place, std::string_view problem) const {
        throw Error(status, "{}: {} {}", name_, place, problem);
    }

private:
    friend class SchemaReader;

    std::string name_;
    std::deque<SchemaNode> nodes_;
    std::deque<Shape> shapes_;
};

}  // namespace kerf::constraints
