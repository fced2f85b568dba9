#include "tests/runtime/constraints/grammars.h"

#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

std::vector<uint32_t> next_mask(TokenMasks& masks) {
    std::vector<uint32_t> mask(mask_words(tagged_tokenizer().size()));
    masks.fill({}, mask);
    masks.check();
    return mask;
}

Tokenizer make_tokenizer() {
    Json tokenizer = read_json("tests/data/tokenizer/tokenizer.json");
    Json::Array added = tokenizer["added_tokens"].array("added_tokens");
    int64_t size = added.back()["id"].integer("id") + 1;
    for (const std::string& tag :
         split("<tool_call> </tool_call> <|start|> <|end|> <|channel|> <|message|> <|constrain|> "
               "<|channel> <channel|> <|tool_call> <tool_call|> <|\"|> <|python_tag|>",
               ' '))
        added.emplace_back(Json::Object{{"id", size++}, {"content", tag}, {"special", tag.find('|') != tag.npos}});
    tokenizer.set("added_tokens", added);
    return Tokenizer::from_folder(TempFolder().write("tokenizer.json", tokenizer.dump()).parent_path(), "");
}

}  // namespace

const Tokenizer& tagged_tokenizer() {
    static const Tokenizer tokenizer = make_tokenizer();
    return tokenizer;
}

int stop_token() { return *tagged_tokenizer().find("<|im_end|>"); }

const GrammarCompiler& grammar_compiler() {
    static const GrammarCompiler compiler(tagged_tokenizer(), {stop_token()});
    return compiler;
}

std::unique_ptr<TokenMasks> masks_for(const Constraint& constraint, const ReplyForm& form, bool one_call) {
    return grammar_compiler().masks(reply_grammar(constraint, form, one_call, tagged_tokenizer()).value(), {});
}

std::vector<int> allowed_tokens(TokenMasks& masks) {
    const std::vector<uint32_t> mask = next_mask(masks);
    std::vector<int> tokens;
    for (int id = 0; id < tagged_tokenizer().size(); ++id)
        if (mask[id / 32] >> id % 32 & 1) tokens.push_back(id);
    return tokens;
}

bool allows(TokenMasks& masks, std::string_view reply) {
    std::vector<int> tokens = tagged_tokenizer().encode(reply);
    tokens.push_back(stop_token());
    bool allowed = true;
    for (size_t i = 0; allowed && i < tokens.size(); ++i) {
        allowed = next_mask(masks)[tokens[i] / 32] >> tokens[i] % 32 & 1;
        masks.accept(allowed ? tokens[i] : stop_token());  // after which they begin again
    }
    return allowed;
}

}  // namespace kerf::test
