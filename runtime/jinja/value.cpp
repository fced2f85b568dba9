#include "runtime/jinja/value.h"

#include <algorithm>
#include <unordered_map>

#include "base/json.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {

void refuse(std::string_view what) { throw Error(Status::unsupported, "kerf's Jinja does not support {}", what); }

struct Value::Content {
    Budget::Charge charge;
    int depth = 0;
};

template <class T>
struct Value::Holder : Content {
    T held;
};

struct Value::Sequence {
    Items items;
    mutable size_t consumed = 0;  // of an iterator
};

struct Value::Dict {
    Members members;
    std::unordered_map<std::string_view, size_t> by_name;  // the places of the keys that are strings

    // The number of members if the key is absent.
    size_t place(const Value& key) const {
        if (key.is_string()) {
            const auto found = by_name.find(key.string());
            return found == by_name.end() ? members.size() : found->second;
        }
        return std::ranges::find(members, key, &Members::value_type::first) - members.begin();
    }
};

template <class T>
Value Value::make(Kind kind, T content, size_t bytes, int inner_depth) {
    if (inner_depth >= kMaxValueDepth) refuse(text("values nested deeper than {} levels", kMaxValueDepth));
    auto holder = std::make_shared<Holder<T>>();
    holder->charge.add(sizeof(Holder<T>) + bytes);
    holder->depth = inner_depth + 1;
    holder->held = std::move(content);
    Value value;
    value.kind_ = kind;
    value.content_ = std::move(holder);
    return value;
}

template <class T>
const T& Value::content(bool matches, const char* expected) const {
    if (!matches) mismatch(expected);
    return static_cast<const Holder<T>&>(*content_).held;
}

void Value::mismatch(const char* expected) const {
    require_defined();
    fail("expected {}, but got {}", expected, type_name());
}

int Value::depth() const { return content_ ? content_->depth : 0; }

Value::Value(std::string value) {
    const size_t size = value.size();
    Budget::check_text_size(size);
    Budget::spend_on_text(size);
    *this = make(Kind::string, std::move(value), size, 0);
}

Value Value::undefined(std::string reason) {
    const size_t size = reason.size();
    return make(Kind::undefined, std::move(reason), size, 0);
}

Value Value::sequence(Kind kind, Items items) {
    const size_t count = items.size();
    Budget::spend(count);
    int depth = 0;
    for (const Value& item : items) depth = std::max(depth, item.depth());
    return make(kind, Sequence{std::move(items)}, count * sizeof(Value), depth);
}

Value Value::dict(const Members& members) {
    Budget::spend(members.size());
    Dict dict;
    int depth = 0;
    for (const auto& [key, value] : members) {
        if (key.is(Kind::list) || key.is(Kind::dict)) fail("a {} cannot be a key", key.type_name());
        depth = std::max({depth, key.depth(), value.depth()});
        if (const size_t place = dict.place(key); place < dict.members.size()) {
            dict.members[place].second = value;
        } else {
            if (key.is_string()) dict.by_name.emplace(key.string(), place);
            dict.members.emplace_back(key, value);
        }
    }
    const size_t bytes = dict.members.size() * 4 * sizeof(Value);  // with the index
    return make(Kind::dict, std::move(dict), bytes, depth);
}

Value Value::function(Function body, const Value& captured) {
    return make(Kind::function, std::move(body), sizeof captured, captured.depth());
}

Value Value::object(const std::shared_ptr<Object>& object) {
    return make(Kind::object, std::weak_ptr<Object>(object), 0, 0);
}

Value Value::from_json(const Json& json) {
    if (json.is_array()) {
        ListBuilder items;
        for (const Json& item : json.array("")) items.add(from_json(item));
        return items.take();
    }
    if (json.is_object()) {
        Members members;
        for (const auto& [key, value] : json.object("")) members.emplace_back(key, from_json(value));
        return dict(members);
    }
    if (json.is_string()) return json.string("");
    if (json.is_integer()) return json.integer("");
    if (json.is_number()) return json.number("");
    if (json.is_bool()) return json.boolean("");
    return nullptr;
}

const char* Value::type_name() const {
    static constexpr const char* names[] = {"Undefined", "None", "bool",     "int",   "float",
                                            "str",       "list", "tuple",    "range", "dict view",
                                            "generator", "dict", "function", "object"};
    return names[static_cast<size_t>(kind_)];
}

bool Value::truthy() const {
    if (is_number()) return real() != 0;
    if (is_string()) return !content<std::string>(true, "").empty();
    if (is(Kind::dict)) return !members().empty();
    if (has_items()) return is(Kind::iterator) || !items().empty();
    return is_defined() && !is_none();
}

int64_t Value::integer() const {
    if (!is_whole()) mismatch("an int");
    return integer_;
}

double Value::real() const {
    if (!is_number()) mismatch("a number");
    return is_whole() ? static_cast<double>(integer_) : real_;
}

