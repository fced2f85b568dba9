// The two things in a template that change: namespaces, and the `loop` variable.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

class Namespace : public Object {
public:
    // From a dict.
    explicit Namespace(const Value& attributes);

    std::optional<Value> attribute(const std::string& name) override;
    void set(const std::string& name, Value value);

private:
    std::unordered_map<std::string, Value> attributes_;
    Budget::Charge charge_;
};

class Loop : public Object {
public:
    // As in Jinja, `accepts` is asked about an item no sooner than needed, so it sees what earlier rounds have done.
    Loop(const Value& subject, std::function<bool(const Value&)> accepts)
        : candidates_(subject.iterate()), accepts_(std::move(accepts)) {}

    // Begins the next round and gives its item, or nothing at the end.
    std::optional<Value> next();

    std::optional<Value> attribute(const std::string& name) override;

private:
    // Whether there are at least `count` items.
    bool has(size_t count);
    const Value& item(size_t round) const { return candidates_.items()[accepted_[round - 1]]; }
    size_t length();

    Value candidates_;
    std::function<bool(const Value&)> accepts_;
    std::vector<size_t> accepted_;  // places among the candidates
    size_t examined_ = 0;
    size_t round_ = 0;  // from 1
    Value last_compared_;
    Budget::Charge charge_;
};

}  // namespace kerf::jinja
