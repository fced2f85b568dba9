// Jinja's filters on lists, dicts and whatever else can be iterated.
#include <algorithm>
#include <charconv>

#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printing.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

using Kind = Value::Kind;

Value::Items items_of(const Value& subject) {
    const Value elements = subject.iterate();
    Budget::spend(elements.items().size());
    return elements.items();
}

// Follows a path such as "function.name" or "calls.0". None leads to the item itself.
Value follow(Value item, const Value& path, const Value& fallback = nullptr) {
    if (path.is_none()) return item;
    if (!path.is_string()) return get_item(item, path);
    const Value parts = find_string_method("split")(path, {{"."}});
    for (const Value& part : parts.items()) {
        const std::string& name = part.string();
        uint32_t index = 0;
        const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
        item = get_item(item, error == std::errc() && end == name.data() + name.size() ? Value(index) : part);
        if (!item.is_defined() && !fallback.is_none()) item = fallback;
    }
    return item;
}

// Each item after the key by which it is compared.
Value::Members keyed(const Value& subject, const Value& path, const Value& case_sensitive) {
    Value::Members pairs;
    for (const Value& item : items_of(subject)) {
        const Value key = follow(item, path);
        pairs.emplace_back(key.is_string() && !case_sensitive.truthy() ? Value(to_lower(key.string())) : key, item);
    }
    return pairs;
}

Value sorted(Value::Members pairs, bool descending) {
    std::ranges::stable_sort(pairs, [&](const auto& a, const auto& b) {
        return descending ? less(b.first, a.first) : less(a.first, b.first);
    });
    ListBuilder items;
    for (auto& pair : pairs) items.add(std::move(pair.second));
    return items.take();
}

Value sort(const Value& subject, const Arguments& arguments) {
    const auto [descending, case_sensitive, path] =
        arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
    if (path.is_string() && contains(path, ",")) refuse("sorting by several attributes");
    Value::Members pairs = keyed(subject, path, case_sensitive);
    // Jinja compares keys inside lists, so equal keys need have no order: all may be None.
    for (auto& pair : pairs) pair.first = Value::list({pair.first});
    return sorted(std::move(pairs), descending.truthy());
}

Value dictsort(const Value& subject, const Arguments& arguments) {
    const auto [case_sensitive, by, descending] =
        arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
    if (by != "key" && by != "value") fail("dictsort sorts by 'key' or by 'value'");
    return sorted(keyed(Value::list(member_pairs(subject)), by == "key" ? 0 : 1, case_sensitive), descending.truthy());
}

Value::Members bind_keyed(const Value& subject, const Arguments& arguments) {
    const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
    return keyed(subject, path, case_sensitive);
}

Value unique(const Value& subject, const Arguments& arguments) {
    const Value::Members pairs = bind_keyed(subject, arguments);
    // A dict keeps the last value of each key.
    const Value firsts = Value::dict({pairs.rbegin(), pairs.rend()}), keys = Value::dict(pairs);
    ListBuilder items;
    for (const auto& member : keys.members()) {
        const Value* first = firsts.find(member.first);
        items.add(first ? *first : member.second);  // NaN is never found
    }
    return items.take(Kind::iterator);
}

Value no_item() { return Value::undefined("the sequence is empty"); }

template <bool greatest>
Value extreme(const Value& subject, const Arguments& arguments) {
    const Value::Members pairs = bind_keyed(subject, arguments);
    const auto best = std::ranges::min_element(
        pairs, [](const auto& a, const auto& b) { return greatest ? less(b.first, a.first) : less(a.first, b.first); });
    return pairs.empty() ? no_item() : best->second;
}

Value first(const Value& subject) {
    const Value elements = subject.iterate(1);
    return elements.truthy() ? elements.items().front() : no_item();
}

Value last(const Value& subject) {
    if (subject.is(Kind::iterator)) fail("a generator has no last item; pass it through 'list' first");
    const Value elements = subject.iterate();
    return elements.truthy() ? elements.items().back() : no_item();
}

Value list(const Value& subject) { return Value::list(items_of(subject)); }

Value reverse(const Value& subject) {
    if (subject.is_string()) return slice(subject, nullptr, nullptr, -1);
    Value::Items items = items_of(subject);
    std::ranges::reverse(items);
    return Value::sequence(subject.is(Kind::iterator) ? Kind::list : Kind::iterator, std::move(items));
}

Value pairs(const Value& subject) {
    return Value::sequence(Kind::iterator, subject.is_defined() ? member_pairs(subject) : Value::Items());
}

Value join_items(const Value& subject, const Arguments& arguments) {
    const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", nullptr}});
    const std::string between = str(separator);
    const Value::Items items = items_of(subject);
    TextBuilder out;
    for (const Value& item : items) out << (&item == items.data() ? "" : between) << str(follow(item, path));
    return out.take();
}

Value sum(const Value& subject, const Arguments& arguments) {
    auto [path, total] = arguments.bind({{"attribute", nullptr}, {"start", 0}});
    for (const Value& item : items_of(subject)) total = add(total, follow(item, path));
    return total;
}

Arguments after(const Arguments& arguments, size_t count) {
    return {{arguments.positional.begin() + static_cast<ptrdiff_t>(count), arguments.positional.end()},
            arguments.named};
}

// `map`, `select` and their kin take any false value, None too, as empty.
Value::Items items_if_true(const Value& subject) { return subject.truthy() ? items_of(subject) : Value::Items(); }

Value map(const Value& subject, const Arguments& arguments) {
    ListBuilder results;
    if (arguments.positional.empty()) {
        const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", nullptr}});
        for (const Value& item : items_if_true(subject)) results.add(follow(item, path, fallback));
    } else {
        const Builtin filter = require_filter(arguments.positional[0].string());
        if (filter == map && arguments.positional.size() > kMaxNesting) refuse("so many maps within each other");
        const Arguments rest = after(arguments, 1);
        for (const Value& item : items_if_true(subject)) results.add(filter(item, rest));
    }
    return results.take(Kind::iterator);
}

template <bool wanted, bool by_attribute>
Value select(const Value& subject, const Arguments& arguments) {
    const Value::Items& given = arguments.positional;
    if (by_attribute && given.empty()) fail("the attribute's name is missing");
    const size_t test_place = by_attribute ? 1 : 0;
    const Builtin test = given.size() > test_place ? require_test(given[test_place].string()) : nullptr;
    const Arguments rest = test ? after(arguments, test_place + 1) : Arguments();
    ListBuilder kept;
    for (const Value& item : items_if_true(subject)) {
        const Value tested = by_attribute ? follow(item, given[0]) : item;
        if ((test ? test(tested, rest) : tested).truthy() == wanted) kept.add(item);
    }
    return kept.take(Kind::iterator);
}

constexpr NamedBuiltin kFilters[] = {
    {"dictsort", dictsort},
    {"first", without_arguments<first>},
    {"items", without_arguments<pairs>},
    {"join", join_items},
    {"last", without_arguments<last>},
    {"list", without_arguments<list>},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", without_arguments<reverse>},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_named(kFilters, name); }

}  // namespace kerf::jinja
