// How a grammar sees a tokenizer's tokens. Markup has spellings of its own, so that no string can hold it.
#pragma once

#include "runtime/constraints/ebnf.h"
#include "runtime/text/tokenizer.h"

namespace kerf::constraints {

// Each such spelling begins with this, and no other has it.
constexpr char kMarkupByte = '\x01';

// By id. A token whose spelling is empty is never allowed.
std::vector<std::string> grammar_spellings(const Tokenizer& tokenizer);

// A tag of a reply format, such as <tool_call>: its token if there is one, and else its text. Either is one literal.
Expression tag_literal(const Tokenizer& tokenizer, std::string_view tag);

}  // namespace kerf::constraints
