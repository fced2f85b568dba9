// Checkpoints as transformers and the quantizers write them.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "base/setting.h"
#include "models/dialects/experts.h"
#include "models/dialects/tensor_names.h"
#include "models/views.h"
#include "quant/containers/model_files.h"
#include "quant/tensor.h"

namespace kerf {
namespace {

// transformers prefers `rope_type` to its older name, and reads some zeros as absent.
bool is_overridden_or_unset(const Json& group, const std::string& key, const Json& value) {
    if (key == "type") return !group["rope_type"].is_null();
    return (key.starts_with("mscale") || key.starts_with("beta_")) && value.is_number() && value.number(key) == 0;
}

// Those of one type of layer are an object among the others.
void add_rope(Config& config, const Json& group, const std::string& prefix, const std::string& path,
              const std::string& file) {
    for (const auto& [key, value] : group.object(text("{}: {}", file, path))) {
        const std::string spelling = text("{}.{}", path, key);
        if (value.is_object()) {
            config.check_spelling(spelling);
            add_rope(config, value, prefix + key + ".", spelling, file);
        } else if (!is_overridden_or_unset(group, key, value)) {
            config.set(prefix + (key == "type" ? "rope_type" : key), value, spelling);
        }
    }
}

// Its keys are the layers' numbers, padded with zeros.
void add_layer_settings(Config& config) {
    constexpr std::string_view key = "per_layer_config";
    if (!config.has(key)) return;
    for (const auto& [number, settings] : config[key].object(config.where(key))) {
        int layer = -1;
        const char* const end = number.data() + number.size();
        if (std::from_chars(number.data(), end, layer).ptr != end || layer < 0 || layer >= config.layers())
            throw Error(Status::bad_file, "{} has \"{:.60}\", which is no layer's number", config.where(key), number);
        for (const auto& [name, value] : settings.object(text("{}.{}", config.where(key), number)))
            config.set(text("layer.{}.{}", layer, name), value, text("{}.{}.{}", config.spelling(key), number, name));
    }
}

// Adds the members of an object. RoPE's settings, in either of their places, get the prefix "rope.".
void add_level(Config& config, const Json& level, const std::string& path, const std::string& file) {
    for (const auto& [key, value] : level.object(path.empty() ? file : text("{}: {}", file, path))) {
        const std::string spelling = path.empty() ? key : text("{}.{}", path, key);
        const bool of_rope = key == "rope_theta" || key == "partial_rotary_factor";
        config.set(of_rope ? "rope." + key : key, value, spelling);
    }
    for (const char* group : {"rope_parameters", "rope_scaling"}) {
        if (level[group].is_null()) continue;
        add_rope(config, level[group], "rope.", path.empty() ? group : text("{}.{}", path, group), file);
    }
    if (const char* key = "original_max_position_embeddings"; !level[key].is_null())
        config.set(text("rope.{}", key), level[key], path.empty() ? key : text("{}.{}", path, key));
}

// What transformers assumes for a key that is left out. Sizes need none: the tensors would contradict a wrong guess.
void add_defaults(Config& config, const std::string& type, const Json& level) {
    const auto assume = [&](const std::string& key, const Json& value) {
        const auto is_key = [&](const auto& member) { return member.first == key; };
        // A null that is written out is no omission: it turns a window off.
        if (!config.has(key) && std::ranges::none_of(level.object(""), is_key)) config.set(key, value, key);
    };
    const bool gpt_oss = type == "gpt_oss", gemma = type == "gemma4";
    assume("rms_norm_eps", gpt_oss ? 1e-5 : 1e-6);
    assume("max_position_embeddings", type == "llama" ? 2048 : gpt_oss || gemma ? 131'072 : 32'768);
    if (gpt_oss || gemma || type.starts_with("qwen")) assume("sliding_window", gpt_oss ? 128 : gemma ? 512 : 4096);
    if (type.starts_with("qwen4")) assume("indexer_n_heads", type == "qwen4" ? 16 : 4);
    if (!gpt_oss || config.has("rope_parameters") || config.has("rope_scaling")) return;
    assume("rope.rope_type", "yarn");
    assume("rope.factor", 32);
    assume("rope.truncate", false);
    assume("rope.original_max_position_embeddings", 4096);
}

// Keys that any architecture may have.
void refuse_variants(const Config& config, const std::string& type) {
    const auto refuse_if = [&](bool condition, const char* key, const char* what) {
        if (condition)
            throw Error(Status::unsupported, "{}: kerf does not run {:.60} with {}", config.where(key), type, what);
    };
    refuse_if(!config.flag("is_causal", true), "is_causal", "bidirectional attention");
    refuse_if(config["use_bidirectional_attention"] == Json(true), "use_bidirectional_attention",
              "bidirectional attention");
    refuse_if(!type.starts_with("gemma4") && config.has("per_layer_config") &&
                  config["per_layer_config"] != Json(Json::Object()),
              "per_layer_config", "layers that differ in their settings");
}

void rename_layer_types(Config& config, const std::string& type) {
    const std::string key = "layer_types";
    if (!config[key].is_array()) return;
    Json::Array types = config[key].array(key);
    std::ranges::replace(types, Json("attention"), Json("full_attention"));
    std::ranges::replace(types, Json("mamba"), Json("linear_attention"));
    if (type.starts_with("qwen4")) std::ranges::replace(types, Json("indexed_attention"), Json("full_attention"));
    config.set(key, std::move(types), config.spelling(key));
}

// Every byte is compared, since training may have changed only the rows of a few added tokens.
bool is_copy(const Checkpoint& checkpoint, const std::string& name, const std::string& original) {
    if (!checkpoint.has(name) || !checkpoint.has(original)) return false;
    const StoredTensor &a = checkpoint.stored().at(name), &b = checkpoint.stored().at(original);
    if (a.dtype != b.dtype || a.shape != b.shape) return false;
    constexpr uint64_t kPieceBytes = 4 << 20;
    for (uint64_t at = 0; at < a.size && checkpoint.has_data(); at += kPieceBytes) {
        const uint64_t size = std::min(kPieceBytes, a.size - at);
        if (std::memcmp(a.bytes(at, size).data(), b.bytes(at, size).data(), size) != 0) return false;
        a.release(a.bytes(at, size));
        b.release(b.bytes(at, size));
    }
    return true;
}

// As in transformers 5, a stored head that differs from the embedding wins over a config that ties the two.
void settle_tying(Config& config, const Checkpoint& checkpoint) {
    const std::string tie = "tie_word_embeddings";
    const std::string head = head_module(checkpoint);
    const bool has_head = checkpoint.has_matrix(head);
    if (const Json& top = checkpoint.config()[tie]; top.is_bool() && top != config[tie])
        config.set(tie, !has_head, tie);
    if (has_head && config.flag(tie, true) &&
        !is_copy(checkpoint, head + ".weight", decoder_prefix(checkpoint) + "embed_tokens.weight"))
        config.set(tie, false, tie);
    // An embedding model needs no head, and is published without one whatever its config says.
    if (!has_head && is_file(checkpoint.path() / "modules.json")) config.set(tie, true, tie);
}

// A multimodal model nests its decoder in `text_config`, under the type that a text-only export has.
Config read_config(const Checkpoint& checkpoint) {
    const std::string file = (checkpoint.path() / "config.json").string();
    const Json &top = checkpoint.config(), &nested = top["text_config"];
    Config config(file);
    add_level(config, top, "", file);
    if (!nested.is_null()) add_level(config, nested, "text_config", file);
    if (top["dflash_config"].is_object()) add_level(config, top["dflash_config"], "dflash_config", file);

    std::string type = top["model_type"].string(text("{}: model_type", file));
    for (const char* nestable : {"qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe", "qwen4_exp", "gemma4"})
        if (type == text("{}_text", nestable)) type = nestable;
    config.set("model_type", type, "model_type");

    if (!is_dflash(checkpoint)) {
        refuse_variants(config, type);
        add_defaults(config, type, nested.is_null() ? top : nested);
    }
    rename_layer_types(config, type);
    settle_tying(config, checkpoint);
    if (config.has("num_local_experts")) config.set("num_experts", config["num_local_experts"], "num_local_experts");
    if (config.has("top_k_experts"))
        config.set("num_experts_per_tok", config["top_k_experts"], config.spelling("top_k_experts"));
    if (type == "gemma4") add_layer_settings(config);
    return config;
}

class SafetensorsDialect : public Dialect {
public:
    SafetensorsDialect(Checkpoint& checkpoint, ExpertRows expert_rows)
        : Dialect(read_config(checkpoint)),
          checkpoint_(checkpoint),
          prefix_(decoder_prefix(checkpoint)),
          head_(head_module(checkpoint)),
          draft_head_prefix_(prefix_of(checkpoint, "mtp.pre_fc_norm_hidden").value_or("")),
          expert_rows_(expert_rows) {
        if (!config()["auto_map"]["AutoModelForCausalLM"].is_null())
            note("the config's auto_map names Python code, which is not run: the model is taken for its model_type");
    }

