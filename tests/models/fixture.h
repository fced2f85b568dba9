// A tiny random checkpoint, with the logits that transformers gives for it in f32 (tests/tools/model_fixtures.py).
#pragma once

#include "tests/models/tensors.h"

namespace kerf::test {

// Tests change the config and the tensors before they describe them.
struct Fixture {
    std::filesystem::path folder;
    Json config;
    std::map<std::string, FloatTensor> tensors;
    std::map<std::string, std::vector<int64_t>> integers;
    std::vector<int> tokens;
    std::vector<float> logits;  // [tokens, vocabulary]

    explicit Fixture(const std::string& name);

    CheckpointFiles files(const std::string& dtype = "BF16") const;
    std::unique_ptr<Model> describe(const ModelOptions& options = {}) const { return files().describe(options); }

    // Removes a tensor and returns it.
    FloatTensor take(const std::string& name);

    // The error of the model's logits at each position, on the scalar device, and the largest of them.
    std::vector<double> errors(const Model& model) const;
    double worst_error(const Model& model) const;
};

// Those that have a GGUF too, named after their architectures; and all of them.
std::vector<std::string> architecture_fixtures();
std::vector<std::string> all_fixtures();

// Of one of the former. Gemma has one name for all its sizes.
std::string architecture_of(const std::string& fixture);

}  // namespace kerf::test
