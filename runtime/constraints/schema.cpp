#include "runtime/constraints/schema.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/constraints/scalar_shapes.h"
#include "runtime/constraints/schema_analysis.h"

namespace kerf::constraints {

// A node stands for a set of subschemas that must all hold. That resolves `$ref` and `allOf`, whatever stands beside
// them. A choice is resolved by a node for each of its options, whose set has the option as well as all the others.
class SchemaReader {
public:
    SchemaReader(const Json& root, Schema& schema, Schema::Use use) : schema_(schema), document_(root, schema) {
        static const Json kArguments = Json::Object{{"type", "object"}};
        Subschemas given = {&root};
        if (use == Schema::Use::arguments) given.push_back(arguments_ = document_.part_of(&root, "", kArguments));
        node_for(given, "#");
    }

    void read() {
        for (size_t next = 0; next < drafts_.size(); ++next) expand(drafts_[next]);  // which adds more
        for (const Draft& draft : drafts_) gather_options(draft);
        for (const Draft& draft : drafts_)
            if (draft.exclusive) check_exclusive(draft);
        drop_empty(schema_.nodes_, schema_.shapes_, schema_, document_);
    }

private:
    using Choices = std::set<const Json*>;  // lists of options that have been chosen from

    struct Draft {
        SchemaNode* node;
        Subschemas subschemas;
        Choices made;
        std::vector<const Shape*> shapes;  // its own
        std::vector<const Draft*> options;
        const Json* exclusive = nullptr;  // the subschema, if those are of its `oneOf`
        unsigned unlisted_types = 0;      // valid, though it has no shape for them
    };

    Draft& draft_for(const Subschemas& given, const std::string& place, const Choices& made) {
        Subschemas subschemas = document_.flattened(given);
        document_.spend(made.size());
        Draft*& known = known_[{Choices(subschemas.begin(), subschemas.end()), made}];
        if (known) return *known;
        document_.spend(16 + place.size() / 16);
        SchemaNode& node = schema_.nodes_.emplace_back(SchemaNode{.place = place});
        known = &drafts_.emplace_back(Draft{.node = &node, .subschemas = std::move(subschemas), .made = made});
        return *known;
    }

    SchemaNode* node_for(const Subschemas& given, const std::string& otherwise) {
        return draft_for(given, given.empty() ? otherwise : document_.place(given[0]), {}).node;
    }

    void add(Draft& draft, Shape shape) { draft.shapes.push_back(&schema_.shapes_.emplace_back(std::move(shape))); }

    bool branch(Draft& draft) {
        for (const Json* subschema : draft.subschemas) {
            for (const std::string_view keyword : {"anyOf", "oneOf"}) {
                const Json& list = (*subschema)[keyword];
                if (list.is_null() || draft.made.contains(&list)) continue;
                Choices made = draft.made;
                made.insert(&list);
                for (const Json* option : document_.items_of(subschema, keyword)) {
                    Subschemas with_option = draft.subschemas;
                    with_option.push_back(option);
                    draft.options.push_back(&draft_for(with_option, document_.place(option), made));
                }
                if (keyword == "oneOf") draft.exclusive = subschema;
                return true;
            }
        }
        return false;
    }

    void expand(Draft& draft) {
        const Subschemas& all = draft.subschemas;
        unsigned types = Types::allowed_by(all);
        if (types == 0 || branch(draft)) return;
        const auto lists = [](const Json* s) { return member_of(*s, "const") || !(*s)["enum"].is_null(); };
        if (std::ranges::any_of(all, lists)) return add(draft, literal_shape(document_, all));

        // Who describes an object's properties and gives no type still wants an object.
        if (const unsigned implied = Types::implied_by(all); types == Types::all && implied) {
            draft.unlisted_types = types & ~implied;
            types = implied;
        }
        if (types & Types::null) add(draft, LiteralShape{Json::Array(1)});
        if (types & Types::boolean) add(draft, LiteralShape{{true, false}});
        if (types & Types::number)
            if (const auto number = number_shape(document_, all, !(types & Types::fraction))) add(draft, *number);
        if (types & Types::string)
            if (auto string = string_shape(document_, all)) add(draft, *std::move(string));
        if (types & Types::array) add(draft, array_shape(all, draft.node->place));
        if (types & Types::object) add(draft, object_shape(all, draft.node->place));
    }

