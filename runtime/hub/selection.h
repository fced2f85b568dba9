// Which of a repository's files make up the model that a user named.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "runtime/hub/model_name.h"
#include "runtime/hub/repository.h"

namespace kerf {

struct Selection {
    std::vector<std::string> paths;   // the small files first
    std::vector<std::string> extras;  // fetched too, though the model runs without them, such as a GGUF's vision tower
    std::string gguf;                 // the file to open; empty for a checkpoint folder
    bool is_adapter = false;          // PEFT's, whose tokenizer and template are among the extras
    bool is_guess = false;            // it was taken for being the only model, from a list that may lack others

    std::vector<std::string> all() const;  // the extras first
};

// `read_json` gives one of the revision's files. Only the index of the shards is needed here.
Selection select_files(const ModelName& name, const Revision& revision,
                       const std::function<Json(const std::string& path)>& read_json);

// Vision towers, drafters and importance matrices are GGUF files too.
bool is_gguf_companion(const std::string& path);

// The first file of each GGUF model.
std::vector<std::string> gguf_models(const Revision& revision);

// The QUANT that picks one of those: its type, such as Q4_K_M, or its path if that would not.
std::string quant_for(const std::string& model, const Revision& revision);

}  // namespace kerf
