// Checkpoints that tests make: tensors derived from their names, written as a safetensors folder.
#pragma once

#include <map>

#include "models/model.h"

namespace kerf::test {

using Shape = std::vector<int64_t>;

struct FloatTensor {
    Shape shape;
    std::vector<float> values;
};

struct StoredTensor {
    std::string dtype;
    Shape shape;
    std::string bytes;
};

// Uniform in mean +- spread, and rounded to bf16. tests/tools/model_fixtures.py gives the same values.
FloatTensor seeded_floats(const std::string& name, double mean, double spread, const Shape& shape);

// Random bytes, as "U8" or "I32".
StoredTensor seeded_codes(const std::string& name, const std::string& dtype, const Shape& shape);

// As "BF16", "F16" or "F32".
StoredTensor stored(const FloatTensor& tensor, const std::string& dtype = "BF16");

struct CheckpointFiles {
    Json config;
    std::map<std::string, StoredTensor> tensors;
    int shards = 1;

    void write(const std::filesystem::path& folder) const;

    // Writes the files to a temporary folder and describes them.
    std::unique_ptr<Model> describe(const ModelOptions& options = {}) const;
};

std::unique_ptr<Model> describe(const std::filesystem::path& path, const ModelOptions& options = {});

}  // namespace kerf::test
