// The two kinds of Checkpoint, and what they have in common.
#pragma once

#include "quant/checkpoint.h"
#include "quant/floats.h"
#include "quant/tensor.h"

namespace kerf {

class TableCheckpoint : public Checkpoint {
public:
    TableCheckpoint(std::filesystem::path path, Json config, TensorTable tensors)
        : path_(std::move(path)), config_(std::move(config)), tensors_(std::move(tensors)) {}

    const std::filesystem::path& path() const final { return path_; }
    bool has_data() const final { return tensors_.has_data(); }
    const Json& config() const final { return config_; }
    const TensorTable& stored() const final { return tensors_; }
    bool has(const std::string& tensor) const final { return tensors_.has(tensor); }
    TensorShape shape(const std::string& tensor) const final { return tensors_.at(tensor).shape; }
    ConstantPtr floats(const std::string& tensor, const TensorShape& shape) final {
        return float_constant(tensors_.take(tensor), shape);
    }
    WeightPtr table(const std::string& module, int inputs, const std::string& factor) final;
    std::vector<int64_t> integers(const std::string& tensor, int count) final;
    std::vector<std::string> unused() const final { return tensors_.unused(); }

protected:
    std::filesystem::path path_;
    Json config_;
    TensorTable tensors_;
};

std::unique_ptr<Checkpoint> open_safetensors_folder(const std::filesystem::path& folder,
                                                    const std::vector<std::string>& shards, bool has_data);
std::unique_ptr<Checkpoint> open_gguf(const std::filesystem::path& file, bool has_data);

}  // namespace kerf
