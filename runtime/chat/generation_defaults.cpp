#include "runtime/chat/generation_defaults.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/checkpoint_text.h"
#include "runtime/text/tokenizer.h"

namespace kerf {
namespace {

// GPT-OSS's <|end|> is not here: it ends one message of a reply, and the answer follows.
// Gemma 4 ends its calls by opening the first result.
constexpr std::string_view kEndSpellings[] = {
    "<|im_end|>",      "<|endoftext|>", "<|return|>", "<|call|>",         "<|eot_id|>", "<|eom_id|>",
    "<|end_of_text|>", "<end_of_turn>", "<turn|>",    "<|tool_response>", "<eos>"};

// `ids` is null, an id or a list of ids. One outside the vocabulary, such as -1 for "none", can never be generated.
void add_ids(std::vector<int>& tokens, const Json& ids, const std::string& what, const Tokenizer& tokenizer) {
    if (ids.is_null()) return;
    for (const Json& entry : ids.is_array() ? ids.array(what) : Json::Array{ids})
        if (const int64_t id = entry.integer(what); id >= 0 && id < tokenizer.size())
            tokens.push_back(static_cast<int>(id));
}

void sort_uniquely(std::vector<int>& tokens) {
    std::ranges::sort(tokens);
    tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
}

void complete_stops(std::vector<int>& stops, const Tokenizer& tokenizer) {
    for (const AddedToken& token : tokenizer.added_tokens())
        if (std::ranges::count(kEndSpellings, token.spelling)) stops.push_back(token.id);
    sort_uniquely(stops);
}

void complete_suppressed(std::vector<int>& suppressed, const std::string& what, const Tokenizer& tokenizer) {
    sort_uniquely(suppressed);
    if (std::ssize(suppressed) == tokenizer.size()) throw Error(Status::bad_file, "{} leaves no token to draw", what);
}

// Each word is a list of ids. As in transformers, an end token is no bad word.
void add_bad_words(GenerationDefaults& defaults, const Json& words, const std::string& what,
                   const Tokenizer& tokenizer) {
    if (words.is_null()) return;
    std::vector<int> banned;
    int longer = 0;
    for (const Json& word : words.array(what)) {
        if (word.is_array() && word.array(what).size() > 1)
            ++longer;
        else
            add_ids(banned, word, what, tokenizer);
    }
    for (const int token : banned)
        if (!std::ranges::binary_search(defaults.stop_tokens, token)) defaults.suppressed_tokens.push_back(token);
    if (longer > 0) defaults.warnings.push_back(text("{} is not applied to its {} of several tokens", what, longer));
}

std::vector<std::string> read_stop_strings(const Json& given, const std::string& what) {
    std::vector<std::string> strings;
    if (given.is_null()) return strings;
    for (const Json& entry : given.is_array() ? given.array(what) : Json::Array{given})
        if (!entry.string(what).empty()) strings.push_back(entry.string(what));
    return strings;
}

// Other settings that change which token is drawn, with the value at which each does nothing.
constexpr std::string_view kUnappliedInFolders = R"({
    "begin_suppress_tokens": [], "forced_decoder_ids": [], "sequence_bias": [], "no_repeat_ngram_size": 0,
    "min_length": 0, "min_new_tokens": 0, "num_beams": 1, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
    "penalty_alpha": 0, "guidance_scale": 1})";
constexpr std::string_view kUnappliedInGguf = R"({"mirostat": 0, "xtc_probability": 0})";

// Reads settings whose keys share a prefix, and checks their range.
struct Settings {
    const Json& values;
    std::string source, prefix;

    std::optional<float> real(const std::string& name, double lowest, double highest) const {
        const Json& value = values[prefix + name];
        if (value.is_null()) return std::nullopt;
        const std::string what = source + prefix + name;
        const double number = value.number(what);
        if (!(number >= lowest && number <= highest))
            throw Error(Status::bad_file, "{} must be between {} and {}, but is {}", what, lowest, highest, number);
        return static_cast<float>(number);
    }

