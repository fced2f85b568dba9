// Grammars on a small vocabulary that has the tags of every reply format.
#pragma once

#include "runtime/constraints/reply_grammar.h"

namespace kerf::test {

const Tokenizer& tagged_tokenizer();
int stop_token();
const GrammarCompiler& grammar_compiler();

std::unique_ptr<TokenMasks> masks_for(const Constraint& constraint, const ReplyForm& form = {}, bool one_call = false);

// The tokens that may come next.
std::vector<int> allowed_tokens(TokenMasks& masks);

// Whether the masks allow each token of the reply, and then its end.
bool allows(TokenMasks& masks, std::string_view reply);

}  // namespace kerf::test
