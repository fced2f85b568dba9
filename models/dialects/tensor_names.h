// What the name of a tensor tells, whichever model it belongs to.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "quant/checkpoint.h"

namespace kerf {

// Each class that wraps a model while it is trained or saved puts its own attribute before every name: "model.",
// "language_model.", "_orig_mod." and so on. This is the name without them.
std::string_view unwrapped(std::string_view name);

// The shortest run of such prefixes under which a safetensors checkpoint has `module`.
std::optional<std::string> prefix_of(const Checkpoint& checkpoint, const std::string& module);

// A drafter that has a Qwen's config, but no embedding, and attends in both directions.
inline bool is_dflash(const Checkpoint& checkpoint) { return checkpoint.has("hidden_norm.weight"); }

std::string decoder_prefix(const Checkpoint& checkpoint);
std::string head_module(const Checkpoint& checkpoint);  // which need not exist

// For unwrapped names.
bool is_of_vision_tower(std::string_view name);
bool is_of_audio_tower(std::string_view name);

// A calibrated scale for activations or for the KV cache, which kerf does not round as the producer would.
bool is_runtime_scale(std::string_view name);

// For the plan's notes on what is not loaded.
constexpr const char* kVisionTower = "the vision tower";
constexpr const char* kAudioTower = "the audio tower";
constexpr const char* kRuntimeScales = "scales for activations or the KV cache";

}  // namespace kerf
