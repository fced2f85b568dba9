// What a checkpoint says about generating from it: when to stop, and how to sample.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace kerf {

class Tokenizer;

// How many tokens llama.cpp's repeat penalty covers unless told otherwise. That of transformers covers them all.
constexpr int kLlamaCppRepeatWindow = 64;

struct GenerationDefaults {
    // Sorted. The union of every end token that the checkpoint names and the well-known ones in its vocabulary, since
    // published configs often lack the one that ends a turn.
    std::vector<int> stop_tokens;
    std::vector<std::string> stop_strings;
    std::vector<int> suppressed_tokens;  // sorted; never drawn

    // Each is empty where the checkpoint says nothing. A temperature of 0 is greedy; a top_k of 0 is off.
    std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty;
    std::optional<int> top_k;
    int repeat_window = 0;  // as in Sampling

    std::vector<std::string> warnings;  // one for each setting that would change a reply and is not applied

    // From generation_config.json, config.json and tokenizer_config.json, any of which may be missing. A generation
    // config asks for greedy decoding if "do_sample" is false, or if it has neither that nor a temperature.
    static GenerationDefaults from_folder(const std::filesystem::path& folder, const Tokenizer& tokenizer);
    static GenerationDefaults from_gguf(const Json& metadata, const Tokenizer& tokenizer);
};

}  // namespace kerf
