#include "runtime/jinja/objects.h"

namespace kerf::jinja {

Namespace::Namespace(const Value& attributes) {
    charge_.add(sizeof *this);
    for (const auto& [name, value] : attributes.members()) set(name.string(), value);
}

std::optional<Value> Namespace::attribute(const std::string& name) {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? std::nullopt : std::optional(found->second);
}

void Namespace::set(const std::string& name, Value value) {
    if (name.starts_with('_')) fail("a namespace's attribute may not begin with an underscore, as '{}' does", name);
    if (attributes_.insert_or_assign(name, std::move(value)).second) charge_.add(name.size() + 4 * sizeof(Value));
}

bool Loop::has(size_t count) {
    while (accepted_.size() < count && examined_ < candidates_.items().size()) {
        Budget::spend(1);
        const size_t place = examined_++;
        if (!accepts_(candidates_.items()[place])) continue;
        charge_.add(2 * sizeof place);
        accepted_.push_back(place);
    }
    return accepted_.size() >= count;
}

size_t Loop::length() {
    has(SIZE_MAX);
    return accepted_.size();
}

std::optional<Value> Loop::next() { return has(round_ + 1) ? std::optional(item(++round_)) : std::nullopt; }

std::optional<Value> Loop::attribute(const std::string& name) {
    if (name == "index") return round_;
    if (name == "index0") return round_ - 1;
    if (name == "first") return round_ == 1;
    if (name == "last") return !has(round_ + 1);
    if (name == "length") return length();
    if (name == "revindex") return length() - round_ + 1;
    if (name == "revindex0") return length() - round_;
    if (name == "depth") return 1;
    if (name == "depth0") return 0;
    if (name == "previtem" && round_ > 1) return item(round_ - 1);
    if (name == "nextitem" && has(round_ + 1)) return item(round_ + 1);
    if (name == "cycle") {
        return Value::function([round = round_](const Arguments& arguments) {
            if (arguments.positional.empty()) fail("loop.cycle needs values");
            return arguments.positional[(round - 1) % arguments.positional.size()];
        });
    }
    if (name == "changed") {
        return Value::function([self = Value::object(shared_from_this())](const Arguments& arguments) {
            const Value compared = Value::tuple(arguments.positional);
            return std::exchange(static_cast<Loop&>(*self.object()).last_compared_, compared) != compared;
        });
    }
    return std::nullopt;
}

}  // namespace kerf::jinja
