// The methods of dicts and lists, and how a method is found.
#include <algorithm>

#include "runtime/jinja/builtins.h"

namespace kerf::jinja {
namespace {

using Kind = Value::Kind;

Value dict_items(const Value& dict) { return Value::sequence(Kind::view, member_pairs(dict)); }
Value dict_keys(const Value& dict) { return Value::sequence(Kind::view, dict.iterate().items()); }

Value dict_values(const Value& dict) {
    ListBuilder values;
    for (const auto& member : dict.members()) values.add(member.second);
    return values.take(Kind::view);
}

Value dict_get(const Value& dict, const Arguments& arguments) {
    const auto [key, fallback] = arguments.bind({{"key"}, {"default", nullptr}});
    const Value* found = dict.find(key);
    return found ? *found : fallback;
}

Value list_count(const Value& list, const Arguments& arguments) {
    return std::ranges::count(list.items(), arguments.bind({{"value"}})[0]);
}

Value list_index(const Value& list, const Arguments& arguments) {
    const auto found = std::ranges::find(list.items(), arguments.bind({{"value"}})[0]);
    if (found == list.items().end()) fail("the value is not in the list");
    return found - list.items().begin();
}

Value copy(const Value& subject) { return subject; }

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", without_arguments<copy>},          {"get", dict_get},
    {"items", without_arguments<dict_items>},   {"keys", without_arguments<dict_keys>},
    {"values", without_arguments<dict_values>},
};
constexpr NamedBuiltin kListMethods[] = {
    {"copy", without_arguments<copy>}, {"count", list_count}, {"index", list_index}};

constexpr std::string_view kDictChangers[] = {"clear", "pop", "popitem", "setdefault", "update"};
constexpr std::string_view kListChangers[] = {"append", "clear",  "extend",  "insert",
                                              "pop",    "remove", "reverse", "sort"};

}  // namespace

std::optional<Value> find_method(const Value& subject, std::string_view name) {
    Builtin method = nullptr;
    bool changes = false;
    if (subject.is_string()) {
        method = find_string_method(name);
    } else if (subject.is(Kind::dict)) {
        method = find_named(kDictMethods, name);
        changes = std::ranges::count(kDictChangers, name) > 0;
    } else if (subject.is(Kind::list) || subject.is(Kind::tuple)) {
        method = find_named(kListMethods, name);
        changes = std::ranges::count(kListChangers, name) > 0;
    }
    if (changes) return Value::undefined(text("a template may not change a {} with '{}'", subject.type_name(), name));
    if (!method) return std::nullopt;
    return Value::function([=](const Arguments& arguments) { return method(subject, arguments); }, subject);
}

Value::Items member_pairs(const Value& dict) {
    Value::Items pairs;
    for (const auto& [key, value] : dict.members()) pairs.push_back(Value::tuple({key, value}));
    return pairs;
}

}  // namespace kerf::jinja
