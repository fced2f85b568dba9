// A LoRA adapter, as PEFT saves it or llama.cpp converts it. Opening it reads headers alone.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "quant/tensor.h"

namespace kerf {

struct Adapter {
    // What the adapter has for one module: W + scale * b a, where W is `weight` or else the base's.
    struct Target {
        std::optional<StoredTensor> a, b, weight;
        bool a_by_columns = false;  // PEFT stores an embedding's as [rank, vocabulary]
        double scale = 1;

        const std::string& tensor_name() const { return (a ? a : b ? b : weight).value().name; }
    };

    // PEFT's folder or one of its two files, or a GGUF file. A method that is not plain LoRA is refused by name.
    static std::shared_ptr<const Adapter> open(const std::filesystem::path& path);

    std::filesystem::path path;     // the folder, or the GGUF file
    std::string base;               // the name of the model that it was trained on; may be empty
    std::string gguf_architecture;  // empty for PEFT's
    bool ties_ends = false;         // what it does to a tied embedding, it does to the head

    // By module, as the container names it but unwrapped: "layers.0.mlp.up_proj", "blk.0.ffn_up". A tensor that is none
    // of the above stands under its own name, as a `weight`.
    std::map<std::string, Target> targets;
    TensorTable tensors{""};

    bool is_gguf() const { return !gguf_architecture.empty(); }
};

}  // namespace kerf
