// A checkpoint whose reply is known beforehand, with its own tokenizer and chat template.
#pragma once

#include "tests/models/tensors.h"
#include "tests/support/support.h"

namespace kerf::test {

// A Llama whose blocks add nothing, so that each token alone decides the next: a piece of the script is followed by
// the next piece, and any other token by the first. A script without <|im_end|> therefore repeats for ever.
//
// Every byte is the token of its own value, and there are no merges, so a text has as many tokens as bytes. A piece
// that is neither a byte nor one of the tokens below gets an id of its own, which only the model writes.
class ScriptedModel {
public:
    enum Token : int16_t { turn_start = 256, turn_end, think_start, think_end, first_piece };
    static constexpr int kVocabulary = 288, kMaxContext = 65536;

    // The logit of the token that follows. All others are 0.
    static constexpr float kLogit = 16;

    explicit ScriptedModel(const std::vector<std::string>& script = {"Hello", " there", "!", "<|im_end|>"});

    std::string path() const { return folder.path(); }

    // Writes `files` again, after a test has changed them.
    void save() const { files.write(folder.path()); }

    // Makes the logits NaN after this token.
    void damage(int token);

    // Fills the tokenizer up with "<padID>", of which the last, <pad288>, has no embedding.
    void outgrow_embeddings() const;

    // What the template makes of [role, content] pairs: <|im_start|>role:content<|im_end|>...<|im_start|>assistant:
    static std::vector<int> prompt(const std::vector<std::pair<std::string, std::string>>& messages);

    TempFolder folder;
    CheckpointFiles files;
};

// Reasons "one two three", and answers "Yes".
inline const std::vector<std::string> kThinkingScript = {"<think>",  "one", " two", " three",
                                                         "</think>", "\n",  "Yes",  "<|im_end|>"};

std::vector<int> byte_tokens(std::string_view text);

}  // namespace kerf::test
