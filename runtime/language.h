// Everything in a checkpoint that concerns text.
#pragma once

#include "base/error.h"
#include "ggml/graph/step.h"
#include "quant/checkpoint.h"
#include "runtime/chat/chat_template.h"
#include "runtime/chat/generation_defaults.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

class GrammarCompiler;

class Language {
public:
    // `chat_template`, unless empty, is a file to use in place of the checkpoint's own. Its faults are thrown at once.
    // What `adapter_folder` has of a tokenizer, a template and generation settings comes before the checkpoint's.
    explicit Language(const Checkpoint& checkpoint, const std::filesystem::path& chat_template = {},
                      const std::filesystem::path& adapter_folder = {});

    const Tokenizer& tokenizer() const { return tokenizer_; }
    bool is_stop(int token) const;
    const std::vector<std::string>& stop_strings() const { return defaults_.stop_strings; }
    const std::vector<int>& suppressed_tokens() const { return defaults_.suppressed_tokens; }

    // About what the checkpoint has and kerf does not apply.
    const std::vector<std::string>& warnings() const { return defaults_.warnings; }

    // The checkpoint's settings; where it names no temperature, ones that suit most chat models.
    Sampling default_sampling() const;

    // A missing or unusable template is thrown only here, so that it does not keep a model from completing raw text.
    ChatTemplate chat_template() const;

    const GrammarCompiler& grammars() const { return *grammars_; }

    // The tokens of a prompt that no template has rendered.
    std::vector<int> encode_raw(std::string_view prompt) const;

private:
    Tokenizer tokenizer_;
    GenerationDefaults defaults_;
    std::variant<ChatTemplate, Error> template_;
    std::shared_ptr<const GrammarCompiler> grammars_;
};

// For a plan, which needs no tokenizer: a warning if the model would not open for want of one, and else empty. That of
// a remote model is not fetched, and so not checked.
std::string tokenizer_warning(const Checkpoint& checkpoint);

}  // namespace kerf
