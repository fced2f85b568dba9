// The grammar of a whole reply: its reasoning, its answer and its calls, as its parser will read them.
#pragma once

#include "runtime/chat/reply_parser.h"
#include "runtime/constraints/constraint.h"
#include "runtime/constraints/grammar_compiler.h"

namespace kerf {

// Nothing if the reply is free. Throws Status::invalid_argument if the constraint does not suit the prompt, and as
// Schema does for a strict tool's parameters.
std::optional<Grammar> reply_grammar(const Constraint& constraint, const ReplyForm& form, bool one_call,
                                     const Tokenizer& tokenizer);

}  // namespace kerf
