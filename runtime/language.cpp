#include "runtime/language.h"

#include <algorithm>
#include <iterator>

#include "runtime/chat/checkpoint_text.h"
#include "runtime/constraints/grammar_compiler.h"
#include "runtime/template_choice.h"

namespace kerf {
namespace {

Tokenizer folder_tokenizer(const std::filesystem::path& folder, const Json& config) {
    if (!std::filesystem::exists(folder / "tokenizer.json"))
        throw Error(Status::not_found, "{} has no tokenizer.json; copy it from the model that this one is based on",
                    folder.string());
    const Json& type = config["model_type"];
    return Tokenizer::from_folder(folder, type.is_string() ? type.string("") : "");
}

bool is_gguf(const Checkpoint& checkpoint) { return checkpoint.container() == Checkpoint::Container::gguf; }

Tokenizer read_tokenizer(const Checkpoint& checkpoint, const std::filesystem::path& adapter_folder) {
    if (!adapter_folder.empty() && is_present(adapter_folder / "tokenizer.json"))
        return folder_tokenizer(adapter_folder, checkpoint.config());
    return is_gguf(checkpoint) ? Tokenizer::from_gguf(checkpoint.config())
                               : folder_tokenizer(checkpoint.path(), checkpoint.config());
}

// A fine-tune of a base model often ends its turns with a token of its own.
GenerationDefaults read_defaults(const Checkpoint& checkpoint, const std::filesystem::path& adapter_folder,
                                 const Tokenizer& tokenizer) {
    GenerationDefaults chosen = is_gguf(checkpoint) ? GenerationDefaults::from_gguf(checkpoint.config(), tokenizer)
                                                    : GenerationDefaults::from_folder(checkpoint.path(), tokenizer);
    if (adapter_folder.empty()) return chosen;
    GenerationDefaults other = GenerationDefaults::from_folder(adapter_folder, tokenizer);
    if (is_present(adapter_folder / "generation_config.json")) std::swap(chosen, other);
    std::vector<int> stops;
    std::ranges::set_union(chosen.stop_tokens, other.stop_tokens, std::back_inserter(stops));
    chosen.stop_tokens = std::move(stops);
    return chosen;
}

}  // namespace

Language::Language(const Checkpoint& checkpoint, const std::filesystem::path& chat_template,
                   const std::filesystem::path& adapter_folder)
    : tokenizer_(read_tokenizer(checkpoint, adapter_folder)),
      defaults_(read_defaults(checkpoint, adapter_folder, tokenizer_)),
      template_(choose_template(checkpoint, chat_template, adapter_folder)),
      grammars_(std::make_shared<GrammarCompiler>(tokenizer_, defaults_.stop_tokens)) {
    // A folder of downloads holds the files of many models, so this one is not taken unasked.
    const std::filesystem::path beside = checkpoint.path().parent_path() / "chat_template.jinja";
    if (is_gguf(checkpoint) && chat_template.empty() && is_present(beside))
        defaults_.warnings.push_back(
            text("{} is not used for a GGUF file unless you name it as the chat template", beside.string()));
}

bool Language::is_stop(int token) const {
    return std::binary_search(defaults_.stop_tokens.begin(), defaults_.stop_tokens.end(), token);
}

Sampling Language::default_sampling() const {
    const bool silent = !defaults_.temperature;
    return {.temperature = defaults_.temperature.value_or(0.7F),
            .top_k = defaults_.top_k.value_or(silent ? 40 : 0),
            .top_p = defaults_.top_p.value_or(silent ? 0.95F : 1),
            .min_p = defaults_.min_p.value_or(0),
            .presence_penalty = defaults_.presence_penalty.value_or(0),
            .repeat_penalty = defaults_.repeat_penalty.value_or(1),
            .vocabulary = tokenizer_.size(),
            .repeat_window = defaults_.repeat_window};
}

ChatTemplate Language::chat_template() const {
    if (const Error* error = std::get_if<Error>(&template_)) throw *error;
    return std::get<ChatTemplate>(template_);
}

std::vector<int> Language::encode_raw(std::string_view prompt) const {
    return tokenizer_.with_prefix(tokenizer_.encode(prompt));
}

std::string tokenizer_warning(const Checkpoint& checkpoint) {
    if (!checkpoint.has_data()) return "";
    try {
        const Language language(checkpoint);
        return "";
    } catch (const Error& error) {
        return text("this model will not open for text: {}", error.what());
    }
}

}  // namespace kerf
