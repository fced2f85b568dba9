// A GGUF file, or the parts of a split one, as a Checkpoint.
#include "base/os/files.h"
#include "quant/containers/adapter_error.h"
#include "quant/containers/containers.h"
#include "quant/containers/gguf.h"
#include "quant/containers/gguf_name.h"
#include "quant/containers/model_files.h"
#include "quant/formats/gguf_types.h"

namespace kerf {
namespace {

constexpr int64_t kMaxParts = 65'535;

class GgufCheckpoint final : public TableCheckpoint {
public:
    using TableCheckpoint::TableCheckpoint;

    Container container() const override { return Container::gguf; }
    bool has_matrix(const std::string& module) const override { return has(module + ".weight"); }
    bool has_stack(const std::string& name) const override { return has_matrix(name); }
    std::vector<std::string> notes() const override { return {}; }

    WeightPtr matrix(const std::string& module, int rows, int inputs) override {
        return weight(module, {module, rows, inputs}, 0, 1);
    }

    std::vector<WeightPtr> stack(const std::string& name, int count, int rows, int inputs, bool) override {
        tensors_.at(name + ".weight").expect_shape({count, rows, inputs});
        const LinearModule module{name, rows, inputs};
        // A quantized matrix takes its factor as it is decoded.
        const bool scaled_floats = holds_floats(tensors_.at(name + ".weight")) && has(name + ".scale");
        const ConstantPtr factors = scaled_floats ? floats(name + ".scale", {count}) : nullptr;
        return each_expert(count, [&](int expert) {
            const WeightPtr stored = weight(name, module.expert(expert), expert, count);
            return factors ? times_factor(stored, factors, expert) : stored;
        });
    }

private:
    // Matrix `index` of the `count` that are stored under `stem`.
    WeightPtr weight(const std::string& stem, const LinearModule& module, int index, int count) {
        const StoredTensor tensor = tensors_.take(stem + ".weight").slice(index, count);
        if (holds_floats(tensor)) return float_matrix(module, tensor);
        std::optional<StoredTensor> factor;  // NVFP4's, or Gemma's for an expert: one for each matrix
        if (has(stem + ".scale")) factor = tensors_.take(stem + ".scale", {"F32"}, {count}).slice(index, count);
        tensors_.ignore(stem + ".input_scale");
        return gguf_matrix(module, tensor, factor);
    }
};

struct Part {
    std::shared_ptr<const MappedFile> file;
    GgufHeader header;
    int64_t index = 0, count = 1;
};

Part read_part(const std::filesystem::path& path) {
    Part part{open_model_file(path)};
    const std::span<const uint8_t> bytes = part.file->bytes();
    std::optional<GgufHeader> header = parse_gguf_header(bytes, bytes.size(), path.string());
    KERF_ASSERT(header.has_value());
    part.header = std::move(*header);
    const Json& metadata = part.header.metadata;
    // A file that was merged from parts says that it has 0.
    if (metadata["split.count"].is_null() || metadata["split.count"] == Json(0)) return part;
    part.count = metadata["split.count"].integer(text("{}: split.count", path.string()));
    part.index = metadata["split.no"].integer(text("{}: split.no", path.string()));
    if (part.index < 0 || part.index >= part.count || part.count > kMaxParts)
        throw Error(Status::bad_file, "{} is damaged: split.no is {} and split.count {}", path.string(), part.index,
                    part.count);
    return part;
}

// The paths of all parts, given one of them.
std::vector<std::filesystem::path> part_paths(const std::string& path, const Part& part) {
    if (part.count == 1) return {path};
    const std::string suffix = gguf_part_suffix(part.index + 1, part.count);
    if (!path.ends_with(suffix))
        throw Error(Status::not_found, "{} is part {} of {}; the others can be found only if its name ends in {}", path,
                    part.index + 1, part.count, suffix);
    const std::vector<std::string> paths = GgufName(path).all_parts();
    return {paths.begin(), paths.end()};
}

}  // namespace

std::unique_ptr<Checkpoint> open_gguf(const std::filesystem::path& file, bool has_data) {
    Part named = read_part(file);
    const std::vector<std::filesystem::path> paths = part_paths(file, named);
    const std::string source = paths[0].string();
    TensorTable tensors(source, has_data);
    Json metadata;
    for (int64_t index = 0; index < named.count; ++index) {
        Part other = index == named.index ? Part() : read_part(paths[index]);
        Part& part = index == named.index ? named : other;
        if (part.index != index || part.count != named.count)
            throw Error(Status::bad_file, "{} says that it is part {} of {}; download all parts from one release",
                        paths[index].string(), part.index + 1, part.count);
        tensors.add_file(part.file);
        for (TensorInfo& info : part.header.tensors) tensors.add(std::move(info), part.file);
        if (index == 0) metadata = std::move(part.header.metadata);
    }
    if (const Json& total = metadata["split.tensors.count"]; named.count > 1 && total != Json(tensors.size()))
        throw Error(Status::bad_file,
                    "{} announces {} tensors, but its parts hold {}; download all parts from one release", source,
                    total.dump(), tensors.size());
    if (metadata["general.type"] == Json("adapter"))
        throw IsAnAdapter(Error(Status::unsupported, "{} is an adapter, not a whole model", source));
    return std::make_unique<GgufCheckpoint>(paths[0], std::move(metadata), std::move(tensors));
}

}  // namespace kerf
