#include "quant/checkpoint.h"

#include "quant/containers/containers.h"
#include "quant/containers/model_files.h"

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

}  // namespace kerf
