#include "models/dialects/gguf_config.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace kerf {
namespace {

struct Synonym {
    const char *gguf, *transformers;
};

constexpr Synonym kArchitectures[] = {
    {"llama", "llama"},          {"qwen2", "qwen2"},     {"qwen3", "qwen3"},           {"qwen3moe", "qwen3_moe"},
    {"qwen3next", "qwen3_next"}, {"qwen35", "qwen3_5"},  {"qwen35moe", "qwen3_5_moe"}, {"gpt-oss", "gpt_oss"},
    {"gemma4", "gemma4"},        {"smollm3", "smollm3"}, {"gptoss", "gpt_oss"},        {"qwen4exp", "qwen4_exp"},
};

// In the file each follows the architecture's name. Those with no counterpart keep their own, for the code below.
constexpr Synonym kKeys[] = {
    {"block_count", "num_hidden_layers"},
    {"nextn_predict_layers", "nextn_predict_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.value_length", "attention.value_length"},
    {"attention.causal", "attention.causal"},
    {"attention.rope_pattern", "no_rope_layers"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.recurrent_layers", "layer_types"},
    {"attention.sliding_window_pattern", "attention.sliding_window_pattern"},
    {"attention.key_length_swa", "attention.key_length_swa"},
    {"attention.value_length_swa", "attention.value_length_swa"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"full_attention_interval", "full_attention_interval"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"norm_top_k_prob", "norm_topk_prob"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"ssm.inner_size", "ssm.inner_size"},
    {"ssm.v_head_reordered", "ssm.v_head_reordered"},
    {"hyper_connection.count", "hc_count"},
    {"hyper_connection.low_rank", "hc_lowrank"},
    {"attention.indexer.head_count", "indexer_n_heads"},
    {"attention.indexer.key_length", "indexer_head_dim"},
    {"attention.indexer.top_k", "indexer_budget"},
    {"attention.compress_ratios", "attention.compress_ratios"},
    {"ple.layers", "ple.layers"},
    {"ple.ngram_size", "ngram_size"},
    {"ple.heads_per_ngram", "heads_per_ngram"},
    {"ple.conv_kernel", "ple_conv_kernel_size"},
    {"ple.eos_token_id", "eos_token_id"},
    {"ple.image_token_id", "image_token_id"},
    {"ple.layer_multipliers", "layer_multipliers"},
    {"ple.head_offsets", "ngram_heads_offsets"},
    {"ple.head_vocab_sizes", "ngram_heads_vocab_sizes"},
    {"rope.mrope_interleaved", "rope.mrope_interleaved"},
    {"rope.freq_base", "rope.rope_theta"},
    {"rope.freq_base_swa", "rope.freq_base_swa"},
    {"rope.dimension_count_swa", "rope.dimension_count_swa"},
    {"rope.dimension_count", "rope.dimension_count"},
    {"rope.dimension_sections", "rope.mrope_section"},
    {"rope.scale_linear", "rope.factor"},
    {"rope.scaling.type", "rope.rope_type"},
    {"rope.scaling.factor", "rope.factor"},
    {"rope.scaling.attn_factor", "rope.gguf_attention_factor"},
    {"rope.scaling.original_context_length", "rope.original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "rope.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope.beta_slow"},
    {"rope.scaling.yarn_truncate", "rope.truncate"},
    {"rope.scaling.yarn_attn_factor", "rope.attention_factor"},
    {"rope.scaling.yarn_log_multiplier", "rope.yarn_log_multiplier"},
};

// A DFlash drafter has these too.
constexpr Synonym kDflashKeys[] = {
    {"attention.causal", "is_causal"},
    {"block_size", "block_size"},
    {"conv_group_size", "conv_group_size"},
    {"conv_kernel_size", "conv_kernel_size"},
    {"embedding_scale", "input_embedding_scale"},
    {"logit_scale", "output_multiplier"},
    {"selector_rank", "selector_rank"},
    {"selector_top_k", "selector_top_k"},
    {"target_layers", "target_layer_ids"},
};

// Keys of other architectures, which would change the result at any value but 0 and this one.
constexpr std::pair<const char*, double> kNeutralValues[] = {
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.output_scale", 1},
    {"attention.temperature_scale", 0},
    {"attn_logit_softcapping", 0},
    {"embedding_scale", 1},
    {"expert_gating_func", 1},
    {"expert_group_count", 1},
    {"expert_weights_scale", 1},
    {"logit_scale", 1},
    {"residual_scale", 1},
    {"rope.scaling.alpha", 1},
    {"rope.scaling.yarn_ext_factor", 1},
    {"router_logit_softcapping", 0},
    {"swiglu_clamp_exp", 0},
    {"swiglu_clamp_shexp", 0},
    {"use_parallel_residual", 0},
};

// The starts of keys that the tensors settle, or that are about something else than the decoder.
constexpr std::string_view kIrrelevantKeys[] = {"vocab_size",
                                                "pooling_type",
                                                "rope.scaling.finetuned",
                                                "rope.mrope_section",
                                                "mrope_sections",
                                                "vision",
                                                "image_",
                                                "video_",
                                                "audio",
                                                "mm."};

constexpr const char* kScaleKey = "attention.scale";

// Gives a key a value that the file states in other terms. Messages go on naming the key that it has in the file.
void derive(Config& config, const std::string& key, Json value, const std::string& from) {
    config.set(key, std::move(value), config.spelling(from));
}

// Other models are published under these architectures' names too, with settings that must not be overlooked.
void refuse_variants(const Config& config, const std::string& type) {
    const auto refuse_if = [&](bool condition, const char* key, const char* what) {
        if (condition)
            throw Error(Status::unsupported, "{}: kerf does not run {} with {}", config.where(key), type, what);
    };
    refuse_if(config.has("hadamard"), "hadamard", "weights that expect rotated inputs");
    refuse_if(type == "llama" && config.count("num_experts", kMaxExperts, 0) > 0, "num_experts", "experts");
    refuse_if(type != "gpt_oss" && type != "gemma4" && config.count("sliding_window", kMaxPositions, 0) > 0,
              "sliding_window", "a sliding window from GGUF");
    refuse_if(!config.flag("attention.causal", true), "attention.causal", "bidirectional attention");
    refuse_if(config.size("attention.value_length", kMaxHeadDim, config.head_dim()) != config.head_dim(),
              "attention.value_length", "keys and values of different sizes");
    refuse_if(config.has("rope.yarn_log_multiplier"), "rope.yarn_log_multiplier", "this form of YaRN");
    refuse_if(
        type != "gemma4" && config.has("final_logit_softcapping") && config["final_logit_softcapping"] != Json(0.0),
        "final_logit_softcapping", "capped logits");
    refuse_if((type.starts_with("qwen3_5") || type == "qwen4_exp") && !config.flag("rope.mrope_interleaved", true),
              "rope.mrope_interleaved", "RoPE's axes in sections");
    refuse_if(type != "smollm3" && config.has("no_rope_layers"), "no_rope_layers", "layers that have no RoPE");
}

bool is_set(const Json& flag, const std::string& where) {
    return flag.is_bool() ? flag.boolean(where) : flag.integer(where) != 0;
}

void refuse_unless_neutral(const Checkpoint& checkpoint, const std::string& key, double neutral) {
    const Json& stated = checkpoint.config()[key];
    if (stated.is_null()) return;
    const std::string where = text("{}: {}", checkpoint.path().string(), key);
    for (const Json& entry : stated.is_array() ? stated.array(where) : Json::Array{stated}) {
        const double value = entry.is_bool() ? entry.boolean(where) : entry.number(where);
        if (value != 0 && !(std::fabs(value - neutral) <= 1e-6 * neutral))
            throw Error(Status::unsupported, "{} is {}, which kerf does not apply to this architecture", where, value);
    }
}

// A size may be given for each layer. Ollama tells the delta nets by their having no heads.
void derive_from_list(Config& config, const std::string& key, bool is_hybrid) {
    if (!config[key].is_array()) return;
    const std::string where = config.where(key);
    Json::Array has_none;
    int64_t size = 0;
    for (const Json& entry : config[key].array(where)) {
        const int64_t own = entry.integer(where);
        if (own == 0 ? !is_hybrid : size != 0 && own != size)
            throw Error(Status::unsupported, "{} differs between layers, which kerf does not run", where);
        has_none.emplace_back(own == 0);
        size = own ? own : size;
    }
    if (!config.has("layer_types") && std::ranges::count(has_none, Json(true)) > 0 && key == "num_key_value_heads")
        derive(config, "layer_types", std::move(has_none), key);
    derive(config, key, size, key);
}

void derive_layers(Config& config) {
    // The draft head's layers are stored, and counted, after the model's own.
    const int blocks = config.layers(), layers = blocks - config.count("nextn_predict_layers", blocks - 1, 0);
    derive(config, "num_hidden_layers", layers, "num_hidden_layers");
    if (!config.has("layer_types")) return;
    const std::string where = config.where("layer_types");
    Json::Array types;
    for (const Json& recurrent : config["layer_types"].array(where))
        types.emplace_back(is_set(recurrent, where) ? "linear_attention" : "full_attention");
    if (std::ssize(types) == blocks) types.resize(layers);
    derive(config, "layer_types", std::move(types), "layer_types");
}

void derive_rope(Config& config, const std::string& type) {
    const int head_dim = config.head_dim();
    derive(config, "rope.partial_rotary_factor",
           static_cast<double>(config.size("rope.dimension_count", head_dim, head_dim)) / head_dim,
           "rope.dimension_count");
    // A factor without a type is linear, and llama.cpp reads a factor of 0 as none. Ollama leaves GPT-OSS's out.
    const bool scaled = config.has("rope.factor") && config["rope.factor"] != Json(0.0);
    const char* implied = type == "gpt_oss" ? "yarn" : "linear";
    const std::string scaling = config.choice("rope.rope_type", {"none", "linear", "yarn"}, scaled ? implied : "none");
    derive(config, "rope.rope_type", scaling == "none" ? "default" : scaling, "rope.rope_type");
    // Older files do not say that GPT-OSS leaves YaRN's range unrounded.
    derive(config, "rope.truncate", config.flag("rope.truncate", type != "gpt_oss"), "rope.truncate");
}

void derive_from_tensors(Config& config, const Checkpoint& checkpoint) {
    const std::string embedding = "token_embd.weight";
    const std::vector<int64_t> shape = checkpoint.shape(embedding);
    config.set("vocab_size", shape.empty() ? 0 : shape[0], "the rows of " + embedding);
    config.set("tie_word_embeddings", !checkpoint.has_matrix("output"), "output.weight");
    config.set("mlp_bias", checkpoint.has("blk.0.ffn_up.bias"), "blk.0.ffn_up.bias");
    bool attention_bias = false;
    for (int layer = 0; layer < config.layers(); ++layer)
        for (const char* module : {"attn_q", "attn_qkv"})
            attention_bias = attention_bias || checkpoint.has(text("blk.{}.{}.bias", layer, module));
    config.set("attention_bias", attention_bias, "attn_q.bias");
}

// One value for all layers, or a list.
const Json& for_layer(const Config& config, const std::string& key, int layer) {
    if (!config[key].is_array()) return config[key];
    const Json::Array& values = config[key].array(config.where(key));
    if (std::ssize(values) != config.layers())
        throw Error(Status::bad_file, "{} has {} entries for {} layers", config.where(key), values.size(),
                    config.layers());
    return values[layer];
}

// The plain keys describe the global layers, and those that end in "_swa" the others.
void derive_gemma4(Config& config, const Checkpoint& checkpoint) {
    const std::string pattern = "attention.sliding_window_pattern", head = "attention.key_length_swa";
    const int head_dim = config.size(head, kMaxHeadDim);
    if (config.size("attention.value_length_swa", kMaxHeadDim, head_dim) != head_dim)
        throw Error(Status::unsupported, "{}: kerf does not run gemma4 with keys and values of different sizes",
                    config.where("attention.value_length_swa"));
    config[pattern].array(config.where(pattern));
    Json::Array types;
    const int first_sharer = config.layers() - config.count("num_kv_shared_layers", config.layers(), 0);
    bool has_values = false;  // in the global layers that have keys
    for (int layer = 0; layer < config.layers(); ++layer) {
        const bool slides = is_set(for_layer(config, pattern, layer), config.where(pattern));
        types.emplace_back(slides ? "sliding_attention" : "full_attention");
        if (slides) derive(config, text("layer.{}.head_dim", layer), head_dim, head);
        for (const char* key : {"num_key_value_heads", "intermediate_size"})
            derive(config, text("layer.{}.{}", layer, key), for_layer(config, key, layer), key);
        if (layer >= first_sharer || (slides && layer + 1 < config.layers())) continue;
        has_values = checkpoint.has_matrix(text("blk.{}.attn_v", layer)) ||
                     checkpoint.has_matrix(text("blk.{}.attn_qkv", layer));
    }
    derive(config, "layer_types", std::move(types), pattern);
    derive(config, "per_layer_config", Json::Object{}, pattern);
    config.set("attention_k_eq_v", !has_values, "attn_v.weight");
    if (const std::string table = "per_layer_token_embd.weight";
        checkpoint.has(table) && !checkpoint.shape(table).empty())
        config.set("vocab_size_per_layer_input", checkpoint.shape(table)[0], "the rows of " + table);
    derive(config, "enable_moe_block", config.count("num_experts", kMaxExperts, 0) > 0, "num_experts");

    const std::string sliding = "rope.sliding_attention.", turned = "rope.dimension_count_swa";
    derive(config, sliding + "rope_type", "default", "rope.rope_type");
    derive(config, sliding + "rope_theta", config.positive("rope.freq_base_swa", 10000), "rope.freq_base_swa");
    derive(config, sliding + "partial_rotary_factor",
           static_cast<double>(config.size(turned, head_dim, head_dim)) / head_dim, turned);
    // The global layers' RoPE turns whole heads, and huge divisors stop the pairs that are to stand still.
    config.positive("rope.rope_theta");
    if (!checkpoint.has("rope_freqs.weight"))
        throw Error(Status::bad_file, "{}: the tensor rope_freqs.weight is missing", checkpoint.path().string());
}

// No key tells how the delta nets are gated: llama.cpp always takes a sigmoid. There is room for one n-gram table.
void derive_qwen4(Config& config) {
    derive(config, "output_gate_type", "sigmoid", "model_type");
    const std::string ratios = "attention.compress_ratios", layers = "ple.layers", row = "hidden_size_per_layer_input";
    for (const Json& ratio : config[ratios].array(config.where(ratios))) {
        if (ratio.integer(config.where(ratios)) == 0) continue;
        if (config.has("indexer_compress_ratio") && config["indexer_compress_ratio"] != ratio)
            throw Error(Status::unsupported, "{} differs between layers, which kerf does not run",
                        config.where(ratios));
        derive(config, "indexer_compress_ratio", ratio, ratios);
    }
    if (!config.has(layers) || config[layers].array(config.where(layers)).empty()) return;
    const Json::Array& numbers = config[layers].array(config.where(layers));
    if (numbers.size() > 1)
        throw Error(Status::unsupported, "{} has {} layers, but the file can hold the n-gram table of only one",
                    config.where(layers), numbers.size());
    derive(config, "ple_layer_ids",
           Json::Array{std::min<int64_t>(numbers[0].integer(config.where(layers)), kMaxLayers) + 1}, layers);
    const int64_t heads = int64_t{config.size("ngram_size", kMaxHeads) - 1} * config.size("heads_per_ngram", kMaxHeads);
    derive(config, "ple_embed_dim", heads * config.size(row, kMaxWidth), row);
}

void copy_keys(Config& config, const Json& metadata, const std::string& architecture, std::span<const Synonym> keys) {
    for (const Synonym& key : keys) {
        const std::string spelling = text("{}.{}", architecture, key.gguf);
        config.set(key.transformers, metadata[spelling], spelling);
    }
}

// The file has the tokenizer of the model that it drafts for, and names each layer that it reads by the one after it.
void derive_dflash(Config& config, const Checkpoint& checkpoint) {
    const Json& metadata = checkpoint.config();
    copy_keys(config, metadata, "dflash", kKeys);
    copy_keys(config, metadata, "dflash", kDflashKeys);
    derive_rope(config, "dflash");
    constexpr const char *kMask = "tokenizer.ggml.mask_token_id", *kTokens = "tokenizer.ggml.tokens";
    config.set("mask_token_id", metadata[kMask], kMask);
    if (metadata[kTokens].is_array()) config.set("vocab_size", metadata[kTokens].array(kTokens).size(), kTokens);
    config.set("attention_bias", checkpoint.has("blk.0.attn_q.bias"), "attn_q.bias");

    const std::string taps = "target_layer_ids", pattern = "attention.sliding_window_pattern";
    Json::Array layers, types;
    for (const Json& next : config[taps].array(config.where(taps)))
        layers.emplace_back(std::max<int64_t>(next.integer(config.where(taps)), 0) - 1);
    derive(config, taps, std::move(layers), taps);
    if (config.count("sliding_window", kMaxPositions, 0) == 0) return;
    for (int layer = 0; layer < config.layers(); ++layer) {
        const bool slides = is_set(for_layer(config, pattern, layer), config.where(pattern));
        types.emplace_back(slides ? "sliding_attention" : "full_attention");
    }
    derive(config, "layer_types", std::move(types), pattern);
}

}  // namespace

std::string model_type_of_gguf(std::string_view architecture) {
    for (const Synonym& known : kArchitectures)
        if (architecture == known.gguf) return known.transformers;
    return "";
}

Config gguf_config(const Checkpoint& checkpoint) {
    const Json& metadata = checkpoint.config();
    Config config(checkpoint.path().string());
    config.set("model_type", metadata["general.architecture"], "general.architecture");
    if (config["model_type"] == Json("dflash")) {
        derive_dflash(config, checkpoint);
        return config;
    }
    std::vector<std::string> names;
    for (const Synonym& architecture : kArchitectures) names.emplace_back(architecture.gguf);
    const std::string name = config.choice("model_type", names);
    const std::string type = model_type_of_gguf(name);
    derive(config, "model_type", type, "model_type");

    copy_keys(config, metadata, name, kKeys);
    config.set("hadamard", metadata["prism.hadamard.version"], "prism.hadamard.version");
    if (type != "gemma4")
        for (const char* key : {"num_key_value_heads", "num_attention_heads", "intermediate_size"})
            derive_from_list(config, key, config.has("linear_num_value_heads"));
    refuse_variants(config, type);
    for (const auto& [key, neutral] : kNeutralValues)
        refuse_unless_neutral(checkpoint, text("{}.{}", name, key), neutral);
    refuse_unless_neutral(checkpoint, text("{}.{}", name, kScaleKey),
                          type == "gemma4" ? 1 : 1 / std::sqrt(config.head_dim()));
    derive_layers(config);
    derive_rope(config, type);
    derive_from_tensors(config, checkpoint);
    if (type == "gemma4") derive_gemma4(config, checkpoint);
    if (type == "qwen4_exp") derive_qwen4(config);

    // llama.cpp always renormalizes, so its converter does not record that.
    derive(config, "norm_topk_prob", config.flag("norm_topk_prob", true), "norm_topk_prob");
    if (type == "gpt_oss")
        derive(config, "intermediate_size", config["moe_intermediate_size"], "moe_intermediate_size");
    if (config.has("linear_num_value_heads")) {
        const int heads = config.size("linear_num_value_heads", kMaxHeads);
        const int values = config.size("ssm.inner_size", heads * kMaxHeadDim);
        config.require_multiple("ssm.inner_size", values, "linear_num_value_heads", heads);
        derive(config, "linear_value_head_dim", values / heads, "ssm.inner_size");
    }
    return config;
}

std::vector<std::string> unknown_gguf_keys(const Checkpoint& checkpoint) {
    const Json& metadata = checkpoint.config();
    const std::string prefix = metadata["general.architecture"].string("general.architecture") + '.';
    std::vector<std::string> unknown;
    for (const auto& member : metadata.object("the metadata")) {
        if (!member.first.starts_with(prefix)) continue;
        const std::string_view key = std::string_view(member.first).substr(prefix.size());
        const bool is_known =
            key == kScaleKey || std::ranges::any_of(kKeys, [&](const Synonym& read) { return key == read.gguf; }) ||
            std::ranges::any_of(kNeutralValues, [&](const auto& checked) { return key == checked.first; }) ||
            std::ranges::any_of(kIrrelevantKeys, [&](std::string_view start) { return key.starts_with(start); });
        if (!is_known) unknown.push_back(member.first);
    }
    return unknown;
}

}  // namespace kerf
