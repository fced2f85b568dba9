#include "runtime/constraints/schema_analysis.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/constraints/scalar_shapes.h"

namespace kerf::constraints {
namespace {

using Property = ObjectShape::Property;

struct Overlap {
    static constexpr int kMaxDepth = 4;

    bool of_nodes(const SchemaNode& written, const SchemaNode& other, int depth) const {
        if (depth > kMaxDepth) return true;
        const auto found = unlisted.find(&other);
        document.spend(1 + written.shapes.size() * other.shapes.size() / 8);
        return std::ranges::any_of(written.shapes, [&](const Shape* shape) {
            return (found != unlisted.end() && found->second & Types::of(*shape)) ||
                   std::ranges::any_of(other.shapes, [&](const Shape* its) { return of_shapes(*shape, *its, depth); });
        });
    }

    bool of_shapes(const Shape& written, const Shape& other, int depth) const {
        if (!(Types::of(written) & Types::of(other))) return false;
        if (written.index() != other.index()) return true;
        if (const auto* literals = std::get_if<LiteralShape>(&written)) {
            const Json::Array& others = std::get<LiteralShape>(other).values;
            document.spend(literals->values.size() * others.size() / 8);
            return std::ranges::find_first_of(literals->values, others, are_same_value) != literals->values.end();
        }
        if (const auto* number = std::get_if<NumberShape>(&written))
            return number->low <= std::get<NumberShape>(other).high && number->high >= std::get<NumberShape>(other).low;
        const auto* object = std::get_if<ObjectShape>(&written);
        return !object || of_objects(*object, std::get<ObjectShape>(other), depth);
    }

    bool of_objects(const ObjectShape& written, const ObjectShape& other, int depth) const {
        document.spend(1 + written.properties.size() * other.properties.size() / 16);
        return std::ranges::all_of(other.properties, [&](const Property& its) {
            const auto own = std::ranges::find(written.properties, its.key, &Property::key);
            if (own == written.properties.end()) return !its.required || written.other_values;
            return !(own->required || its.required) || of_nodes(*own->value, *its.value, depth + 1);
        });
    }

    const UnlistedTypes& unlisted;
    SchemaDocument& document;
};

// The nodes that are known to have a value of finite size.
class Inhabited {
public:
    Inhabited(const std::deque<SchemaNode>& nodes, SchemaDocument& document) {
        for (size_t before = SIZE_MAX; before != nodes_.size();) {
            before = nodes_.size();
            for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {  // most lead only to later ones
                if (has(&*node)) continue;
                for (const Shape* shape : node->shapes) document.spend(1 + parts_of(*shape) / 8);
                if (std::ranges::any_of(node->shapes, [&](const Shape* shape) { return has(*shape); }))
                    nodes_.insert(&*node);
            }
        }
    }

    bool has(const SchemaNode* node) const { return nodes_.contains(node); }

    bool has(const Shape& shape) const {
        if (const auto* literals = std::get_if<LiteralShape>(&shape)) return !literals->values.empty();
        if (const auto* array = std::get_if<ArrayShape>(&shape)) return array->items.least <= most_items(*array);
        const auto* object = std::get_if<ObjectShape>(&shape);
        if (!object) return true;
        const int64_t required = std::ranges::count(object->properties, true, &Property::required);
        return !lacking(shape) && std::max(required, object->members.least) <= object->members.most &&
               object->members.least <= distinct_members(*object);
    }

    // A property that the shape needs, and that has no value.
    const Property* lacking(const Shape& shape) const {
        if (const auto* object = std::get_if<ObjectShape>(&shape))
            for (const Property& property : object->properties)
                if (property.required && !has(property.value)) return &property;
        return nullptr;
    }

    int64_t most_items(const ArrayShape& array) const {
        const auto gap = std::ranges::find_if(array.prefix, [&](const SchemaNode* item) { return !has(item); });
        return gap == array.prefix.end() && has(array.rest)
                   ? array.items.most
                   : std::min<int64_t>(array.items.most, gap - array.prefix.begin());
    }

    bool has_others(const ObjectShape& object) const {
        return has(object.other_values) && (!object.other_keys || has(object.other_keys));
    }

    // Nothing keeps a model from repeating a key of its own choice, so all of those count as one.
    int64_t distinct_members(const ObjectShape& object) const {
        return has_others(object) + std::ranges::count_if(object.properties, [&](auto& p) { return has(p.value); });
    }

private:
    static size_t parts_of(const Shape& shape) {
        if (const auto* object = std::get_if<ObjectShape>(&shape)) return object->properties.size();
        const auto* array = std::get_if<ArrayShape>(&shape);
        return array ? array->prefix.size() : 0;
    }

    std::unordered_set<const SchemaNode*> nodes_;
};

[[noreturn]] void refuse_empty(const Schema& schema, const Inhabited& inhabited) {
    std::unordered_set<const SchemaNode*> seen;
    for (const SchemaNode* node = &schema.root();;) {
        if (!seen.insert(node).second)
            schema.refuse(Status::invalid_argument, node->place, "requires itself, so that no value ever ends");
        const Shape* only = node->shapes.size() == 1 ? node->shapes[0] : nullptr;
        if (const Property* cause = only ? inhabited.lacking(*only) : nullptr) {
            if (cause->value->place == node->place + "/additionalProperties")
                schema.refuse(
                    Status::invalid_argument, node->place + "/required",
                    text("names {}, which properties lacks and additionalProperties forbids", Json(cause->key).dump()));
            node = cause->value;
            continue;
        }
        if (const auto* object = std::get_if<ObjectShape>(only);
            object && inhabited.has_others(*object) && object->members.least > inhabited.distinct_members(*object))
            schema.refuse(Status::unsupported, node->place + "/minProperties",
                          "asks for several keys that the schema does not name, which is not supported");
        schema.refuse(Status::invalid_argument, node->place, "allows no value");
    }
}

}  // namespace

bool may_fit(const SchemaNode& written, const SchemaNode& other, const UnlistedTypes& unlisted,
             SchemaDocument& document) {
    return Overlap{unlisted, document}.of_nodes(written, other, 0);
}

void drop_empty(std::deque<SchemaNode>& nodes, std::deque<Shape>& shapes, const Schema& schema,
                SchemaDocument& document) {
    const Inhabited inhabited(nodes, document);
    if (!inhabited.has(&schema.root())) refuse_empty(schema, inhabited);
    for (SchemaNode& node : nodes)
        std::erase_if(node.shapes, [&](const Shape* shape) { return !inhabited.has(*shape); });
    for (Shape& shape : shapes) {
        if (auto* array = std::get_if<ArrayShape>(&shape)) {
            array->items.most = inhabited.most_items(*array);
            if (array->items.most > std::ssize(array->prefix)) continue;
            array->prefix.resize(array->items.most);
            array->rest = nullptr;
        } else if (auto* object = std::get_if<ObjectShape>(&shape)) {
            if (!inhabited.has_others(*object)) object->other_values = object->other_keys = nullptr;
            for (const Property& property : object->properties)
                if (!inhabited.has(property.value)) object->forbidden_keys.push_back(property.key);
            std::erase_if(object->properties, [&](const Property& p) { return !inhabited.has(p.value); });
        }
    }
}

}  // namespace kerf::constraints
