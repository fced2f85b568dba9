#include "runtime/constraints/value_rules.h"

#include <algorithm>
#include <span>

#include "base/ascii.h"
#include "base/overloaded.h"
#include "base/utf8.h"
#include "runtime/constraints/number_rules.h"
#include "runtime/constraints/vocabulary.h"

namespace kerf::constraints {
namespace {

using Property = ObjectShape::Property;

constexpr size_t kMaxMemberStates = 50'000;
constexpr size_t kMaxKeyDepth = 64;

// A trie of the keys that are taken. They are sorted, and agree in their first `at` bytes.
struct OtherKeys {
    Expression after(std::span<const std::string> taken, size_t at) const {
        if (at > kMaxKeyDepth) return "";
        Expressions options = {at > 0 && (taken.empty() || taken[0].size() > at) ? close : ""};
        CharacterSet unused = characters;
        while (!taken.empty()) {
            if (taken[0].size() == at) {
                taken = taken.subspan(1);
                continue;
            }
            const Utf8Character next = first_character(std::string_view(taken[0]).substr(at));
            const std::string begun = taken[0].substr(0, at + next.size);
            const size_t count = std::ranges::count_if(taken, [&](auto& key) { return key.starts_with(begun); });
            if (characters.contains(next.code))
                options.push_back(sequence({literal(begun.substr(at)), after(taken.first(count), begun.size())}));
            unused = unused - CharacterSet(next.code, next.code);
            taken = taken.subspan(count);
        }
        options.push_back(sequence({character_class(unused), free_rest}));
        return ebnf.choice(std::move(options));
    }

