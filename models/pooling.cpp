#include "models/pooling.h"

#include <algorithm>

#include "base/error.h"
#include "quant/containers/model_files.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& file, const std::string& what) {
    throw Error(Status::unsupported, "{}: kerf does not compute embeddings with {}", file.string(), what);
}

Json optional_json(const fs::path& file) { return is_file(file) ? read_model_json(file) : Json(); }

std::optional<Pooling> from_gguf(const Checkpoint& checkpoint) {
    enum Type : uint8_t { none, mean, first, last, rank };
    const Json& metadata = checkpoint.config();
    const std::string key = metadata["general.architecture"].string("general.architecture") + ".pooling_type";
    const int64_t type = metadata[key].is_null() ? int64_t{none} : metadata[key].integer(key);
    if (type == none || type == -1) return std::nullopt;
    if (type != mean && type != last)
        refuse(checkpoint.path(), text("{} = {}{}", key, type, type == rank ? ", which is a reranker's" : ""));
    return Pooling{.mode = type == mean ? Pooling::Mode::mean : Pooling::Mode::last_token};
}

// Older releases of sentence-transformers write a flag for each mode. Several modes are concatenated.
std::vector<std::string> modes_in(const Json& settings, const std::string& where) {
    constexpr std::string_view kFlag = "pooling_mode_";
    std::vector<std::string> modes;
    if (const Json& named = settings["pooling_mode"]; !named.is_null()) {
        for (const Json& mode : named.is_array() ? named.array(where) : Json::Array{named})
            modes.push_back(mode.string(where + ": pooling_mode"));
        return modes;
    }
    for (const auto& [key, value] : settings.object(where))
        if (key.starts_with(kFlag) && value.boolean(text("{}: {}", where, key)))
            modes.push_back(key.substr(kFlag.size()));
    return modes.empty() ? std::vector<std::string>{"mean"} : modes;
}

void read_mode(const fs::path& folder, const std::string& subfolder, Pooling& pooling) {
    const fs::path file = folder / subfolder / "config.json";
    if (fs::path(subfolder).has_parent_path() || subfolder == "..")
        throw Error(Status::bad_file, "{}: the pooling is not in a folder of the model's own", file.string());
    require_inside(folder, file);
    const Json settings = read_model_json(file);
    const std::string mode = join(modes_in(settings, file.string()), " and ");
    if (mode == "mean" || mode == "mean_tokens")
        pooling.mode = Pooling::Mode::mean;
    else if (mode == "weightedmean" || mode == "weightedmean_tokens")
        pooling.mode = Pooling::Mode::weighted_mean;
    else if (mode != "lasttoken")
        refuse(file, text("the pooling '{:.100}'", mode));
    if (const Json& includes = settings["include_prompt"]; !includes.is_null())
        pooling.includes_prompt = includes.boolean(file.string() + ": include_prompt");
}

void read_modules(const fs::path& file, Pooling& pooling) {
    const std::string where = file.string();
    const Json modules = Json::parse(read_model_text(file), where);
    std::vector<std::string> types;
    for (const Json& module : modules.array(where)) {
        const std::string& type = module["type"].string(where + ": type");
        types.push_back(type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : type);
    }
    const std::string steps = join(types, ", ");
    pooling.normalizes = steps == "Transformer, Pooling, Normalize";
    if (!pooling.normalizes && steps != "Transformer, Pooling") refuse(file, text("the modules {:.200}", steps));
    read_mode(file.parent_path(), modules.array(where)[1]["path"].string(where + ": path"), pooling);
}

void read_prompts(const fs::path& file, Pooling& pooling) {
    const std::string where = file.string();
    const Json settings = optional_json(file);
    if (const Json& prompts = settings["prompts"]; !prompts.is_null())
        for (const auto& [name, prompt] : prompts.object(where + ": prompts"))
            pooling.prompts[name] = prompt.is_null() ? "" : prompt.string(where + ": a prompt");
    if (const Json& name = settings["default_prompt_name"]; !name.is_null())
        pooling.default_prompt = name.string(where + ": default_prompt_name");
    if (!settings["truncate_dim"].is_null()) refuse(file, "truncate_dim");
}

void read_input_settings(const fs::path& file, Pooling& pooling) {
    const Json settings = optional_json(file);
    if (settings["do_lower_case"] == true) refuse(file, "do_lower_case");
    if (!settings["modality_config"]["message"].is_null()) refuse(file, "a chat template around each text");
    if (const Json& most = settings["max_seq_length"]; !most.is_null())
        pooling.most_tokens =
            static_cast<int>(std::clamp<int64_t>(most.integer(file.string() + ": max_seq_length"), 1, INT32_MAX));
}

// Some embedding models keep a decoder's type and weights' names, and let each token see the whole text.
void refuse_bidirectional(const Checkpoint& checkpoint) {
    const Json& config = checkpoint.config();
    const fs::path file = checkpoint.path() / "config.json";
    if (config["is_causal"] == false || config["use_bidirectional_attention"] == true)
        refuse(file, "bidirectional attention");
    if (!config["auto_map"]["AutoModel"].is_null()) refuse(file, "code of the checkpoint's own (auto_map)");
}

}  // namespace

std::optional<Pooling> Pooling::read(const Checkpoint& checkpoint) {
    if (checkpoint.container() == Checkpoint::Container::gguf) return from_gguf(checkpoint);
    const fs::path& folder = checkpoint.path();
    if (!is_file(folder / "modules.json")) return std::nullopt;
    refuse_bidirectional(checkpoint);
    Pooling pooling;
    read_modules(folder / "modules.json", pooling);
    read_prompts(folder / "config_sentence_transformers.json", pooling);
    read_input_settings(folder / "sentence_bert_config.json", pooling);
    return pooling;
}

}  // namespace kerf
