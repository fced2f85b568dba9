#include "models/adapters/adapter.h"

#include <algorithm>
#include <cmath>

#include "models/dialects/tensor_names.h"
#include "quant/containers/gguf.h"
#include "quant/containers/model_files.h"
#include "quant/containers/safetensors.h"
#include "quant/formats/module_rules.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

struct Ending {
    std::string_view suffix;
    std::optional<StoredTensor> Adapter::Target::*part;
};

// The first that fits counts. A state that was not saved by PEFT itself keeps the adapter's name, "default".
constexpr Ending kEndings[] = {
    {".lora_A.weight", &Adapter::Target::a},
    {".lora_B.weight", &Adapter::Target::b},
    {".lora_A.default.weight", &Adapter::Target::a},
    {".lora_B.default.weight", &Adapter::Target::b},
    {".lora_embedding_A", &Adapter::Target::a},
    {".lora_embedding_B", &Adapter::Target::b},
    {".weight.lora_a", &Adapter::Target::a},
    {".weight.lora_b", &Adapter::Target::b},
    {".base_layer.weight", &Adapter::Target::weight},
    {".modules_to_save.weight", &Adapter::Target::weight},
    {".modules_to_save.default.weight", &Adapter::Target::weight},
    {".weight", &Adapter::Target::weight},
    {"", &Adapter::Target::weight},
};

// `scale_of` is given a module's name as the file has it, and its rank.
void add_tensors(Adapter& adapter, std::vector<TensorInfo> infos, const std::shared_ptr<const MappedFile>& file,
                 const std::function<double(const std::string& module, double rank)>& scale_of) {
    const std::string source = file->path().string();
    adapter.tensors = TensorTable(source);
    adapter.tensors.add_file(file);
    for (TensorInfo& info : infos) adapter.tensors.add(std::move(info), file);
    for (const StoredTensor* tensor : adapter.tensors.by_name()) {
        const std::string& name = tensor->name;
        if (name.ends_with(".original_module.weight")) continue;  // the base's own, beside the one that was trained
        const Ending& ending =
            *std::ranges::find_if(kEndings, [&](const Ending& known) { return name.ends_with(known.suffix); });
        const std::string module = name.substr(0, name.size() - ending.suffix.size());
        Adapter::Target& target = adapter.targets[std::string(unwrapped(module))];
        // Older releases of PEFT save a trained module twice.
        if (target.*ending.part && ending.part != &Adapter::Target::weight)
            throw Error(Status::bad_file, "{} has {:.200} twice, under two names", source, name);
        target.*ending.part = *tensor;
        target.a_by_columns |= ending.suffix == ".lora_embedding_A";
        if (ending.part == &Adapter::Target::b && !tensor->shape.empty())
            target.scale = scale_of(module, static_cast<double>(tensor->shape.back()));
    }
    if (adapter.targets.empty())
        throw Error(Status::bad_file, "{} holds no tensor; save the adapter again, with its weights gathered", source);
}

void expect_plain_lora(const Json& config, const std::string& source) {
    const auto refuse = [&](const char* key) {
        throw Error(Status::unsupported,
                    "{}: {} is {:.100}, but kerf applies only plain LoRA; merge this adapter into its base with PEFT's "
                    "merge_and_unload",
                    source, key, config[key].dump());
    };
    if (config["peft_type"].string(source + ": peft_type") != "LORA") refuse("peft_type");
    for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "alora_invocation_tokens",
                            "layer_replication", "trainable_token_indices", "arrow_config", "kasa_config"})
        if (is_set(config[key]) && config[key] != Json(false)) refuse(key);
    // The others, such as PiSSA, take their first value out of the base's weights, whenever the adapter is loaded.
    const Json& start = config["init_lora_weights"];
    if (start.is_string() && start != Json("gaussian") && start != Json("eva") && start != Json("orthogonal"))
        refuse("init_lora_weights");
}

std::string peft_base(const Json& config) {
    const Json &name = config["base_model_name_or_path"], &revision = config["revision"];
    if (!name.is_string() || name == Json("")) return "";
    return name.string("") + (revision.is_string() && revision != Json("") ? '@' + revision.string("") : "");
}

