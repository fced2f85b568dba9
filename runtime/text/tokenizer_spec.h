// What a tokenizer is made of, whichever kind of file describes it.
#pragma once

#include <string>
#include <vector>

#include "runtime/text/bpe.h"
#include "runtime/text/normalizer.h"
#include "runtime/text/pre_tokenizer.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

struct TokenizerSpec {
    Bpe model;
    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    std::vector<AddedToken> added_tokens;
    std::vector<int> prefix;
};

// Neither names the file in its errors.
TokenizerSpec parse_tokenizer_json(std::string document);
TokenizerSpec parse_gguf_tokenizer(const Json& metadata);

// Throws unless `value` is a whole number that can be a token's id.
int token_id(const Json& value, std::string_view what);

}  // namespace kerf