    ArrayShape array_shape(const Subschemas& all, const std::string& place) {
        ArrayShape shape{.items = count_of(all, "minItems", "maxItems")};
        std::vector<Subschemas> prefix;
        Subschemas rest;
        for (const Json* subschema : all) {
            if ((*subschema)["uniqueItems"] == true && shape.items.most > 1)
                document_.refuse(Status::unsupported, subschema, "uniqueItems", "is not supported");
            const bool is_draft_7 = (*subschema)["items"].is_array();
            const Subschemas own = document_.items_of(subschema, is_draft_7 ? "items" : "prefixItems");
            if (own.size() > prefix.size()) prefix.resize(own.size(), rest);
            for (size_t i = 0; i < own.size(); ++i) prefix[i].push_back(own[i]);
            const char* further = is_draft_7 ? "additionalItems" : "items";
            if ((*subschema)[further].is_null()) continue;
            rest.push_back(document_.part_of(subschema, further));
            for (size_t i = own.size(); i < prefix.size(); ++i) prefix[i].push_back(rest.back());
            document_.spend(prefix.size());
        }
        for (const Subschemas& item : prefix) shape.prefix.push_back(node_for(item, place));
        if (prefix.empty() || !rest.empty() || shape.items.least > std::ssize(prefix))
            shape.rest = node_for(rest, place);
        return shape;
    }

    // What an object's subschemas say of its members, in the order in which they first name them.
    struct Members {
        std::vector<std::string_view> keys;
        std::map<std::string_view, Subschemas> declared;
        std::set<std::string_view> required;
        Subschemas other_values, other_keys;

        // The `additionalProperties` of earlier subschemas hold for a key that a later one brings.
        Subschemas& of(std::string_view key) {
            if (declared.try_emplace(key, other_values).second) keys.push_back(key);
            return declared[key];
        }
    };

    void add_members(const Json* subschema, Members& members) {
        std::set<std::string_view> own;
        if (const Json& properties = (*subschema)["properties"]; !properties.is_null()) {
            document_.part_of(subschema, "properties");
            for (const auto& [key, value] : properties.object("")) {
                members.of(key).push_back(document_.part_of(&properties, key, value));
                document_.spend(1 + members.other_values.size());
                own.insert(key);
            }
        }
        if (const Json& required = (*subschema)["required"]; !required.is_null()) {
            for (const Json& key : required.array("")) {
                document_.spend(1 + members.of(key.string("")).size());
                members.required.insert(key.string(""));
            }
        }
        if (!(*subschema)["propertyNames"].is_null())
            members.other_keys.push_back(document_.part_of(subschema, "propertyNames"));
        if ((*subschema)["additionalProperties"].is_null()) return;
        members.other_values.push_back(document_.part_of(subschema, "additionalProperties"));
        document_.spend(members.keys.size());
        for (auto& [key, subschemas] : members.declared)
            if (!own.contains(key)) subschemas.push_back(members.other_values.back());
    }

