// JSON documents: configs, headers, requests. Objects keep their keys in order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace kerf {

class Json {
public:
    using Array = std::vector<Json>;
    using Object = std::vector<std::pair<std::string, Json>>;

    static constexpr int kMaxDepth = 128;
    static constexpr size_t kMaxValues = 8'000'000;  // keys among them; each takes 40 bytes, however short its text

    Json() = default;
    Json(std::nullptr_t) {}
    Json(bool value) : value_(value) {}
    template <class T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int> = 0>
    Json(T value) : value_(static_cast<int64_t>(value)) {}
    Json(double value) : value_(value) {}
    Json(const char* value) : value_(std::string(value)) {}
    Json(std::string value) : value_(std::move(value)) {}
    Json(Array value) : value_(std::move(value)) {}
    Json(Object value) : value_(std::move(value)) {}

    Json(const Json& other);
    Json(Json&&) = default;
    Json& operator=(const Json&) = default;
    Json& operator=(Json&&) = default;
    ~Json() = default;

    // `source` names the document in errors (Status::bad_file). NaN and Infinity are read, as Python writes them.
    static Json parse(std::string_view document, std::string_view source);

    // On one line without spaces, or indented.
    std::string dump(int indent = 0) const;

    bool is_null() const { return value_.index() == 0; }
    bool is_bool() const { return std::holds_alternative<bool>(value_); }
    bool is_integer() const { return std::holds_alternative<int64_t>(value_); }
    bool is_number() const { return is_integer() || std::holds_alternative<double>(value_); }
    bool is_string() const { return std::holds_alternative<std::string>(value_); }
    bool is_array() const { return std::holds_alternative<Array>(value_); }
    bool is_object() const { return std::holds_alternative<Object>(value_); }

    // Each throws Status::bad_file if the value is of another kind: "`what` must be a string, but is 3".
    bool boolean(std::string_view what) const;
    int64_t integer(std::string_view what) const;
    double number(std::string_view what) const;
    const std::string& string(std::string_view what) const;
    const Array& array(std::string_view what) const;
    const Object& object(std::string_view what) const;

    // The last member of that name, by linear search. Null if there is none or this is no object, so lookups chain.
    const Json& operator[](std::string_view key) const;

    // Adds or replaces a member. Null becomes an object first.
    void set(std::string_view key, Json value);

    bool operator==(const Json& other) const;

private:
    template <class T>
    const T& as(std::string_view what, const char* kind) const;

    std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

}  // namespace kerf
