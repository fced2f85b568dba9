// What a model is and can do, for a user to read or an app to act on.
#pragma once

#include "models/model.h"
#include "runtime/template_choice.h"

namespace kerf {

// A GGUF's own name, a hub repository's, or else that of the file or the folder.
std::string model_name(const Checkpoint& checkpoint);

struct ModelFacts {
    std::string name, architecture;
    std::string quantization;  // as its publisher would say: "Q4_K_M", "gptq 4-bit", "BF16"
    int trained_context = 0;
    int embedding_dimensions = 0;  // 0 for a model that writes text
    bool has_vision = false, has_draft_head = false;

    // From its chat template, if it has one that is usable.
    bool chats = false, takes_tools = false, reasons = false;

    static ModelFacts of(const Checkpoint& checkpoint, const ModelInfo& info, Quantize quantize,
                         const TemplateOrError& chat_template);
};

}  // namespace kerf
