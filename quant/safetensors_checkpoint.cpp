// A folder of safetensors files as a Checkpoint.
#include "quant/containers.h"
#include "quant/model_files.h"
#include "quant/safetensors.h"

namespace kerf {
namespace {

class SafetensorsCheckpoint final : public TableCheckpoint {
public:
    using TableCheckpoint::TableCheckpoint;

    Container container() const override { return Container::safetensors; }
    bool has_matrix(const std::string& module) const override { return has(module + ".weight"); }

    WeightPtr matrix(const std::string& module, int rows, int inputs) override {
        const StoredTensor& tensor = tensors_.take(module + ".weight");
        tensor.expect_shape({rows, inputs});
        return float_matrix(module, tensor, 0, rows, inputs, false);
    }

    bool has_stack(const std::string& name) const override { return has(name); }

    std::vector<WeightPtr> stack(const std::string& name, int count, int rows, int inputs,
                                 bool floats_transposed) override {
        const StoredTensor& tensor = tensors_.take(name);
        tensor.expect_shape(floats_transposed ? TensorShape{count, inputs, rows} : TensorShape{count, rows, inputs});
        std::vector<WeightPtr> experts;
        experts.reserve(count);
        for (int expert = 0; expert < count; ++expert)
            experts.push_back(
                float_matrix(text("{}.{}", name, expert), tensor, expert, rows, inputs, floats_transposed));
        return experts;
    }

    std::vector<std::string> notes() const override { return {}; }
};

}  // namespace

std::unique_ptr<Checkpoint> open_safetensors_folder(const std::filesystem::path& folder) {
    const std::vector<std::string> shards = find_shards(folder);
    Json config = read_model_json(folder / "config.json");
    TensorTable tensors(folder.string());
    for (const std::string& shard : shards) {
        const std::filesystem::path path = folder / shard;
        const auto file = open_model_file(path);
        for (TensorInfo& info : parse_safetensors_header(file->bytes(), file->bytes().size(), path.string()))
            tensors.add(std::move(info), file);
    }
    return std::make_unique<SafetensorsCheckpoint>(folder, std::move(config), std::move(tensors));
}

}  // namespace kerf