    void read_into(GenerationDefaults& defaults, const char* temperature, const char* repeat_penalty) const {
        constexpr double kLargest = 100;
        defaults.temperature = real(temperature, 0, kLargest);
        defaults.top_p = real("top_p", 0, 1);
        defaults.min_p = real("min_p", 0, 1);
        defaults.repeat_penalty = real(repeat_penalty, 1 / kLargest, kLargest);
        defaults.presence_penalty = real("presence_penalty", -kLargest, kLargest);
        // Some write -1 for "off".
        if (const Json& top_k = values[prefix + "top_k"]; !top_k.is_null())
            defaults.top_k = std::clamp<int64_t>(top_k.integer(source + prefix + "top_k"), 0, Tokenizer::kMaxTokens);
    }

    void warn_of_unapplied(GenerationDefaults& defaults, std::string_view neutral_values) const {
        const Json neutral = Json::parse(neutral_values, "");
        for (const auto& [name, off] : neutral.object("")) {
            const Json& value = values[prefix + name];
            const bool is_off =
                value.is_number() && off.is_number() ? value.number("") == off.number("") : value == off;
            if (!value.is_null() && !is_off)
                defaults.warnings.push_back(text("{}{}{} is not applied", source, prefix, name));
        }
    }
};

}  // namespace

GenerationDefaults GenerationDefaults::from_folder(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
    const std::string source = (folder / "generation_config.json").string();
    const Json generation = read_if_present(source), config = read_if_present(folder / "config.json");
    GenerationDefaults defaults;

    add_ids(defaults.stop_tokens, generation["eos_token_id"], source + ": eos_token_id", tokenizer);
    for (const Json* part : {&config, &config["text_config"]})
        add_ids(defaults.stop_tokens, (*part)["eos_token_id"], "config.json: eos_token_id", tokenizer);
    if (const auto spelling = token_spelling(read_if_present(folder / "tokenizer_config.json")["eos_token"]))
        if (const std::optional<int> id = tokenizer.find(*spelling)) defaults.stop_tokens.push_back(*id);
    complete_stops(defaults.stop_tokens, tokenizer);

    if (generation.is_null()) return defaults;
    generation.object(source);
    const Settings settings{.values = generation, .source = source + ": "};
    settings.read_into(defaults, "temperature", "repetition_penalty");
    settings.warn_of_unapplied(defaults, kUnappliedInFolders);
    // transformers ignores a temperature without do_sample, but whoever states one means it: vLLM and GGUF keep it.
    const Json& do_sample = generation["do_sample"];
    const bool samples =
        do_sample.is_null() ? defaults.temperature.has_value() : do_sample.boolean(source + ": do_sample");
    defaults.temperature = samples ? defaults.temperature.value_or(1) : 0;

    defaults.stop_strings = read_stop_strings(generation["stop_strings"], source + ": stop_strings");
    add_ids(defaults.suppressed_tokens, generation["suppress_tokens"], source + ": suppress_tokens", tokenizer);
    add_bad_words(defaults, generation["bad_words_ids"], source + ": bad_words_ids", tokenizer);
    complete_suppressed(defaults.suppressed_tokens, source, tokenizer);
    return defaults;
}

GenerationDefaults GenerationDefaults::from_gguf(const Json& metadata, const Tokenizer& tokenizer) {
    GenerationDefaults defaults;
    for (const char* name : {"eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids"}) {
        const std::string key = text("tokenizer.ggml.{}", name);
        add_ids(defaults.stop_tokens, metadata[key], key, tokenizer);
    }
    complete_stops(defaults.stop_tokens, tokenizer);
    const std::string suppress_key = "tokenizer.ggml.suppress_tokens", window_key = "general.sampling.penalty_last_n";
    add_ids(defaults.suppressed_tokens, metadata[suppress_key], suppress_key, tokenizer);
    complete_suppressed(defaults.suppressed_tokens, suppress_key, tokenizer);

    const Settings settings{.values = metadata, .prefix = "general.sampling."};
    settings.read_into(defaults, "temp", "penalty_repeat");
    settings.warn_of_unapplied(defaults, kUnappliedInGguf);
    if (!defaults.repeat_penalty) return defaults;
    // To llama.cpp, a window of -1 is the whole context, and one of 0 turns the penalty off.
    const Json& stated = metadata[window_key];
    const int64_t window = stated.is_null() ? kLlamaCppRepeatWindow : stated.integer(window_key);
    if (window == 0) defaults.repeat_penalty.reset();
    defaults.repeat_window = static_cast<int>(std::clamp<int64_t>(window, 0, INT32_MAX));
    return defaults;
}

}  // namespace kerf
