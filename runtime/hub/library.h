// The models that a user keeps: those in the Hugging Face cache, and Ollama's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/hub/hub_settings.h"

namespace kerf {

struct KeptModel {
    std::string name;  // that opens it without the network
    uint64_t size = 0;
    std::filesystem::path path;
};

// Those that are whole and that kerf can run, as their headers tell, in the order of their names.
std::vector<KeptModel> list_models(const HubSettings& settings);

struct Removal {
    std::string name;
    uint64_t freed = 0;
    std::vector<std::string> others;  // models of the same repository that remain
};

// Removes one model from the cache, or what there is of a repository that has no whole model. A blob goes only if no
// other snapshot uses it, and a snapshot's small files only with its last weights.
Removal remove_model(const std::string& model, const HubSettings& settings);

}  // namespace kerf
