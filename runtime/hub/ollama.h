// The models that Ollama has downloaded, read in place. Its store is never written to.
//
//   manifests/HOST/NAMESPACE/NAME/TAG    JSON: the model's layers, each with a media type and a digest
//   blobs/sha256-DIGEST                  a layer; that of the weights is a GGUF file
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/hub/hub_settings.h"

namespace kerf {

// "ollama:NAME[:TAG]"
bool is_ollama_name(const std::string& model);

// Those of all stores, as Ollama lists them but for the prefix.
std::vector<std::string> ollama_names(const HubSettings& settings);

// The GGUF file. There is a warning for what its Modelfile adds, since kerf takes the prompt and the sampling from the
// file alone.
std::filesystem::path open_ollama_model(const std::string& model, const HubSettings& settings);

// The GGUF files of its Modelfile's ADAPTER lines.
std::vector<std::filesystem::path> ollama_adapters(const std::string& model, const HubSettings& settings);

}  // namespace kerf
