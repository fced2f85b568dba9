#include "quant/formats/format.h"

#include "quant/containers/model_files.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

// Producers that write a file of their own may leave `quant_method` out of it.
Json read_side_file(const std::filesystem::path& folder) {
    if (const auto path = folder / "hf_quant_config.json"; is_file(path)) {
        Json side = read_model_json(path);
        if (side["quantization"].is_object()) side = Json(side["quantization"]);
        side.set("quant_method", "modelopt");
        return side;
    }
    for (const char* name : {"quantize_config.json", "quantization_config.json", "quant_config.json"}) {
        if (!is_file(folder / name)) continue;
        Json side = read_model_json(folder / name);
        if (side["quant_method"].is_null()) side.set("quant_method", side["w_bit"].is_null() ? "gptq" : "awq");
        return side;
    }
    return {};
}

}  // namespace

std::vector<WeightPtr> Format::stack(TensorTable& tensors, const LinearModule& module, int) const {
    const StoredTensor& codes = tensors.at(tensors.has(module.name) ? module.name : module.name + "_packed");
    throw Error(Status::unsupported,
                "tensor {} holds all experts as {}; kerf reads this format with a module for each expert", codes.name,
                codes.dtype);
}

Json quantization_config(const Json& config, const std::filesystem::path& folder) {
    Json own;
    for (const Json* place :
         {&config["compression_config"], &config["text_config"]["quantization_config"], &config["quantization_config"]})
        if (!place->is_null()) own = *place;
    if (own["quant_method"].is_null() && config["quantization"]["bits"].is_number())
        own = Json::Object{{"quant_method", "mlx"}};
    Json side = read_side_file(folder);
    if (own.is_null()) return side;
    const Json::Object& own_members = own.object("quantization_config");
    if (side.is_null() || (!own["quant_method"].is_null() && own["quant_method"] != side["quant_method"])) return own;
    Json::Object members = side.object("");  // lookups find the last member of a name, so config.json's win
    members.insert(members.end(), own_members.begin(), own_members.end());
    return members;
}

FormatPtr find_format(const Json& quantization, const TensorTable& tensors) {
    if (quantization.is_null()) return nullptr;
    const std::string method = lowercase_setting(quantization, "quant_method");
    if (method == "gptq") return gptq_format(quantization);
    if (method == "auto-round" || method == "auto_round") return auto_round_format(quantization, tensors);
    if (method == "awq") return awq_format(quantization);
    if (method == "compressed-tensors") return compressed_tensors_format(quantization);
    if (method == "fp8") return fp8_format(quantization);
    if (method == "modelopt") return modelopt_format(quantization);
    if (method == "mxfp4") return nullptr;
    throw unsupported_setting("quant_method", method,
                              "gptq, auto-round, awq, compressed-tensors, mxfp4, fp8 and modelopt");
}

}  // namespace kerf
