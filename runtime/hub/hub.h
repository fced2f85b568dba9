// From what a user calls a model to files on disk, through the standard Hugging Face cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "runtime/hub/hub_settings.h"
#include "runtime/hub/progress.h"

namespace kerf {

// `model` is a path, which is returned as it is, `ollama:NAME[:TAG]`, or a ModelName. For that the result is a
// checkpoint folder or a .gguf file (the first, if split) in the cache. The network is used only if the cache lacks
// some of it. Without QUANT, a repository of GGUF files alone gives its only model, or else its Q4_K_M.
std::filesystem::path resolve_model(const std::string& model, const DownloadProgress& progress,
                                    const HubSettings& settings);

// The same without the network. It is empty if the model would have to be downloaded, and may be.
std::filesystem::path find_on_disk(const std::string& model, const HubSettings& settings);

enum class Verify : bool { no, yes };

// The same for a ModelName only, but always asks the hub for the revision and fetches what has changed. To verify is to
// compute the checksums of the cached files too, and to fetch those that are damaged.
std::filesystem::path pull_model(const std::string& model, const DownloadProgress& progress,
                                 const HubSettings& settings, Verify verify = Verify::no);

struct ModelStatus {
    std::filesystem::path path;  // empty unless all of the model is on disk
    uint64_t size = 0;
    uint64_t to_download = 0;
};

// What `resolve_model` would do. The hub is asked only about a model that is not on disk, and nothing is downloaded.
ModelStatus model_status(const std::string& model, const HubSettings& settings);

}  // namespace kerf
