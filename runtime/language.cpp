#include "runtime/language.h"

#include <algorithm>

#include "ggml/base/error.h"

namespace kerf {
namespace {

Tokenizer folder_tokenizer(const std::filesystem::path& folder) {
    const std::filesystem::path file = folder / "tokenizer.json";
    if (!std::filesystem::exists(file))
        throw Error(Status::not_found, "{} has no tokenizer.json; copy it from the model that this one is based on",
                    folder.string());
    return Tokenizer::from_file(file);
}

}  // namespace

Language::Language(const Checkpoint& checkpoint)
    : path_(checkpoint.path()),
      gguf_metadata_(checkpoint.container() == Checkpoint::Container::gguf ? std::optional(checkpoint.config())
                                                                           : std::nullopt),
      tokenizer_(gguf_metadata_ ? Tokenizer::from_gguf(*gguf_metadata_) : folder_tokenizer(path_)),
      defaults_(gguf_metadata_ ? GenerationDefaults::from_gguf(*gguf_metadata_, tokenizer_)
                               : GenerationDefaults::from_folder(path_, tokenizer_)) {}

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
            .vocabulary = tokenizer_.size()};
}

ChatTemplate Language::chat_template() const {
    std::optional<ChatTemplate> found =
        gguf_metadata_ ? ChatTemplate::from_gguf(*gguf_metadata_) : ChatTemplate::from_folder(path_);
    if (!found)
        throw Error(Status::unsupported, "{} has no chat template; `kerf run --raw` completes text without one",
                    path_.string());
    return *std::move(found);
}

std::vector<int> Language::encode_raw(std::string_view prompt) const {
    std::vector<int> tokens = tokenizer_.encode(prompt);
    const std::span<const int> prefix = tokenizer_.prefix();
    const bool present = tokens.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), tokens.begin());
    if (!present) tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
    return tokens;
}

}  // namespace kerf
