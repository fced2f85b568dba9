// Telling that a text has too many tokens, without tokenizing it.
#pragma once

#include "runtime/text/tokenizer.h"

namespace kerf {

// True only if `text` is sure to have more than `most` tokens. It takes one pass over the vocabulary and part of one
// over the text, and recognises code or prose in the Latin script from some 30 bytes for each of those tokens.
bool surely_has_more_tokens(std::string_view text, const Tokenizer& tokenizer, int most);

}  // namespace kerf
