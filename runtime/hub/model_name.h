// What users call a model on the hub.
#pragma once

#include <string>

namespace kerf {

constexpr const char* kMainBranch = "main";

struct ModelName {
    std::string repository;              // org/name
    std::string revision = kMainBranch;  // a branch, a tag or a commit
    std::string quant;                   // may be empty

    // Takes org/name[@REVISION][:QUANT], the same after hf.co/, or the address of a page or a GGUF file on the hub.
    // For a `model` that is no existing path. If it is no name either, the error says which of the two it resembles.
    static ModelName parse(const std::string& model);

    // The shortest spelling that parses to this.
    std::string spelling() const;
};

// Whether `model` is something on disk, and so no name. A broken link counts, so that whoever opens it can say what
// is wrong.
bool is_local_path(const std::string& model);

}  // namespace kerf
