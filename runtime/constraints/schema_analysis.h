// What can be told of a schema only once all its nodes are known.
#pragma once

#include "runtime/constraints/schema_document.h"

namespace kerf::constraints {

// For each node, the types that are valid though it has no shape for them.
using UnlistedTypes = std::unordered_map<const SchemaNode*, unsigned>;

// False only if no value that is written for `written` is valid for `other`.
bool may_fit(const SchemaNode& written, const SchemaNode& other, const UnlistedTypes& unlisted,
             SchemaDocument& document);

// Removes the shapes that have no value of finite size, and the optional parts that would need one, so that a reply can
// never reach a dead end. Throws, naming the cause, if that leaves the root empty.
void drop_empty(std::deque<SchemaNode>& nodes, std::deque<Shape>& shapes, const Schema& schema,
                SchemaDocument& document);

}  // namespace kerf::constraints
