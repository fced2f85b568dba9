#include "tests/runtime/scripted_model.h"

#include <algorithm>
#include <cmath>

#include "runtime/text/byte_alphabet.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

constexpr int kWidth = ScriptedModel::kVocabulary;  // embeddings are one-hot
constexpr int kHidden = 64;                         // of the attention and of the MLP

constexpr const char* kTemplate =
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}:{{ message.content.split('</think>')[-1] }}<|im_end|>"
    "{% endfor %}"
    "<|im_start|>assistant:{% if enable_thinking is false %}<think></think>\n{% endif %}";

std::string tokenizer_json(const std::vector<std::string>& pieces) {
    Json::Object vocabulary;
    Json::Array added;
    for (int id = 0; id < std::ssize(pieces); ++id) {
        vocabulary.emplace_back(spell_bytes(pieces[id]), id);
        if (id >= ScriptedModel::turn_start && id < ScriptedModel::first_piece)
            added.emplace_back(
                Json::Object{{"id", id}, {"content", pieces[id]}, {"special", id <= ScriptedModel::turn_end}});
    }
    const Json byte_level = Json::Object{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", true}};
    const Json model = Json::Object{{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::Array()}};
    return Json(Json::Object{
                    {"added_tokens", added}, {"pre_tokenizer", byte_level}, {"decoder", byte_level}, {"model", model}})
        .dump();
}

FloatTensor filled(const Shape& shape, float value) {
    return {shape, std::vector<float>(shape[0] * (shape.size() > 1 ? shape[1] : 1), value)};
}

// The rows have a mean square of 1, so the final norm leaves them as they are.
FloatTensor embedding() {
    FloatTensor table = filled({kWidth, kWidth}, 0);
    for (int token = 0; token < kWidth; ++token) table.values[token * kWidth + token] = std::sqrt(float{kWidth});
    return table;
}

FloatTensor head(const std::vector<int>& script) {
    FloatTensor table = filled({kWidth, kWidth}, 0);
    for (int token = 0; token < kWidth; ++token) {
        const size_t following = std::find(script.begin(), script.end(), token) - script.begin() + 1;
        table.values[script[following < script.size() ? following : 0] * kWidth + token] =
            ScriptedModel::kLogit / std::sqrt(float{kWidth});
    }
    return table;
}

}  // namespace

ScriptedModel::ScriptedModel(const std::vector<std::string>& script) {
    std::vector<std::string> pieces;
    pieces.reserve(kVocabulary);
    for (int byte = 0; byte < 256; ++byte) pieces.emplace_back(1, static_cast<char>(byte));
    pieces.insert(pieces.end(), {"<|im_start|>", "<|im_end|>", "<think>", "</think>"});
    std::vector<int> ids;
    for (const std::string& piece : script) {
        ids.push_back(static_cast<int>(std::find(pieces.begin(), pieces.end(), piece) - pieces.begin()));
        if (ids.back() == std::ssize(pieces)) pieces.push_back(piece);
    }
    folder.write("tokenizer.json", tokenizer_json(pieces));
    folder.write("chat_template.jinja", kTemplate);
    folder.write("generation_config.json", R"({"do_sample": false})");

    files.config = Json::Object{
        {"model_type", "llama"},        {"vocab_size", kVocabulary}, {"hidden_size", kWidth},
        {"intermediate_size", kHidden}, {"num_hidden_layers", 1},    {"num_attention_heads", 1},
        {"num_key_value_heads", 1},     {"head_dim", kHidden},       {"max_position_embeddings", kMaxContext},
        {"rms_norm_eps", 1e-8}};
    files.tensors["model.embed_tokens.weight"] = stored(embedding(), "F32");
    files.tensors["lm_head.weight"] = stored(head(ids), "F32");
    for (const char* name : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"})
        files.tensors[text("model.{}.weight", name)] = stored(filled({kWidth}, 1));
    for (const char* name : {"self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"})
        files.tensors[text("model.layers.0.{}_proj.weight", name)] = stored(filled({kHidden, kWidth}, 0));
    for (const char* name : {"self_attn.o", "mlp.down"})
        files.tensors[text("model.layers.0.{}_proj.weight", name)] = stored(filled({kWidth, kHidden}, 0));
    save();
}

void ScriptedModel::damage(int token) {
    FloatTensor table = embedding();
    table.values[token * kWidth + token] = NAN;
    files.tensors["model.embed_tokens.weight"] = stored(table, "F32");
    save();
}

void ScriptedModel::outgrow_embeddings() const {
    Json tokenizer = read_json(folder.path() / "tokenizer.json");
    Json::Array added = tokenizer["added_tokens"].array("");
    for (int id = first_piece + 2; id <= kVocabulary; ++id)
        added.emplace_back(Json::Object{{"id", id}, {"content", text("<pad{}>", id)}, {"special", false}});
    tokenizer.set("added_tokens", added);
    folder.write("tokenizer.json", tokenizer.dump());
}

std::vector<int> ScriptedModel::prompt(const std::vector<std::pair<std::string, std::string>>& messages) {
    std::vector<int> tokens;
    const auto open_turn = [&](const std::string& start) {
        tokens.push_back(turn_start);
        for (const int token : byte_tokens(start)) tokens.push_back(token);
    };
    for (const auto& [role, content] : messages) {
        open_turn(text("{}:{}", role, content));
        tokens.push_back(turn_end);
    }
    open_turn("assistant:");
    return tokens;
}

std::vector<int> byte_tokens(std::string_view text) {
    const std::vector<uint8_t> bytes(text.begin(), text.end());
    return {bytes.begin(), bytes.end()};
}

}  // namespace kerf::test
