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
void add_stops(std::vector<int>& stops, const Json& ids, const std::string& what, const Tokenizer& tokenizer) {
    if (ids.is_null()) return;
    for (const Json& entry : ids.is_array() ? ids.array(what) : Json::Array{ids})
        if (const int64_t id = entry.integer(what); id >= 0 && id < tokenizer.size())
            stops.push_back(static_cast<int>(id));
}

void complete_stops(std::vector<int>& stops, const Tokenizer& tokenizer) {
    for (const AddedToken& token : tokenizer.added_tokens())
        if (std::ranges::count(kEndSpellings, token.spelling)) stops.push_back(token.id);
    std::ranges::sort(stops);
    stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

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
};

}  // namespace

GenerationDefaults GenerationDefaults::from_folder(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
    const std::string source = (folder / "generation_config.json").string();
    const Json generation = read_if_present(source), config = read_if_present(folder / "config.json");
    GenerationDefaults defaults;

    add_stops(defaults.stop_tokens, generation["eos_token_id"], source + ": eos_token_id", tokenizer);
    for (const Json* part : {&config, &config["text_config"]})
        add_stops(defaults.stop_tokens, (*part)["eos_token_id"], "config.json: eos_token_id", tokenizer);
    if (const auto spelling = token_spelling(read_if_present(folder / "tokenizer_config.json")["eos_token"]))
        if (const std::optional<int> id = tokenizer.find(*spelling)) defaults.stop_tokens.push_back(*id);
    complete_stops(defaults.stop_tokens, tokenizer);

    if (generation.is_null()) return defaults;
    generation.object(source);
    Settings{generation, source + ": ", ""}.read_into(defaults, "temperature", "repetition_penalty");
    // transformers is greedy unless do_sample is true, whatever else the file says; then its temperature is 1.
    const bool samples = !generation["do_sample"].is_null() && generation["do_sample"].boolean(source + ": do_sample");
    defaults.temperature = samples ? defaults.temperature.value_or(1) : 0;
    return defaults;
}

GenerationDefaults GenerationDefaults::from_gguf(const Json& metadata, const Tokenizer& tokenizer) {
    GenerationDefaults defaults;
    for (const char* stem : {"eos", "eot", "eom"}) {
        const std::string key = text("tokenizer.ggml.{}_token_id", stem);
        add_stops(defaults.stop_tokens, metadata[key], key, tokenizer);
    }
    complete_stops(defaults.stop_tokens, tokenizer);
    Settings{metadata, "", "general.sampling."}.read_into(defaults, "temp", "penalty_repeat");
    return defaults;
}

}  // namespace kerf
