// Python's values, as far as templates can tell them apart.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.h"
#include "runtime/jinja/budget.h"

namespace kerf {
class Json;
}

namespace kerf::jinja {

struct Arguments;
class Object;

// Where Python would raise an exception.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
    throw Error(Status::invalid_argument, format, args...);
}

// Where Python would go on, but this subset does not.
[[noreturn]] void refuse(std::string_view what);

// Copies share their content, which never changes.
class Value {
public:
    // The order matters: the numbers are adjacent, and so are the kinds that hold items.
    enum class Kind : uint8_t {
        undefined,
        none,
        boolean,
        integer,
        real,
        string,
        list,
        tuple,
        range,
        view,      // a dict's keys, values or items
        iterator,  // the result of a filter such as `map`: always true, without a length, and used up by reading it
        dict,
        function,
        object,
    };
    using Items = std::vector<Value>;
    using Members = std::vector<std::pair<Value, Value>>;
    using Function = std::function<Value(const Arguments&)>;

    Value() = default;
    Value(std::nullptr_t) : kind_(Kind::none) {}
    Value(bool value) : kind_(Kind::boolean), integer_(value) {}
    template <class T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int> = 0>
    Value(T value) : kind_(Kind::integer), integer_(static_cast<int64_t>(value)) {}
    Value(double value) : kind_(Kind::real), real_(value) {}
    Value(std::string value);
    Value(std::string_view value) : Value(std::string(value)) {}
    Value(const char* value) : Value(std::string(value)) {}

    // `reason` is the message for when the value is used as more than an empty one.
    static Value undefined(std::string reason);
    static Value sequence(Kind kind, Items items);
    static Value list(Items items) { return sequence(Kind::list, std::move(items)); }
    static Value tuple(Items items) { return sequence(Kind::tuple, std::move(items)); }
    static Value dict(const Members& members);  // of equal keys, the first gives the place and the last the value
    static Value function(Function body, const Value& captured = nullptr);
    static Value object(const std::shared_ptr<Object>& object);  // not owned, so that values can form no cycle
    static Value from_json(const Json& json);

    Kind kind() const { return kind_; }
    bool is(Kind kind) const { return kind_ == kind; }
    bool is_defined() const { return !is(Kind::undefined); }
    bool is_none() const { return is(Kind::none); }
    bool is_string() const { return is(Kind::string); }
    bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
    bool is_number() const { return is_whole() || is(Kind::real); }
    bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::iterator; }
    const char* type_name() const;
    bool truthy() const;

    // Each fails if the value is of another kind. Reading a string counts as scanning it.
    int64_t integer() const;
    double real() const;
    const std::string& string() const;
    const Items& items() const;
    const Members& members() const;
    std::shared_ptr<Object> object() const;
    Value call(const Arguments& arguments) const;

    // A dict's value for `key`, or null.
    const Value* find(const Value& key) const;

    // What a `for` loop would go through, as a value that has items. An iterator gives up at most `most` of them.
    Value iterate(size_t most = SIZE_MAX) const;

    // A string that has been through `safe` or `escape`. Adding a plain string to it escapes that string.
    bool is_markup() const { return is_string() && integer_ != 0; }
    Value as_markup() const;

    // Fails with the reason if this is undefined.
    void require_defined() const;

private:
    struct Content;
    template <class T>
    struct Holder;
    struct Sequence;
    struct Dict;

    template <class T>
    static Value make(Kind kind, T content, size_t bytes, int inner_depth);
    template <class T>
    const T& content(bool matches, const char* expected) const;
    [[noreturn]] void mismatch(const char* expected) const;
    int depth() const;

    Kind kind_ = Kind::undefined;
    union {
        int64_t integer_ = 0;
        double real_;
    };
    std::shared_ptr<const Content> content_;
};

// Python's ==.
bool operator==(const Value& left, const Value& right);

// Something with changing attributes: a namespace, or a loop.
class Object : public std::enable_shared_from_this<Object> {
public:
    virtual ~Object() = default;

    // Empty if there is none of that name.
    virtual std::optional<Value> attribute(const std::string& name) = 0;
};

struct Parameter {
    std::string_view name;
    std::optional<Value> fallback;  // empty if the argument is required
};

struct Arguments {
    Value::Items positional;
    Value::Members named;

    // One value for each parameter, by Python's rules.
    template <size_t N>
    std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
        std::array<Value, N> values;
        bind_into(parameters, N, values.data());
        return values;
    }
    void expect_none() const { bind_into(nullptr, 0, nullptr); }

    // Empty for each of `names` that has no argument.
    std::vector<std::optional<Value>> match(const std::vector<std::string_view>& names) const;

private:
    void bind_into(const Parameter* parameters, size_t count, Value* values) const;
};

// Text that is metered while it grows.
class TextBuilder {
public:
    TextBuilder& operator<<(std::string_view part);
    void repeat(std::string_view part, int64_t times);

    std::string take() { return std::move(text_); }

private:
    std::string text_;
    Budget::Charge charge_;
};

// A list that is metered while it grows.
class ListBuilder {
public:
    void add(Value item);

    Value take(Value::Kind kind = Value::Kind::list) { return Value::sequence(kind, std::move(items_)); }

private:
    Value::Items items_;
    Budget::Charge charge_;
};

}  // namespace kerf::jinja