    // A map whose keys match one pattern.
    ObjectShape patterned_map(const Json* subschema, const Subschemas& all, Count count) {
        const Json* patterns = document_.part_of(subschema, "patternProperties");
        const auto is_in_the_way = [&](const Json* other) {
            if (other != subschema) return (Types::implied_by({other}) & Types::object) != 0;
            const auto has = [&](const char* keyword) {
                const Json& given = (*other)[keyword];
                return !given.is_null() && given != Json::Object() && given != Json::Array();
            };
            return has("properties") || has("required") || has("propertyNames") || patterns->object("").size() > 1;
        };
        if (std::ranges::any_of(all, is_in_the_way))
            document_.refuse(Status::unsupported, patterns, "",
                             "is supported only with one pattern, and with nothing else that names keys");
        const auto& [expression, value] = patterns->object("")[0];
        const Shape& key =
            schema_.shapes_.emplace_back(StringShape{.pattern = read_pattern(document_, patterns, "", expression)});
        return {.other_values = node_for({document_.part_of(patterns, expression, value)}, ""),
                .other_keys = &schema_.nodes_.emplace_back(SchemaNode{document_.place(patterns), {&key}}),
                .members = count};
    }

    // Null if any string will do.
    SchemaNode* key_node(Subschemas given) {
        static const Json kString = Json::Object{{"type", "string"}};
        const auto asks_more = [](const Json* subschema) { return *subschema != kString; };
        if (std::ranges::none_of(document_.flattened(given), asks_more)) return nullptr;
        given.push_back(document_.part_of(given[0], "", kString));
        return node_for(given, "");
    }

    ObjectShape object_shape(const Subschemas& all, const std::string& place) {
        ObjectShape shape{.members = count_of(all, "minProperties", "maxProperties")};
        Members members;
        for (const Json* subschema : all) {
            if (const Json& patterns = (*subschema)["patternProperties"];
                !patterns.is_null() && patterns != Json::Object())
                return patterned_map(subschema, all, shape.members);
            add_members(subschema, members);
        }
        for (const std::string_view key : members.keys)
            shape.properties.push_back({.key = std::string(key),
                                        .value = node_for(members.declared[key], place),
                                        .required = members.required.contains(key)});
        const bool is_map = members.keys.empty() && std::ranges::count(all, arguments_) == 0;
        if (is_map || !members.other_values.empty() || shape.members.least > std::ssize(members.keys))
            shape.other_values = node_for(members.other_values, place);
        shape.other_keys = key_node(members.other_keys);
        if (shape.other_keys && !members.keys.empty())
            document_.refuse(Status::unsupported, members.other_keys[0], "",
                             "is not supported beside named properties");
        return shape;
    }

    // Gives the node the shapes of all its options, and of theirs.
    void gather_options(const Draft& draft) {
        std::vector<const Draft*> pending = {&draft};
        std::set<const Draft*> seen;
        while (!pending.empty()) {
            const Draft* next = pending.back();
            pending.pop_back();
            document_.spend(1 + next->shapes.size());
            if (!seen.insert(next).second) continue;
            draft.node->shapes.insert(draft.node->shapes.end(), next->shapes.begin(), next->shapes.end());
            unlisted_types_[draft.node] |= next->unlisted_types;
            pending.insert(pending.end(), next->options.rbegin(), next->options.rend());
        }
    }

    // A grammar cannot rule out that a value fits a second option too, so the options themselves must.
    void check_exclusive(const Draft& draft) {
        for (size_t i = 0; i < draft.options.size(); ++i)
            for (size_t j = 0; j < draft.options.size(); ++j)
                if (i != j && may_fit(*draft.options[i]->node, *draft.options[j]->node, unlisted_types_, document_))
                    document_.refuse(Status::unsupported, draft.exclusive, "oneOf",
                                     text("has options {} and {}, which one value might both fit; use anyOf, or give "
                                          "each a required property with a const of its own",
                                          std::min(i, j), std::max(i, j)));
    }

    Schema& schema_;
    SchemaDocument document_;
    const Json* arguments_ = nullptr;  // the subschema that marks a tool's arguments
    std::deque<Draft> drafts_;
    std::map<std::pair<Choices, Choices>, Draft*> known_;  // by their subschemas and the choices made
    UnlistedTypes unlisted_types_;
};

Schema::Schema(const Json& document, std::string name, Use use) : name_(std::move(name)) {
    SchemaReader(document, *this, use).read();
}

}  // namespace kerf::constraints
