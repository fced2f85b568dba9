#pragma once

#include "runtime/constraints/constraint.h"
#include "runtime/engine/request.h"
#include "runtime/language.h"

namespace kerf {

// Gives the request the masks for its constraint and its strict tools, unless it has them or needs none. That may take
// seconds. Engine::submit does it, so call it first only to do it outside a lock, or to cancel it by throwing from
// `check`. Throws as reply_grammar and GrammarCompiler::masks do.
void constrain(Request& request, const Language& language, const std::function<void()>& check = {});

// Throws Status::invalid_argument for too many, for a token that is unknown or has two, and for a bias out of range.
void check_biases(std::vector<TokenBias> biases, int vocabulary);

}  // namespace kerf
