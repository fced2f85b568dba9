// A model's settings under transformers' keys, whichever container they came from. Every getter checks its value.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace kerf {

// Far above any published model, and low enough that no product of sizes overflows an int.
constexpr int kMaxLayers = 1024;
constexpr int kMaxWidth = 1 << 18;  // of the residual and of an MLP
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 1024;
constexpr int kMaxExperts = 4096, kMaxExpertsInAll = 1 << 16;  // of a layer, and of all layers
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxPositions = 1 << 30;

// A null value counts as absent. Without a fallback, an absent value is an error.
class Config {
public:
    explicit Config(std::string file) : file_(std::move(file)) {}

    // `spelling` is the key as the file has it, for messages. A later value replaces an earlier one, unless it is null.
    void set(std::string key, Json value, std::string spelling);

    // Refuses a key so long that it would be costly to repeat in those of its members. `set` calls it.
    void check_spelling(const std::string& spelling) const;

    // One layer's settings: these, overlaid with "rope.TYPE.key" as "rope.key" and "layer.INDEX.key" as "key". It
    // refers to this config for the rest.
    Config of_layer(int index, std::string_view type) const;

    const Json& operator[](std::string_view key) const;
    bool has(std::string_view key) const { return !(*this)[key].is_null(); }

    int size(std::string_view key, int limit, std::optional<int> fallback = {}) const;  // 1..limit
    int count(std::string_view key, int limit, int fallback) const;                     // 0..limit
    double positive(std::string_view key, std::optional<double> fallback = {}) const;
    bool flag(std::string_view key, bool fallback) const;

    // One of `known`. Anything else is refused by name.
    std::string choice(std::string_view key, const std::vector<std::string>& known,
                       const std::optional<std::string>& fallback = {}) const;

    // For each layer, whether `layer_types` names `special` rather than "full_attention". Empty if the key is absent.
    std::vector<bool> layers_of_type(const std::string& special) const;

    // Throws unless the size at `key` is a multiple of the one at `divisor_key`.
    void require_multiple(std::string_view key, int size, std::string_view divisor_key, int divisor) const;

    int layers() const { return size("num_hidden_layers", kMaxLayers); }
    int width() const { return size("hidden_size", kMaxWidth); }
    int heads() const { return size("num_attention_heads", kMaxHeads); }
    int head_dim() const;
    float norm_eps() const { return static_cast<float>(positive("rms_norm_eps")); }

    // "llama.block_count", and "model.gguf: llama.block_count".
    std::string spelling(std::string_view key) const;
    std::string where(std::string_view key) const;

private:
    struct Entry {
        std::shared_ptr<const Json> value;
        std::string spelling;
    };
    void set(std::string key, Entry entry);
    const Entry* find(std::string_view key) const;
    int in_range(std::string_view key, int low, int high) const;
    const std::string& one_of(std::string_view key, const Json& value, const std::vector<std::string>& known) const;

    std::string file_;
    const Config* parent_ = nullptr;
    std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace kerf
