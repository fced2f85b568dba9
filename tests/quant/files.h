// Writing small checkpoints by hand, for the cases that no producer would write.
#pragma once

#include <map>

#include "quant/checkpoint.h"
#include "quant/tensor.h"
#include "tests/support/support.h"

namespace kerf::test {

inline const std::filesystem::path kFormatFixtures = "tests/data/formats";

// What to open for a fixture: its folder, or its first GGUF file.
inline std::filesystem::path fixture_model(const std::string& name) {
    const char* file = name == "gguf" ? "model-00001-of-00003.gguf" : name == "gguf_small" ? "model.gguf" : "";
    return kFormatFixtures / name / file;
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct RawTensor {
    std::string dtype;
    TensorShape shape;
    std::string bytes;
};

using RawTensors = std::map<std::string, RawTensor>;

// The content of a safetensors file. The header is not padded, so the data is seldom aligned.
std::string safetensors_file(const std::string& header, const std::string& data);
std::string safetensors_file(const RawTensors& tensors);

// A safetensors checkpoint that a test may change before it opens it.
struct EditableCheckpoint {
    EditableCheckpoint() = default;
    explicit EditableCheckpoint(const std::string& fixture);

    // Adds the members of a JSON object to the quantization config.
    void configure(const std::string& settings);

    // The files are gone when this returns, but they stay mapped.
    std::unique_ptr<Checkpoint> open() const;

    Json quantization;
    RawTensors tensors;
};

}  // namespace kerf::test
