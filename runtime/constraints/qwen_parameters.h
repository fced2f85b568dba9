// The arguments of a call in Qwen's XML form, where each value is bare text.
#pragma once

#include "runtime/constraints/value_rules.h"

namespace kerf::constraints {

// From the first <parameter= to </function>. `json` writes the values that are not strings. `tool` is the function's
// description, from which the reply's parser will take the values' types.
Expression qwen_parameters_rule(Ebnf& ebnf, const Schema& schema, ValueRules& json, const Json& tool);

}  // namespace kerf::constraints
