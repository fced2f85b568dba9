// What a tokenizer is made of, whichever kind of file describes it.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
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
    std::vector<int> prefix, suffix;
};

// What a checkpoint says of its tokenizer outside tokenizer.json. The documents may be null.
struct TokenizerContext {
    Json config, special_tokens_map, added_tokens;  // tokenizer_config.json, and the files of these names
    std::string model_type;
};

// Completes the settings of tokenizer.json as transformers does when it loads them.
void apply_context(const TokenizerContext& context, const Vocabulary& vocabulary, Json& settings);

// How Qwen3.5 splits text. Unlike Qwen2's pattern, it keeps combining marks with their letters.
std::string qwen3_5_pattern();

// Neither names the file in its errors.
TokenizerSpec parse_tokenizer_json(std::string document, const TokenizerContext& context);
TokenizerSpec parse_gguf_tokenizer(const Json& metadata);

// Throws unless `value` is a whole number that can be a token's id.
int token_id(const Json& value, std::string_view what);

}  // namespace kerf
