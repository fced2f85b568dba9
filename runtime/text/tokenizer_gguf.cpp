// A GGUF file stores tokens and merges, but only names the rest of its tokenizer, in `tokenizer.ggml.pre`.
#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "runtime/text/excerpt.h"
#include "runtime/text/tokenizer_spec.h"

namespace kerf {
namespace {

// What the tokenizer.json of the models behind a name says.
struct Family {
    std::vector<std::string> names;
    std::string pattern;  // GPT-2's if empty
    bool isolates_digits = false, nfc = false, ignore_merges = false, adds_bos = false;
    bool byte_fallback = false;                  // with marks for spaces, and no splitting
    std::span<const std::string_view> specials;  // whatever type the file gives them
};

// Converters call some of them user-defined, so that they are printed, and some normal.
constexpr std::string_view kGemmaSpecials[] = {"<pad>",
                                               "<eos>",
                                               "<bos>",
                                               "<unk>",
                                               "<mask>",
                                               "<|turn>",
                                               "<turn|>",
                                               "<|think|>",
                                               "<|channel>",
                                               "<channel|>",
                                               "<|tool>",
                                               "<tool|>",
                                               "<|tool_call>",
                                               "<tool_call|>",
                                               "<|tool_response>",
                                               "<tool_response|>",
                                               "<|\"|>",
                                               "<|image>",
                                               "<|image|>",
                                               "<image|>",
                                               "<|audio>",
                                               "<|audio|>",
                                               "<audio|>",
                                               "<|video|>"};

constexpr const char* kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kSpaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

std::string words(const char* letters, const char* number) {
    return text(R"({0}|{1}[{2}]+|{3}| ?[^\s{2}\p{{N}}]+[\r\n]*{4})", kContraction, kLead, letters, number, kSpaces);
}

std::vector<Family> families() {
    const std::string cased_words =
        text(R"({0}{1}*{2}+{3}?|{0}{1}+{2}*{3}?|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{4})", kLead,
             R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", kContraction, kSpaces);
    return {
        {.names = {"qwen2", "deepseek-r1-qwen"}, .pattern = words(R"(\p{L})", R"(\p{N})"), .nfc = true},
        {.names = {"qwen35"}, .pattern = qwen3_5_pattern(), .nfc = true},
        {.names = {"llama-bpe", "llama3", "llama-v3"},
         .pattern = words(R"(\p{L})", R"(\p{N}{1,3})"),
         .ignore_merges = true,
         .adds_bos = true},
        // Llama 3's without a BOS token, which is what the converter calls SmolLM3's.
        {.names = {"smaug-bpe"}, .pattern = words(R"(\p{L})", R"(\p{N}{1,3})"), .ignore_merges = true},
        {.names = {"gpt-4o", "llama4"}, .pattern = cased_words, .ignore_merges = true},
        {.names = {"smollm", "starcoder", "refact"}, .isolates_digits = true},
        {.names = {"gpt-2", "phi-2"}},
    };
}

bool flag(const Json& metadata, std::string_view key, bool otherwise) {
    return metadata[key].is_null() ? otherwise : metadata[key].boolean(key);
}

// Ollama's converter writes "default" for one that it does not know. llama.cpp's takes a Qwen3.5 for a Qwen2 if an old
// transformers has saved it, with Qwen2's pattern.
std::string family_name(const Json& metadata) {
    const Json &pre = metadata["tokenizer.ggml.pre"], &stated = metadata["general.architecture"];
    const std::string architecture = stated.is_string() ? stated.string("") : "";
    const bool is_unknown = pre.is_null() || pre == Json("default");
    if ((architecture.starts_with("qwen35") || architecture.starts_with("qwen4")) &&
        (is_unknown || pre == Json("qwen2")))
        return "qwen35";
    if (architecture.starts_with("qwen") && is_unknown) return "qwen2";
    if ((architecture == "gptoss" || architecture == "gpt-oss") && is_unknown) return "gpt-4o";
    if (pre.is_null())
        throw Error(Status::unsupported,
                    "tokenizer.ggml.pre is missing, so it is unknown how to split text; use a newer conversion");
    return pre.string("tokenizer.ggml.pre");
}

Family family_of(const Json& metadata) {
    const std::string& model = metadata["tokenizer.ggml.model"].string("tokenizer.ggml.model");
    if (model == "gemma4") {
        if (flag(metadata, "tokenizer.ggml.add_space_prefix", false))
            throw Error(Status::unsupported, "tokenizer.ggml.add_space_prefix is not supported");
        return {.adds_bos = true, .byte_fallback = true, .specials = kGemmaSpecials};
    }
    if (model != "gpt2")
        throw Error(Status::unsupported, "the model {} is not supported; kerf reads gpt2 and gemma4", excerpt(model));
    const std::string name = family_name(metadata);
    std::vector<std::string> known;
    for (const Family& family : families()) {
        if (std::find(family.names.begin(), family.names.end(), name) != family.names.end()) return family;
        known.push_back(family.names[0]);
    }
    throw Error(Status::unsupported, "the pre-tokenizer {} is not supported; kerf knows {}", excerpt(name),
                join(known, ", "));
}

enum TokenType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

Vocabulary read_tokens(const Json& metadata, const Family& family, std::vector<AddedToken>& added_tokens) {
    const Json::Array& tokens = metadata["tokenizer.ggml.tokens"].array("tokenizer.ggml.tokens");
    const Json::Array& types = metadata["tokenizer.ggml.token_type"].array("tokenizer.ggml.token_type");
    if (tokens.size() > Tokenizer::kMaxTokens)
        throw Error(Status::unsupported, "there are more than {} tokens", Tokenizer::kMaxTokens);
    if (types.size() != tokens.size())
        throw Error(Status::bad_file, "there are {} tokens but {} token types", tokens.size(), types.size());

    std::vector<std::string_view> spellings(tokens.size());
    for (int id = 0; id < std::ssize(tokens); ++id) {
        const std::string& spelling = tokens[id].string("a token");
        int64_t type = types[id].integer("a token type");
        if (type == kByte && family.byte_fallback) type = kNormal;
        if (spelling.starts_with('<') && std::ranges::count(family.specials, spelling)) type = kControl;
        if (type < kNormal || type > kUnused)
            throw Error(Status::unsupported, "token {} has type {}, which this kind of BPE does not use", id, type);
        // Older converters call their padding user-defined.
        if (type == kUnused || (type == kUserDefined && spelling == text("[PAD{}]", id))) continue;
        spellings[id] = spelling;
        if (type != kNormal) added_tokens.push_back({.id = id, .spelling = spelling, .special = type != kUserDefined});
    }
    return Vocabulary(spellings);
}

}  // namespace

std::string qwen3_5_pattern() { return words(R"(\p{L}\p{M})", R"(\p{N})"); }

TokenizerSpec parse_gguf_tokenizer(const Json& metadata) {
    const Family family = family_of(metadata);

    std::vector<MergeRule> rules;
    for (const Json& line : metadata["tokenizer.ggml.merges"].array("tokenizer.ggml.merges"))
        rules.push_back(MergeRule::parse(line.string("a merge")));
    std::vector<AddedToken> added_tokens;
    TokenizerSpec spec{Bpe(read_tokens(metadata, family, added_tokens), rules,
                           {.ignore_merges = family.ignore_merges, .byte_fallback = family.byte_fallback})};
    spec.added_tokens = std::move(added_tokens);

    if (family.nfc) spec.normalizer.add(Normalizer::Form::nfc);
    if (family.isolates_digits) spec.pre_tokenizer.add_digits(/*individually=*/true);
    if (!family.pattern.empty()) spec.pre_tokenizer.add_split(Pattern::regex(family.pattern));
    if (family.byte_fallback) {
        spec.normalizer.mark_spaces();
    } else {
        spec.pre_tokenizer.add_byte_level(/*prefix_space=*/false, /*split=*/family.pattern.empty());
    }

    if (flag(metadata, "tokenizer.ggml.add_bos_token", family.adds_bos))
        spec.prefix = {token_id(metadata["tokenizer.ggml.bos_token_id"], "tokenizer.ggml.bos_token_id")};
    if (flag(metadata, "tokenizer.ggml.add_eos_token", false))
        spec.suffix = {token_id(metadata["tokenizer.ggml.eos_token_id"], "tokenizer.ggml.eos_token_id")};
    return spec;
}

}  // namespace kerf