    bool has(const std::string& module) const override { return checkpoint_.has_matrix(stored(module)); }

    Projection projection(const std::string& module, int rows, int inputs, Bias bias) override {
        const std::string name = stored(module);
        if (name.ends_with("_codebook") && checkpoint_.has(name))  // DFlash2's have no ".weight"
            return {checkpoint_.stack(name, 1, rows, inputs, false)[0]};
        WeightPtr weight = checkpoint_.matrix(name, rows, inputs);
        // AutoGPTQ gave a bias to every layer that it packed, whatever the config says.
        const bool biased =
            bias == Bias::yes || (checkpoint_.has(name + ".qweight") && checkpoint_.has(name + ".bias"));
        return {std::move(weight), biased ? checkpoint_.floats(name + ".bias", {rows}) : nullptr};
    }

    ConstantPtr floats(const std::string& tensor, const std::vector<int64_t>& shape) override {
        const std::string name = stored(tensor);
        ConstantPtr values = checkpoint_.floats(name, shape);
        // The one sign of MLX's conversion, which also adds 1 to the norms and keeps every name.
        if (name.ends_with(".conv1d.weight") && checkpoint_.shape(name) == std::vector<int64_t>{shape[0], shape[1], 1})
            throw Error(Status::unsupported, "{}: {} is laid out for MLX; use the original checkpoint or a GGUF",
                        checkpoint_.path().string(), name);
        return values;
    }

