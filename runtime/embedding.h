// Embeddings of texts. Each text is a request like any other, so the engine batches them, and reuses a common prompt.
#pragma once

#include "models/pooling.h"
#include "runtime/engine/engine.h"

namespace kerf {

struct EmbeddingOptions {
    std::optional<std::string> prompt_name;  // one of Pooling::prompts; by default the checkpoint's choice
    int dimensions = 0;                      // the first so many; 0 is all
    std::string cache_salt;
};

class Embedder {
public:
    // `pooling` outlives it. Throws Status::invalid_argument for options that the model does not have.
    Embedder(const Pooling& pooling, int width, Tokenizer tokenizer, const EmbeddingOptions& options);

    int dimensions() const { return dimensions_; }

    // With the prompt, and the tokens that the tokenizer puts around a text. Throws Status::context_full if there are
    // more than the model or the `context` takes, since nothing is cut off in silence. `name` stands for it in errors.
    std::vector<int> tokens_of(std::string_view words, std::string_view name, int context) const;
    void check_length(size_t tokens, std::string_view name, int context) const;

    // Hands over the vectors in order, on this thread.
    void embed(Engine& engine, std::vector<std::vector<int>> texts,
               const std::function<void(const std::vector<float>&)>& take, const std::atomic<bool>* cancel) const;

private:
    struct Job;
    Job submit(Engine& engine, std::vector<int> tokens) const;

    const Pooling& pooling_;
    int width_, dimensions_;
    Tokenizer tokenizer_;
    std::string prompt_, salt_;
    int unpooled_ = 0;  // the first so many tokens
};

}  // namespace kerf
