// A folder of safetensors files as a Checkpoint. The tensors that a module has decide whether it is quantized.
#include "quant/containers/containers.h"
#include "quant/containers/model_files.h"
#include "quant/containers/safetensors.h"
#include "quant/formats/format.h"

namespace kerf {
namespace {

class SafetensorsCheckpoint final : public TableCheckpoint {
public:
    SafetensorsCheckpoint(std::filesystem::path folder, Json config, TensorTable tensors)
        : TableCheckpoint(std::move(folder), std::move(config), std::move(tensors)),
          format_(find_format(quantization_config(config_, path_), tensors_)) {}

    Container container() const override { return Container::safetensors; }
    bool has_matrix(const std::string& module) const override { return has(module + ".weight") || is_packed(module); }

    WeightPtr matrix(const std::string& module, int rows, int inputs) override {
        if (format_) ignore_runtime_scales(module);
        if (!is_packed(module) && holds_floats(tensors_.at(module + ".weight")))
            return float_matrix({module, rows, inputs}, tensors_.take(module + ".weight"));
        return format_of(module).matrix(tensors_, {module, rows, inputs});
    }

    bool has_stack(const std::string& name) const override {
        return has(name) || has(name + "_blocks") || has(name + "_packed");
    }

    std::vector<WeightPtr> stack(const std::string& name, int count, int rows, int inputs,
                                 bool floats_transposed) override {
        const LinearModule module{name, rows, inputs};
        if (has(name + "_blocks")) return mxfp4_stack(tensors_, module, count);
        if (has(name + "_packed") || !holds_floats(tensors_.at(name)))
            return format_of(name).stack(tensors_, module, count);
        const StoredTensor& tensor = tensors_.take(name);
        tensor.expect_shape(floats_transposed ? TensorShape{count, inputs, rows} : TensorShape{count, rows, inputs});
        return each_expert(count, [&](int expert) {
            return float_matrix(module.expert(expert), tensor.slice(expert, count), floats_transposed);
        });
    }

    std::vector<std::string> notes() const override {
        std::vector<std::string> notes;
        if (format_ && format_->rounds_activations())
            notes.emplace_back(
                "the checkpoint asks for quantized activations; its weights are used exactly, but "
                "activations are not rounded as its producer does, so logits differ slightly");
        if (has_cache_scales_) notes.emplace_back("the checkpoint's KV cache scales are not used");
        return notes;
    }

private:
    bool is_packed(const std::string& module) const {
        return has(module + ".qweight") || has(module + ".weight_packed");
    }

    const Format& format_of(const std::string& module) const {
        if (!format_)
            throw Error(
                Status::bad_file,
                "{} is not stored as BF16, F16 or F32, but {} has no quantization_config that says how to read it",
                module, (path_ / "config.json").string());
        return *format_;
    }

    // Calibrated scales for activations and for the KV cache. The latter sit on k_proj and v_proj, or on their parent.
    void ignore_runtime_scales(const std::string& module) {
        for (const char* scale : {".input_scale", ".input_zero_point", ".input_global_scale", ".activation_scale",
                                  ".output_scale", ".output_zero_point"})
            tensors_.ignore(module + scale);
        if (!module.ends_with(".k_proj") && !module.ends_with(".v_proj")) return;
        for (const std::string& owner : {module, module.substr(0, module.rfind('.'))}) {
            for (const char* scale :
                 {".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".q_zero_point", ".k_zero_point", ".v_zero_point"}) {
                has_cache_scales_ |= has(owner + scale);
                tensors_.ignore(owner + scale);
            }
        }
    }

    std::unique_ptr<const Format> format_;  // null if no module is quantized
    bool has_cache_scales_ = false;
};

}  // namespace

std::unique_ptr<Checkpoint> open_safetensors_folder(const std::filesystem::path& folder,
                                                    const std::vector<std::string>& shards, bool has_data) {
    Json config = read_model_json(folder / "config.json");
    TensorTable tensors(folder.string(), has_data);
    for (const std::string& shard : shards) {
        const std::filesystem::path path = folder / shard;
        const auto file = open_model_file(path);
        tensors.add_file(file);
        const size_t before = tensors.size();
        for (TensorInfo& info : parse_safetensors_header(file->bytes(), file->bytes().size(), path.string()))
            tensors.add(std::move(info), file);
        // Any other file that an index names twice, under two spellings, is refused for storing a tensor twice.
        if (tensors.size() == before && shards.size() > 1)
            throw Error(Status::bad_file, "{} is listed as a shard, but holds no tensor", path.string());
    }
    return std::make_unique<SafetensorsCheckpoint>(folder, std::move(config), std::move(tensors));
}

}  // namespace kerf