const std::string& Value::string() const {
    const auto& held = content<std::string>(is_string(), "a str");
    Budget::spend_on_text(held.size());
    return held;
}

const Value::Items& Value::items() const { return content<Sequence>(has_items(), "a list").items; }

const Value::Members& Value::members() const { return content<Dict>(is(Kind::dict), "a dict").members; }

std::shared_ptr<Object> Value::object() const {
    std::shared_ptr<Object> object = content<std::weak_ptr<Object>>(is(Kind::object), "a namespace").lock();
    if (!object) refuse("using `loop` after its loop has ended");
    return object;
}

Value Value::call(const Arguments& arguments) const {
    return content<Function>(is(Kind::function), "a function")(arguments);
}

const Value* Value::find(const Value& key) const {
    const Dict& dict = content<Dict>(is(Kind::dict), "a dict");
    const size_t place = dict.place(key);
    return place < dict.members.size() ? &dict.members[place].second : nullptr;
}

Value Value::iterate(size_t most) const {
    ListBuilder elements;
    if (is(Kind::iterator)) {
        const auto& sequence = content<Sequence>(true, "");
        for (; most > 0 && sequence.consumed < sequence.items.size(); --most)
            elements.add(sequence.items[sequence.consumed++]);
    } else if (has_items()) {
        return *this;
    } else if (is_string()) {
        for (std::string_view rest = string(); most > 0 && !rest.empty(); --most) elements.add(take_character(rest));
    } else if (is(Kind::dict)) {
        for (const auto& member : members()) elements.add(member.first);
    } else if (is_defined()) {
        fail("{} is not iterable", type_name());
    }
    return elements.take();
}

Value Value::as_markup() const {
    KERF_ASSERT(is_string());
    Value markup = *this;
    markup.integer_ = 1;
    return markup;
}

void Value::require_defined() const {
    if (!is_defined()) fail("{}", content_ ? content<std::string>(true, "") : "a value is undefined");
}

bool operator==(const Value& left, const Value& right) {
    Budget::spend(1);
    if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
    if (left.is_number() && right.is_number()) return left.real() == right.real();
    if (left.kind() != right.kind()) return false;
    switch (left.kind()) {
        case Value::Kind::undefined:
        case Value::Kind::none: return true;
        case Value::Kind::string: return left.string() == right.string();
        case Value::Kind::list:
        case Value::Kind::tuple:
        case Value::Kind::range: return left.items() == right.items();
        case Value::Kind::dict:
            return left.members().size() == right.members().size() &&
                   std::ranges::all_of(left.members(), [&](const auto& member) {
                       const Value* other = right.find(member.first);
                       return other && *other == member.second;
                   });
        case Value::Kind::object: return left.object() == right.object();
        default: refuse(text("comparing one {} with another", left.type_name()));
    }
}

std::vector<std::optional<Value>> Arguments::match(const std::vector<std::string_view>& names) const {
    if (positional.size() > names.size())
        fail("expected at most {} arguments, but got {}", names.size(), positional.size());
    Budget::spend(names.size() * (1 + named.size()));
    std::vector<std::optional<Value>> values(positional.begin(), positional.end());
    values.resize(names.size());
    for (const auto& [name, value] : named) {
        const size_t place = std::ranges::find(names, std::string_view(name.string())) - names.begin();
        if (place == names.size()) fail("unexpected argument '{}'", name.string());
        if (values[place]) fail("the argument '{}' is given twice", name.string());
        values[place] = value;
    }
    return values;
}

void Arguments::bind_into(const Parameter* parameters, size_t count, Value* values) const {
    std::vector<std::string_view> names(count);
    for (size_t i = 0; i < count; ++i) names[i] = parameters[i].name;
    const std::vector<std::optional<Value>> given = match(names);
    for (size_t i = 0; i < count; ++i) {
        const std::optional<Value>& value = given[i] ? given[i] : parameters[i].fallback;
        if (!value) fail("the argument '{}' is missing", names[i]);
        values[i] = *value;
    }
}

TextBuilder& TextBuilder::operator<<(std::string_view part) {
    Budget::check_text_size(text_.size() + part.size());
    Budget::spend_on_text(part.size());
    charge_.add(part.size());
    text_ += part;
    return *this;
}

void TextBuilder::repeat(std::string_view part, int64_t times) {
    if (times <= 0 || part.empty()) return;
    size_t bytes = 0;
    Budget::check_text_size(__builtin_mul_overflow(part.size(), times, &bytes) ? SIZE_MAX : bytes);
    for (; times > 0; --times) *this << part;
}

void ListBuilder::add(Value item) {
    Budget::spend(1);
    charge_.add(2 * sizeof item);  // a vector's capacity doubles
    items_.push_back(std::move(item));
}

}  // namespace kerf::jinja
