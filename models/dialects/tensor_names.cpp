#include "models/dialects/tensor_names.h"

#include <algorithm>

#include "quant/tensor.h"

namespace kerf {
namespace {

constexpr std::string_view kWrappers[] = {"model.", "language_model.", "base_model.", "module.", "_orig_mod."};

}  // namespace

std::string_view unwrapped(std::string_view name) {
    for (;;) {
        const auto* wrapper = std::ranges::find_if(kWrappers, [&](auto prefix) { return name.starts_with(prefix); });
        if (wrapper == std::end(kWrappers)) return name;
        name.remove_prefix(wrapper->size());
    }
}

std::optional<std::string> prefix_of(const Checkpoint& checkpoint, const std::string& module) {
    if (checkpoint.has_matrix(module)) return "";
    std::optional<std::string> shortest;
    for (const StoredTensor* tensor : checkpoint.stored().all()) {
        const std::string_view rest = unwrapped(tensor->name);
        if (!rest.starts_with(module)) continue;
        std::string prefix = tensor->name.substr(0, tensor->name.size() - rest.size());
        const bool comes_first = !shortest || std::pair(prefix.size(), prefix) < std::pair(shortest->size(), *shortest);
        if (comes_first && checkpoint.has_matrix(prefix + module)) shortest = std::move(prefix);
    }
    return shortest;
}

std::string decoder_prefix(const Checkpoint& checkpoint) {
    return is_dflash(checkpoint) ? "" : prefix_of(checkpoint, "embed_tokens").value_or("model.");
}

std::string head_module(const Checkpoint& checkpoint) {
    return prefix_of(checkpoint, "lm_head").value_or("") + "lm_head";
}

bool is_of_vision_tower(std::string_view name) {
    return name.starts_with("visual.") || name.starts_with("vision_tower.") || name.starts_with("embed_vision.");
}

bool is_of_audio_tower(std::string_view name) {
    return name.starts_with("audio_tower.") || name.starts_with("embed_audio.");
}

bool is_runtime_scale(std::string_view name) {
    constexpr std::string_view kEndings[] = {".q_scale",
                                             ".k_scale",
                                             ".v_scale",
                                             ".kv_scale",
                                             ".prob_scale",
                                             ".q_zero_point",
                                             ".k_zero_point",
                                             ".v_zero_point",
                                             "input_scale",
                                             "input_global_scale",
                                             "input_zero_point",
                                             "activation_scale",
                                             "input_quantizer._amax",
                                             "_bmm_quantizer._amax"};
    return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace kerf
