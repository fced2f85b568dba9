// Where checkpoints keep their chat templates.
#include "base/error.h"
#include "runtime/chat/chat_template.h"
#include "runtime/chat/checkpoint_text.h"
#include "runtime/chat/formats/harmony_prompt.h"
#include "runtime/jinja/limits.h"

namespace kerf {
namespace {

std::string read_source(const std::filesystem::path& file) {
    std::string source = read_model_text(file, jinja::kMaxSourceBytes);
    if (source.empty()) throw Error(Status::bad_file, "{} is empty; download it again", file.string());
    return source;
}

// Such as {"bos_token": "<s>"}. Older checkpoints name them only in special_tokens_map.json.
Json special_tokens(const Json& tokenizer_config, const Json& tokens_map) {
    Json::Object tokens;
    for (const Json* file : {&tokens_map, &tokenizer_config}) {
        if (!file->is_object()) continue;
        for (const auto& [name, token] : file->object("")) {
            const std::optional<std::string> spelling = token_spelling(token);
            if (spelling && name.ends_with("_token")) tokens.emplace_back(name, *spelling);
        }
    }
    return tokens;
}

// `entry` is a template, or a list of templates with names.
ChatTemplate from_entry(const Json& entry, const std::string& name, const Json& tokens) {
    if (!entry.is_array()) return {entry.string(name), name, tokens};
    const auto named = [&](const char* wanted) -> std::string {
        for (const Json& item : entry.array(name))
            if (item["name"] == wanted) return item["template"].string(text("{} '{}'", name, wanted));
        return "";
    };
    const std::string source = named("default");
    if (source.empty()) throw Error(Status::bad_file, "{} lists no template named 'default'", name);
    return {source, name, tokens, named("tool_use")};
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::from_folder(const std::filesystem::path& folder,
                                                      const std::filesystem::path& replacement) {
    const std::filesystem::path config_file = folder / "tokenizer_config.json";
    const Json config = read_if_present(config_file);
    const Json tokens = special_tokens(config, read_if_present(folder / "special_tokens_map.json"));
    if (!replacement.empty()) return from_file(replacement, tokens);
    if (const std::filesystem::path file = folder / "chat_template.jinja"; is_present(file)) {
        const std::filesystem::path tool_file = folder / "additional_chat_templates" / "tool_use.jinja";
        require_inside(folder, tool_file);
        return ChatTemplate(read_source(file), file.string(), tokens,
                            is_present(tool_file) ? read_source(tool_file) : "")
            .checked();
    }
    const bool in_config = !config["chat_template"].is_null();
    const std::filesystem::path file = in_config ? config_file : folder / "chat_template.json";
    if (!is_present(file)) return std::nullopt;
    return from_entry((in_config ? config : read_model_json(file))["chat_template"], file.string() + ": chat_template",
                      tokens)
        .checked();
}

std::optional<ChatTemplate> ChatTemplate::from_gguf(const Json& metadata, const std::filesystem::path& replacement) {
    const std::string key = "tokenizer.chat_template", tool_key = key + ".tool_use";
    if (metadata[key].is_null() && replacement.empty()) {
        if (metadata["general.architecture"] != Json("gptoss")) return std::nullopt;
        return ChatTemplate(std::string(kGptOssTemplate), "kerf's template for GPT-OSS", Json());
    }
    constexpr std::pair<const char*, const char*> names[] = {
        {"bos_token", "bos"}, {"eos_token", "eos"}, {"unk_token", "unknown"}, {"pad_token", "padding"}};
    Json tokens;
    for (const auto& [variable, stem] : names) {
        const std::string id_key = text("tokenizer.ggml.{}_token_id", stem);
        if (metadata[id_key].is_null()) continue;
        const Json::Array& spellings = metadata["tokenizer.ggml.tokens"].array("tokenizer.ggml.tokens");
        // Converters write -1, in whatever width, for a token that the model lacks.
        const int64_t id = metadata[id_key].integer(id_key);
        if (id >= 0 && id < std::ssize(spellings)) tokens.set(variable, spellings[id].string("a token"));
    }
    if (!replacement.empty()) return from_file(replacement, tokens);
    return ChatTemplate(metadata[key].string(key), key, tokens,
                        metadata[tool_key].is_null() ? "" : metadata[tool_key].string(tool_key))
        .checked();
}

}  // namespace kerf
