#include "runtime/constraints/vocabulary.h"

#include <algorithm>

#include "base/text.h"

namespace kerf::constraints {
namespace {

// Those that checkpoints do not always mark as special.
constexpr std::string_view kTags[] = {"<think>",     "</think>",     "<tool_call>",   "</tool_call>", "<|channel>",
                                      "<channel|>",  "<|tool_call>", "<tool_call|>",  "<|\"|>",       "<|start|>",
                                      "<|channel|>", "<|message|>",  "<|constrain|>", "<|end|>",      "<|python_tag|>"};

bool is_markup(const AddedToken& token) { return token.special || std::ranges::count(kTags, token.spelling) > 0; }

}  // namespace

// After the byte comes U+110000. That is no character, so not even a class such as [^a] in a user's grammar takes it.
std::vector<std::string> grammar_spellings(const Tokenizer& tokenizer) {
    std::vector<std::string> spellings(tokenizer.size());
    for (int id = 0; id < tokenizer.size(); ++id)
        if (const std::string_view bytes = tokenizer.bytes(id); bytes.find(kMarkupByte) == bytes.npos)
            spellings[id] = bytes;
    for (const AddedToken& token : tokenizer.added_tokens())
        if (is_markup(token)) spellings[token.id] = text("{}{}{};", kMarkupByte, "\xF4\x90\x80\x80", token.id);
    return spellings;
}

Expression tag_literal(const Tokenizer& tokenizer, std::string_view tag) {
    const std::span<const AddedToken> added = tokenizer.added_tokens();
    const auto token = std::ranges::find(added, tag, &AddedToken::spelling);
    return token != added.end() && is_markup(*token) ? text(R"("\u0001\U00110000{};")", token->id) : literal(tag);
}

}  // namespace kerf::constraints