Adapter open_peft(const fs::path& folder, const std::string& weights) {
    const std::string source = (folder / kAdapterFile).string();
    const Json config = read_model_json(source);
    expect_plain_lora(config, source);
    if (!is_file(folder / weights) && is_file(folder / "adapter_model.bin"))
        throw Error(Status::unsupported, "{} is a PyTorch pickle, which kerf does not read; save it again with PEFT",
                    (folder / "adapter_model.bin").string());

    ModuleRules patterns;
    std::vector<double> alphas;
    if (!config["alpha_pattern"].is_null()) {
        for (const auto& [pattern, alpha] : config["alpha_pattern"].object(source + ": alpha_pattern")) {
            patterns.add_pattern(text(R"((.*\.)?({})$)", pattern), /*anchored=*/true, alphas.size());
            alphas.push_back(alpha.number(source + ": each alpha in alpha_pattern"));
        }
    }
    constexpr double kDefaultAlpha = 8;
    const double usual =
        config["lora_alpha"].is_null() ? kDefaultAlpha : config["lora_alpha"].number(source + ": lora_alpha");
    const bool is_stabilized = config["use_rslora"] == Json(true);
    const auto scale_of = [&](const std::string& module, double rank) {
        constexpr std::string_view kPrefix = "base_model.model.";
        const std::optional<size_t> rule =
            patterns.find(module.substr(module.starts_with(kPrefix) ? kPrefix.size() : 0));
        return (rule ? alphas[*rule] : usual) / (is_stabilized ? std::sqrt(rank) : rank);
    };

    Adapter adapter{
        .path = folder, .base = peft_base(config), .ties_ends = config["ensure_weight_tying"] == Json(true)};
    const auto file = open_model_file(folder / weights);
    add_tensors(adapter, parse_safetensors_header(file->bytes(), file->bytes().size(), file->path().string()), file,
                scale_of);
    return adapter;
}

Adapter open_converted(const fs::path& path) {
    const std::string source = path.string();
    const auto file = open_model_file(path);
    GgufHeader header = parse_gguf_header(file->bytes(), file->bytes().size(), source).value();
    const Json& metadata = header.metadata;
    if (metadata["general.type"] != Json("adapter"))
        throw Error(Status::invalid_argument, "{} is no adapter: its general.type is {:.60}", source,
                    metadata["general.type"].dump());
    if (metadata["adapter.type"] != Json("lora"))
        throw Error(Status::unsupported, "{}: adapter.type is {:.60}, but kerf applies only lora", source,
                    metadata["adapter.type"].dump());
    if (const char* key = "adapter.alora.invocation_tokens"; is_set(metadata[key]))
        throw Error(Status::unsupported, "{} has {}, but kerf applies an adapter to all tokens", source, key);

    Adapter adapter{.path = path,
                    .gguf_architecture = metadata["general.architecture"].string(source + ": general.architecture")};
    if (!adapter.is_gguf()) throw Error(Status::bad_file, "{}: general.architecture is empty", source);
    if (const Json& base = metadata["general.base_model.0.repo_url"]; base.is_string()) adapter.base = base.string("");
    const Json& stated = metadata["adapter.lora.alpha"];
    const double alpha = stated.is_null() ? 0 : stated.number(source + ": adapter.lora.alpha");
    add_tensors(adapter, std::move(header.tensors), file,
                [alpha](const std::string&, double rank) { return alpha == 0 ? 1 : alpha / rank; });
    return adapter;
}

Adapter open_either(const fs::path& path) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(path, ignored), names_weights = path.extension() == ".safetensors";
    if (!is_folder && !names_weights && path.filename() != kAdapterFile && path.filename() != "adapter_model.bin")
        return open_converted(path);
    const fs::path folder = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
    if (!fs::exists(fs::symlink_status(folder / kAdapterFile, ignored)))
        throw Error(Status::not_found, "{} has no {}; name the folder that PEFT saved, or a GGUF adapter",
                    folder.string(), kAdapterFile);
    return open_peft(folder, names_weights && !is_folder ? path.filename().string() : kAdapterWeights);
}

}  // namespace

std::shared_ptr<const Adapter> Adapter::open(const fs::path& path) {
    return std::make_shared<Adapter>(open_either(path));
}

}  // namespace kerf