    std::vector<WeightPtr> table(const std::string& module, int width) override {
        const std::string name = stored(module), factor = name + ".weight_scale";
        if (checkpoint_.has_matrix(name)) return {checkpoint_.table(name, width, factor)};
        std::vector<WeightPtr> shards;
        const auto next = [&] { return text("{}.shard_{}", name, shards.size()); };
        while (shards.empty() || checkpoint_.has_matrix(next()))
            shards.push_back(checkpoint_.table(next(), width, factor));
        return shards;
    }

    // A plan from the headers alone is the same for any valid ones.
    std::vector<int64_t> integers(const std::string& tensor, int count) override {
        const std::vector<int64_t> values = checkpoint_.integers(stored(tensor), count);
        return checkpoint_.has_data() ? values : std::vector<int64_t>(count, 1);
    }

    ConstantPtr gain(const std::string& module, int size, Gain gain) override {
        const ConstantPtr weight = floats(module + ".weight", {size});
        return gain == Gain::plain ? weight : transformed(weight, [](float value) { return 1 + value; });
    }

    ConstantPtr decay(const std::string& module, int heads) override {
        return transformed(floats(module + ".A_log", {heads}), [](float value) { return -std::exp(value); });
    }

    std::vector<Mlp> experts(const std::string& module, const ExpertShape& shape) override {
        if (checkpoint_.has_stack(stored(module) + ".gate_up_proj")) return fused_experts(stored(module), shape);
        // llm-compressor before 0.12 put a list of its own inside the module, and did separate gate from up.
        if (has(module + ".experts.0.gate_proj")) return listed_experts(module + ".experts", shape);
        // Some exports of Gemma 4 put the list inside a module of its own.
        const std::string nested = module.substr(0, module.rfind('.')) + ".moe.experts";
        if (has(nested + ".0.gate_proj")) return listed_experts(nested, shape);
        std::vector<Mlp> experts = listed_experts(module, shape);
        if (shape.fusion == ExpertShape::alternating && expert_rows(experts) == ExpertRows::interleaved)
            for (Mlp& expert : experts) expert = unfuse(concatenate(expert.gate, expert.up), expert.down, shape.fusion);
        return experts;
    }

