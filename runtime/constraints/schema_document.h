// The subschemas of a JSON Schema as they are written: their places, their references, and whether they are well
// formed.
#pragma once

#include <unordered_map>

#include "runtime/constraints/schema.h"

namespace kerf::constraints {

// Subschemas that must all hold of one value.
using Subschemas = std::vector<const Json*>;

// Null unless the schema has that member, which tells `"const": null` from none.
const Json* member_of(const Json& schema, std::string_view key);

// It looks only at what the root leads to, so an unused definition may hold anything.
class SchemaDocument {
public:
    // Both outlive it.
    SchemaDocument(const Json& root, const Schema& reported_as);

    const std::string& place(const Json* subschema) const { return places_.at(subschema); }

    // Records the place of `part`, which lies under `key` in `whole`.
    const Json* part_of(const Json* whole, std::string_view key, const Json& part);
    const Json* part_of(const Json* whole, std::string_view key) { return part_of(whole, key, (*whole)[key]); }
    Subschemas items_of(const Json* whole, std::string_view key);

    // With all that their `$ref` and `allOf` lead to, and without those that then assert nothing. Each is checked.
    Subschemas flattened(const Subschemas& given);

    [[noreturn]] void refuse(Status status, const Json* subschema, std::string_view keyword,
                             std::string_view problem) const;

    // Combinations can multiply, so all work is counted against one budget.
    void spend(size_t steps);

private:
    struct Checked {
        Subschemas implied;  // by `$ref` and `allOf`
        bool asserts = false, finished = false;
    };

    const Checked& checked(const Json* subschema, int depth);
    bool check_keywords(const Json* subschema) const;
    const Json* target_of(const Json* subschema);

    const Json& root_;
    const Schema& reported_as_;
    std::unordered_map<const Json*, std::string> places_;
    std::unordered_map<const Json*, Checked> checked_;
    size_t steps_ = 0;
};

}  // namespace kerf::constraints
