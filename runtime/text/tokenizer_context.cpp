// transformers does not take tokenizer.json as the whole tokenizer, so a file that it loads well may be wrong alone.
#include <algorithm>
#include <unordered_set>

#include "base/ascii.h"
#include "base/error.h"
#include "runtime/text/tokenizer_spec.h"

namespace kerf {
namespace {

// Its class in transformers has these built in. Older releases had no such class, and saved Qwen2's in their place.
void impose_qwen3_5(const Json& config, Json& settings) {
    const Json split = Json::Object{
        {"type", "Split"}, {"pattern", Json::Object{{"Regex", qwen3_5_pattern()}}}, {"behavior", "Isolated"}};
    const Json byte_level = Json::Object{
        {"type", "ByteLevel"}, {"add_prefix_space", config["add_prefix_space"] == Json(true)}, {"use_regex", false}};
    settings.set("normalizer", Json::Object{{"type", "NFC"}});
    settings.set("pre_tokenizer",
                 Json::Object{{"type", "Sequence"}, {"pretokenizers", Json::Array{split, byte_level}}});
    settings.set("decoder", Json::Object{{"type", "ByteLevel"}});
}

// As entries of tokenizer.json's `added_tokens`.
Json::Array numbered_tokens(const TokenizerContext& context) {
    const std::string what = "added_tokens_decoder of tokenizer_config.json";
    Json::Array tokens;
    if (const Json& decoder = context.config["added_tokens_decoder"]; !decoder.is_null()) {
        for (const auto& [id, token] : decoder.object(what)) {
            Json& entry = tokens.emplace_back(token.object("each token in " + what));
            entry.set("id", std::min<uint64_t>(ascii::leading_number(id).value_or(UINT64_MAX), INT32_MAX));
        }
    } else if (!context.added_tokens.is_null()) {
        for (const auto& [spelling, id] : context.added_tokens.object("added_tokens.json"))
            tokens.emplace_back(Json::Object{{"id", id}, {"content", spelling}});
    }
    return tokens;
}

// `eos_token` and its like, and the lists of further ones.
std::vector<std::string> special_spellings(const Json& file) {
    std::vector<std::string> spellings;
    const auto add = [&](const Json& token) {
        const Json& spelling = token.is_object() ? token["content"] : token;
        if (spelling.is_string()) spellings.push_back(spelling.string(""));
    };
    if (!file.is_object()) return spellings;
    for (const auto& [key, value] : file.object("")) {
        if (key.ends_with("_token")) add(value);
        if (key.ends_with("_special_tokens") && value.is_array()) std::ranges::for_each(value.array(key), add);
    }
    return spellings;
}

void add_tokens(const TokenizerContext& context, const Vocabulary& vocabulary, Json& settings) {
    Json::Array tokens =
        settings["added_tokens"].is_null() ? Json::Array() : settings["added_tokens"].array("added_tokens");
    std::unordered_set<std::string> known;
    const auto is_new = [&](const Json& token) {
        return known.insert(token["content"].string("an added token's content")).second;
    };
    std::ranges::for_each(tokens, is_new);

    // A token's place in the list gives its id, and a later entry for the same token replaces its flags.
    bool has_grown = false;
    for (Json& token : numbered_tokens(context)) {
        const bool adds = is_new(token);
        has_grown |= adds;
        if (adds || !token["special"].is_null()) tokens.push_back(std::move(token));
    }
    const auto id_of = [](const Json& token) { return token["id"].integer("an added token's id"); };
    if (has_grown)
        std::stable_sort(tokens.begin(), tokens.end(),
                         [&](const Json& a, const Json& b) { return id_of(a) < id_of(b); });

    // transformers would number on for one that the vocabulary lacks, but the model has no row for it.
    for (const Json* file : {&context.config, &context.special_tokens_map})
        for (const std::string& spelling : special_spellings(*file))
            if (vocabulary.find(spelling) && known.insert(spelling).second)
                tokens.emplace_back(Json::Object{{"content", spelling}, {"special", true}});
    settings.set("added_tokens", std::move(tokens));
}

}  // namespace

void apply_context(const TokenizerContext& context, const Vocabulary& vocabulary, Json& settings) {
    if (context.config["split_special_tokens"] == Json(true))
        throw Error(Status::unsupported, "split_special_tokens of tokenizer_config.json is not supported");
    // One that has neither a config nor Qwen's steps was not saved by transformers, and is taken at its word.
    const bool is_qwens = !context.config.is_null() || settings["pre_tokenizer"]["type"] == Json("Sequence");
    const bool has_class = context.model_type.starts_with("qwen3_5") || context.model_type.starts_with("qwen4");
    if (has_class && is_qwens) impose_qwen3_5(context.config, settings);
    add_tokens(context, vocabulary, settings);
}

}  // namespace kerf
