// A published model as named tensors: a safetensors folder or a GGUF file. Opening it reads headers alone.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "ggml/weights/weight.h"

namespace kerf {

class TensorTable;

// Names are the container's own, and shapes are outermost first in both containers. A getter throws Status::bad_file,
// naming the tensor, if it is missing, mis-shaped or contradicts the quantization config. What a getter returns keeps
// the files open by itself.
class Checkpoint {
public:
    enum class Container : uint8_t { safetensors, gguf };

    // Files that were fetched for a plan have their headers, and zeros for the rest.
    enum class Contents : uint8_t { all, headers };

    // A folder, or its config.json, index or one of its shards; any other .safetensors file, in place of the folder's
    // own weights; or a .gguf file (any part, if split).
    static std::unique_ptr<Checkpoint> open(const std::filesystem::path& path, Contents contents = Contents::all);
    virtual ~Checkpoint() = default;

    virtual Container container() const = 0;
    virtual bool has_data() const = 0;  // beyond the headers

    // The folder, or the first GGUF file.
    virtual const std::filesystem::path& path() const = 0;

    // config.json; or a GGUF's metadata as one flat object ("qwen35.block_count", "tokenizer.ggml.tokens").
    virtual const Json& config() const = 0;

    // The tensors as they lie in the files.
    virtual const TensorTable& stored() const = 0;

    // Whether a tensor of exactly this name is stored, and its stored shape.
    virtual bool has(const std::string& tensor) const = 0;
    virtual std::vector<int64_t> shape(const std::string& tensor) const = 0;

    // Whether a module ("model.layers.0.mlp.up_proj", "blk.0.ffn_up") has a weight, in whatever format.
    virtual bool has_matrix(const std::string& module) const = 0;

    // That weight, [rows, inputs], named after the module.
    virtual WeightPtr matrix(const std::string& module, int rows, int inputs) = 0;

    // The `count` matrices [rows, inputs] of experts that are stored together. `name` is a module in GGUF
    // ("blk.0.ffn_up_exps"). In safetensors it is a float tensor [count, rows, inputs], or [count, inputs, rows] if
    // `floats_transposed`, or the stem of GPT-OSS's `_blocks` and `_scales`. Matrix e is named "`name`.e".
    virtual bool has_stack(const std::string& name) const = 0;
    virtual std::vector<WeightPtr> stack(const std::string& name, int count, int rows, int inputs,
                                         bool floats_transposed) = 0;

    // A float tensor as f32. Axes of length 1 are ignored in comparing shapes.
    virtual ConstantPtr floats(const std::string& tensor, const std::vector<int64_t>& shape) = 0;

    // A matrix of as many rows as are stored, which will be read one at a time and in no order. The tensor `factor`, if
    // there is one, may be the one scale of its E4M3 codes.
    virtual WeightPtr table(const std::string& module, int inputs, const std::string& factor) = 0;

    // An I64 tensor of one axis.
    virtual std::vector<int64_t> integers(const std::string& tensor, int count) = 0;

    // Tensors that no getter has accounted for, sorted. A format's activation and cache scales count with their module.
    virtual std::vector<std::string> unused() const = 0;

    // What the plan should tell the user about the format, such as that activations are not rounded as the producer's.
    virtual std::vector<std::string> notes() const = 0;
};

}  // namespace kerf
