#include "quant/checkpoint.h"

#include <climits>
#include <cstring>

#include "base/os/host_memory.h"
#include "quant/containers/containers.h"
#include "quant/containers/model_files.h"
#include "quant/formats/scaled_matrix.h"

namespace kerf {

std::unique_ptr<Checkpoint> Checkpoint::open(const std::filesystem::path& path, Contents contents) {
    const bool has_data = contents == Contents::all;
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) return open_safetensors_folder(path, find_shards(path), has_data);
    if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored)))
        throw Error(Status::not_found, "{} does not exist; name a model's folder or a .gguf file", path.string());
    // Links are not resolved: in a Hugging Face cache they lead out of the model's folder.
    if (path.extension() == ".json" || path.extension() == ".safetensors") {
        const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
        return open_safetensors_folder(folder, find_shards(folder, path.filename()), has_data);
    }
    return open_gguf(path, has_data);
}

WeightPtr TableCheckpoint::table(const std::string& module, int inputs, const std::string& factor) {
    const StoredTensor& codes = tensors_.at(module + (has(module + ".weight_packed") ? ".weight_packed" : ".weight"));
    if (codes.shape.size() != 2 || codes.shape[0] < 1 || codes.shape[0] > INT_MAX)
        throw Error(Status::bad_file, "tensor {} has the unusable shape {}", codes.name, shape_text(codes.shape));
    expect_scattered_reads(codes.bytes());
    const LinearModule stored{module, static_cast<int>(codes.shape[0]), inputs};
    WeightPtr weight = codes.dtype == "F8_E4M3" && has(factor) && tensors_.at(factor).has_shape({})
                           ? e4m3_weight(stored, tensors_.take(codes.name), tensors_.take(factor))
                           : matrix(module, stored.rows, inputs);
    if (weight->reordered())
        throw Error(Status::unsupported,
                    "tensor {} is a table, whose groups must be consecutive and a multiple of {} wide", codes.name,
                    kMinGroup);
    return weight;
}

std::vector<int64_t> TableCheckpoint::integers(const std::string& tensor, int count) {
    const std::span<const uint8_t> bytes = tensors_.take(tensor, {"I64"}, {count}).bytes();
    std::vector<int64_t> values(count);
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
}

}  // namespace kerf
