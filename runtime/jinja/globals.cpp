#include "runtime/jinja/globals.h"

#include <algorithm>
#include <clocale>

#include "runtime/jinja/objects.h"
#include "runtime/jinja/printing.h"

namespace kerf::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox

Value range(const Arguments& arguments) {
    const auto [first, second, step] = arguments.bind({{"start"}, {"stop", nullptr}, {"step", 1}});
    const int64_t stop = (second.is_none() ? first : second).integer(), stride = step.integer();
    if (stride == 0) fail("a range's step cannot be zero");
    Value::Items numbers;
    for (int64_t i = second.is_none() ? 0 : first.integer(); stride > 0 ? i < stop : i > stop;) {
        if (numbers.size() == kMaxRange) fail("a range may hold at most {} numbers", kMaxRange);
        numbers.emplace_back(i);
        if (__builtin_add_overflow(i, stride, &i)) break;
    }
    return Value::sequence(Value::Kind::range, std::move(numbers));
}

Value dict(const Arguments& arguments) {
    if (arguments.positional.size() > 1) fail("expected at most one argument without a name");
    Value::Members members;
    for (const Value& source : arguments.positional) {
        if (source.is(Value::Kind::dict)) {
            members = source.members();
            continue;
        }
        const Value pairs = source.iterate();
        for (const Value& item : pairs.items()) {
            const Value pair = item.iterate();
            if (pair.items().size() != 2) fail("a dict is made of pairs");
            members.emplace_back(pair.items()[0], pair.items()[1]);
        }
    }
    members.insert(members.end(), arguments.named.begin(), arguments.named.end());
    return Value::dict(members);
}

Value raise_exception(const Arguments& arguments) {
    fail("the template refuses this input: {}", str(arguments.bind({{"message"}})[0]));
}

}  // namespace

Value Globals::find(std::string_view name) {
    if (name == "range") return Value::function(range);
    if (name == "dict") return Value::function(dict);
    if (name == "raise_exception") return Value::function(raise_exception);
    if (name == "namespace") return Value::function([this](const Arguments& given) { return make_namespace(given); });
    if (name == "strftime_now") return Value::function([this](const Arguments& given) { return format_now(given); });
    // Jinja defines these, so they must not pass for undefined.
    constexpr std::string_view others[] = {"caller", "cycler", "joiner", "kwargs", "lipsum", "varargs"};
    if (std::ranges::count(others, name)) refuse(text("'{}'", name));
    return Value::undefined(text("'{}' is undefined", name));
}

Value Globals::make_namespace(const Arguments& arguments) {
    return Value::object(namespaces_.emplace_back(std::make_shared<Namespace>(dict(arguments))));
}

Value Globals::format_now(const Arguments& arguments) {
    const Value format = arguments.bind({{"format"}})[0];
    if (!now_) {
        const std::time_t seconds = std::time(nullptr);
        localtime_r(&seconds, &now_.emplace());
    }
    // Names of days and months are English, whatever locale the host program has chosen.
    static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
    // With a leading space, a size of 0 can only mean that the result is too long.
    std::string result(1024, '\0');
    result.resize(strftime_l(result.data(), result.size(), (" " + format.string()).c_str(), &*now_, c_locale));
    if (result.empty()) refuse("dates longer than 1 KiB");
    return result.substr(1);
}

}  // namespace kerf::jinja
