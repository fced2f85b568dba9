// How a decoder that was made for embeddings turns the states of a text's tokens into one vector.
#pragma once

#include <map>
#include <optional>

#include "quant/checkpoint.h"

namespace kerf {

struct Pooling {
    enum class Mode : uint8_t { last_token, mean, weighted_mean };  // that weighs each token by its position, from 1

    Mode mode = Mode::last_token;
    bool normalizes = true;
    bool includes_prompt = true;                 // in a mean
    std::map<std::string, std::string> prompts;  // to put before a text, by their names: "query", "document"
    std::string default_prompt;                  // the name of one, or empty
    int most_tokens = INT32_MAX;                 // of a text

    // From the files of sentence-transformers, or a GGUF's `pooling_type`. Nothing for a model that states none.
    // Throws Status::unsupported for steps that kerf does not take, such as a dense layer after the pooling.
    static std::optional<Pooling> read(const Checkpoint& checkpoint);
};

}  // namespace kerf
