// A GGUF file of floats that a test may change, or make from nothing.
#pragma once

#include "tests/models/tensors.h"

namespace kerf::test {

struct GgufFile {
    GgufFile() = default;
    explicit GgufFile(const std::filesystem::path& path);

    // In every key and tensor name that holds it.
    void rename(const std::string& from, const std::string& to);
    void erase_key(const std::string& key);

    std::string bytes() const;  // with all tensors as F32
    std::unique_ptr<Model> describe(const ModelOptions& options = {}) const;

    Json metadata;
    std::map<std::string, FloatTensor> tensors;
};

}  // namespace kerf::test