    Ebnf& ebnf;
    const CharacterSet& characters;
    const Expression &close, &free_rest;
};

bool holds_values(const Shape* shape) {
    return std::holds_alternative<ArrayShape>(*shape) || std::holds_alternative<ObjectShape>(*shape);
}

}  // namespace

Expression json_space(Ebnf& ebnf) { return ebnf.choice({kNoText, literal(" "), R"("\n" [ \t]{0,32})"}); }

// Properties keep their order, and other members follow them. For each count of members so far, `next` matches from
// the next member on, and `rest` from the end of the last. Both are built backwards.
Expression object_rule(Ebnf& ebnf, const Schema& schema, const ObjectShape& shape, const MemberSyntax& syntax) {
    const Count wanted = shape.members;
    const int64_t named = std::ssize(shape.properties);
    const bool is_capped = wanted.is_bounded() && (shape.other_values || wanted.most < named);
    const int64_t top =
        is_capped ? std::min(named, wanted.most) : std::min(named, wanted.least);  // stands for more too
    if (shape.properties.size() * top > kMaxMemberStates)
        schema.refuse(Status::unsupported, "#", "bounds the count of too many properties; simplify it");

    const Expression other = shape.other_values ? ebnf.choice({syntax.other()}) : "";
    Expressions next(top + 1), rest(top + 1);
    for (int64_t count = 0; count <= top; ++count) {
        const Count more{.most = is_capped ? wanted.most - count - 1 : Count::kUnbounded};
        if (count + 1 >= wanted.least)
            next[count] = sequence({other, ebnf.repeat(sequence({syntax.separator, other}), more), syntax.close});
    }
    bool may_close = true;
    for (auto property = shape.properties.rbegin(); property != shape.properties.rend(); ++property) {
        for (int64_t count = 0; count <= top; ++count)
            rest[count] = ebnf.choice(
                {may_close && count >= wanted.least ? syntax.close : "", sequence({syntax.separator, next[count]})});
        const Expression member = ebnf.choice({syntax.named(*property)});
        for (int64_t count = 0; count <= top; ++count) {
            const Expression& then = is_capped && count == top ? "" : rest[std::min(count + 1, top)];
            next[count] = ebnf.choice({sequence({member, then}), property->required ? "" : next[count]});
        }
        may_close = may_close && !property->required;
    }
    return ebnf.choice({sequence({syntax.open, next[0]}), may_close && wanted.least == 0 ? syntax.empty : ""});
}

Expression other_key_rule(Ebnf& ebnf, const ObjectShape& shape, const CharacterSet& characters, const Expression& close,
                          const Expression& free_rest) {
    std::vector<std::string> taken = shape.forbidden_keys;
    for (const Property& property : shape.properties) taken.push_back(property.key);
    std::ranges::sort(taken);
    return OtherKeys{ebnf, characters, close, free_rest}.after(taken, 0);
}

Expression bare_key_rule(Ebnf& ebnf, const ObjectShape& shape, const Expression& close) {
    const CharacterSet characters = CharacterSet('0', '9') | CharacterSet('A', 'Z') | CharacterSet('a', 'z') |
                                    CharacterSet(U"_-.$@/") | CharacterSet(0xC0, CharacterSet::kLast);
    return other_key_rule(ebnf, shape, characters, close, ebnf.choice({sequence({run_of(characters, {}), close})}));
}

Expression ValueRules::of(const SchemaNode& node) {
    if (const auto known = nodes_.find(&node); known != nodes_.end()) return known->second;
    if (std::ranges::none_of(node.shapes, holds_values)) return nodes_[&node] = ebnf_.choice(options_of(node));
    undefined_.push_back(&node);
    return nodes_[&node] = ebnf_.declare();
}

void ValueRules::finish() {
    while (!undefined_.empty()) {
        const SchemaNode* node = undefined_.back();
        undefined_.pop_back();
        const Expression rule = nodes_[node];
        ebnf_.define(rule, options_of(*node));
    }
}

Expressions ValueRules::options_of(const SchemaNode& node) {
    Expressions options;
    for (const Shape* shape : node.shapes) options.push_back(of(*shape));
    if (std::ranges::all_of(options, &Expression::empty))
        schema_.refuse(Status::unsupported, node.place, "allows no value that the model can be made to write");
    return options;
}

Expression ValueRules::of(const Shape& shape) {
    if (const auto known = shapes_.find(&shape); known != shapes_.end()) return known->second;
    const auto of_literals = [&](const LiteralShape& literals) {
        Expressions options;
        for (const Json& value : literals.values) options.push_back(spelled(value));
        return ebnf_.choice(std::move(options));
    };
    return shapes_[&shape] =
               std::visit(Overloaded{of_literals, [&](const NumberShape& number) { return number_rule(ebnf_, number); },
                                     [&](const StringShape& string) { return string_rule(ebnf_, strings_, string); },
                                     [&](const ArrayShape& items) { return array(items); },
                                     [&](const ObjectShape& members) { return object(members); }},
                          shape);
}

Expression ValueRules::spelled(const Json& value) const {
    if (is_json() || !(value.is_string() || value.is_array() || value.is_object())) return literal(value.dump());
    if (value.is_string()) {
        if (value.string("").find(kMarkupByte) != std::string::npos) return "";
        return sequence({strings_.open, literal(value.string("")), strings_.close});
    }
    Expressions parts = {literal(value.is_array() ? "[" : "{")};
    const auto add = [&](const Expression& part) {
        parts.push_back(sequence({literal(parts.size() > 1 ? "," : ""), part}));
    };
    if (value.is_array()) {
        for (const Json& item : value.array("")) add(spelled(item));
    } else {
        for (const auto& [name, member] : value.object("")) add(sequence({key(name), spelled(member)}));
    }
    parts.push_back(literal(value.is_array() ? "]" : "}"));
    return sequence(parts);
}

// With its colon.
Expression ValueRules::key(const std::string& words) const {
    if (is_json()) return literal(Json(words).dump() + ':');
    const bool is_bare = !words.empty() && words.find_first_of(":{}<\" ") == words.npos && !ascii::has_control(words);
    return sequence({is_bare ? literal(words) : spelled(words), literal(":")});
}

Expression ValueRules::array(const ArrayShape& shape) {
    const Expression comma = sequence({literal(","), space_}), close = sequence({space_, literal("]")});
    const int64_t fixed = std::max<int64_t>(std::ssize(shape.prefix), 1);
    const auto item = [&](int64_t index) { return of(*(shape.prefix.empty() ? shape.rest : shape.prefix[index])); };
    if (shape.items.most == 0) return literal("[]");
    const Count more{.least = std::max<int64_t>(shape.items.least - fixed, 0),
                     .most = shape.items.is_bounded() ? shape.items.most - fixed : Count::kUnbounded};
    Expression rest = sequence({shape.rest ? ebnf_.repeat(sequence({comma, of(*shape.rest)}), more) : kNoText, close});
    for (int64_t index = fixed - 1; index > 0; --index)
        rest = ebnf_.choice({sequence({comma, item(index), rest}), index >= shape.items.least ? close : ""});
    return ebnf_.choice({sequence({literal("["), space_, item(0), rest}), shape.items.least == 0 ? literal("[]") : ""});
}

Expression ValueRules::object(ObjectShape shape) {
    if (!is_json())  // Gemma's template sorts keys so, and the model has learned it
        std::ranges::stable_sort(shape.properties, {},
                                 [](const Property& property) { return ascii::lower(property.key); });
    const auto other_key = [&] {
        if (shape.other_keys) return sequence({of(*shape.other_keys), literal(":")});
        if (!is_json()) return bare_key_rule(ebnf_, shape, literal(":"));
        const bool is_map = shape.properties.empty() && shape.forbidden_keys.empty();
        const Expression rest = is_map
                                    ? strings_.free_rest
                                    : other_key_rule(ebnf_, shape, strings_.plain, strings_.close, strings_.free_rest);
        return sequence({strings_.open, rest, literal(":")});
    };
    const Expression gap = is_json() ? optional(literal(" ")) : kNoText;
    const auto member = [&](const Expression& name, const SchemaNode& value) {
        return sequence({name, ebnf_.choice({gap}), of(value)});
    };
    return object_rule(ebnf_, schema_, shape,
                       {.open = sequence({literal("{"), space_}),
                        .empty = literal("{}"),
                        .separator = sequence({literal(","), space_}),
                        .close = ebnf_.choice({sequence({space_, literal("}")})}),
                        .named = [&](const Property& property) { return member(key(property.key), *property.value); },
                        .other = [&] { return member(other_key(), *shape.other_values); }});
}

}  // namespace kerf::constraints
