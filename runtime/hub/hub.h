// From what a user calls a model to files on disk, through the standard Hugging Face cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "runtime/hub/hub_settings.h"

namespace kerf {

// Called on the caller's thread for each file that has to be fetched: when it starts (`done` is above 0 if it is
// resumed), 1 to 10 times a second while it arrives or is waited for, and with done == total once it is in place.
// An exception cancels the download, which the next attempt resumes. May be empty.
using DownloadProgress = std::function<void(const std::string& file, uint64_t done, uint64_t total)>;

// `model` is a path, which is returned as it is, or `org/name[:QUANT]`. For a name the result is a checkpoint folder
// or a .gguf file (the first, if split) in the cache. The network is used only if the cache lacks some of it.
// Without QUANT, a repository of GGUF files alone gives its only model, or else its Q4_K_M.
std::filesystem::path resolve_model(const std::string& model, const DownloadProgress& progress,
                                    const HubSettings& settings = HubSettings::from_environment());

// The same for a name only, but always asks the hub for the current revision and fetches what has changed.
std::filesystem::path pull_model(const std::string& model, const DownloadProgress& progress,
                                 const HubSettings& settings = HubSettings::from_environment());

}  // namespace kerf
