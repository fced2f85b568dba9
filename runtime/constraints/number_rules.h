#pragma once

#include "runtime/constraints/ebnf.h"
#include "runtime/constraints/schema.h"

namespace kerf::constraints {

// The JSON spellings of such a number, with an exponent only if it has neither bounds nor a step.
Expression number_rule(Ebnf& ebnf, const NumberShape& shape);

}  // namespace kerf::constraints
