// What a checkpoint says about generating from it: when to stop, and how to sample.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/json.h"

namespace kerf {

class Tokenizer;

struct GenerationDefaults {
    // Sorted. The union of every end token that the checkpoint names and the well-known ones in its vocabulary, since
    // published configs often lack the one that ends a turn.
    std::vector<int> stop_tokens;

    // Each is empty where the checkpoint says nothing. A temperature of 0 is greedy; a top_k of 0 is off.
    std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty;
    std::optional<int> top_k;

    // From generation_config.json, config.json and tokenizer_config.json, any of which may be missing. As in
    // transformers, a generation config without "do_sample": true asks for greedy decoding.
    static GenerationDefaults from_folder(const std::filesystem::path& folder, const Tokenizer& tokenizer);
    static GenerationDefaults from_gguf(const Json& metadata, const Tokenizer& tokenizer);
};

}  // namespace kerf