    std::string explain(const std::string& tensor) const override {
        const std::string_view name = unwrapped(tensor);
        if (is_of_vision_tower(name)) return kVisionTower;
        if (is_of_audio_tower(name)) return kAudioTower;
        if (name.starts_with("mtp.")) return kDraftHead;
        if (name.starts_with("v_head.")) return "the value head of its training";
        if (is_runtime_scale(name)) return kRuntimeScales;
        const bool is_table = name.ends_with("rotary_emb.inv_freq") || name.ends_with("rotary_emb.original_inv_freq");
        return is_table ? "RoPE's tables, which the config determines" : "";
    }

    bool needed_expert_rows() const override { return needed_expert_rows_; }

private:
    std::string stored(const std::string& name) const {
        if (name == "lm_head") return head_;
        return (name.starts_with("mtp.") ? draft_head_prefix_ : prefix_) + name;
    }

    std::vector<Mlp> fused_experts(const std::string& module, const ExpertShape& shape) {
        const bool alternating = shape.fusion == ExpertShape::alternating;
        const auto stack = [&](const std::string& name, int rows, int inputs) {
            return stacked_projections(checkpoint_, name, alternating ? name + "_bias" : "", shape.count, rows, inputs,
                                       alternating);
        };
        const std::vector<Projection> gate_up = stack(module + ".gate_up_proj", 2 * shape.hidden, shape.width);
        const std::vector<Projection> down = stack(module + ".down_proj", shape.width, shape.hidden);
        std::vector<Mlp> experts(shape.count);
        for (int e = 0; e < shape.count; ++e) experts[e] = unfuse(gate_up[e], down[e], shape.fusion);
        return experts;
    }

    std::vector<Mlp> listed_experts(const std::string& list, const ExpertShape& shape) {
        const Bias bias{shape.fusion == ExpertShape::alternating};
        std::vector<Mlp> experts(shape.count);
        for (int e = 0; e < shape.count; ++e) {
            experts[e] = {projection(text("{}.{}.gate_proj", list, e), shape.hidden, shape.width, bias),
                          projection(text("{}.{}.up_proj", list, e), shape.hidden, shape.width, bias),
                          projection(text("{}.{}.down_proj", list, e), shape.width, shape.hidden, bias)};
        }
        return experts;
    }

    // One producer wrote the whole file, so the first layer that asks decides for all.
    ExpertRows expert_rows(const std::vector<Mlp>& experts) {
        needed_expert_rows_ = true;
        if (expert_rows_ != ExpertRows::detect) return expert_rows_;
        if (!checkpoint_.has_data()) return ExpertRows::interleaved;  // the sizes are the same either way
        expert_rows_ = detect_expert_rows(experts);
        if (expert_rows_ == ExpertRows::detect)
            throw Error(Status::unsupported,
                        "{}: {} holds either the gate rows or the first half of interleaved gate and up rows, and its "
                        "biases do not tell which; use {} (llm-compressor 0.12 or later, "
                        "AutoRound on transformers 5) or {} (AutoRound on transformers 4)",
                        checkpoint_.path().string(), experts[0].gate.weight->name(),
                        setting(Setting::expert_rows, "interleaved"), setting(Setting::expert_rows, "separate"));
        note(text("the experts' biases show that their gate and up rows are {}; {} overrides this",
                  expert_rows_ == ExpertRows::separate ? "separate" : "interleaved", setting(Setting::expert_rows)));
        return expert_rows_;
    }

    Checkpoint& checkpoint_;
    std::string prefix_, head_, draft_head_prefix_;
    ExpertRows expert_rows_;
    bool needed_expert_rows_ = false;
};

}  // namespace

std::unique_ptr<Dialect> safetensors_dialect(Checkpoint& checkpoint, ExpertRows expert_rows) {
    return std::make_unique<SafetensorsDialect>(checkpoint, expert_rows);
}

}  // namespace kerf
