// From the names of a model and its adapters to their open files.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "models/model.h"
#include "runtime/hub/hub.h"

namespace kerf {

struct OpenedModel {
    std::unique_ptr<Checkpoint> checkpoint;
    std::vector<ScaledAdapter> adapters;

    // An adapter's, whose tokenizer and chat template come before the checkpoint's: that of an adapter which was named
    // as the model, or which has an embedding of its own. Else empty.
    std::filesystem::path text_folder;

    // What was fetched for Contents::headers stays on disk as long as these last.
    std::vector<std::shared_ptr<const void>> header_folders;
};

// `model` is as `resolve_model` takes it. If it is an adapter, the checkpoint is the base that it names. Each of
// `adapters` is such a name too, with an optional ":SCALE".
//
// For Contents::headers, only the configs and headers are fetched of what is not whole on disk, and the cache is left
// as it was.
OpenedModel open_model(const std::string& model, const std::vector<std::string>& adapters,
                       Checkpoint::Contents contents, const DownloadProgress& progress, const HubSettings& settings);

// Downloads what `open_model` would. A model that kerf cannot run is no error yet.
void download_model(const std::string& model, const std::vector<std::string>& adapters, Verify verify,
                    const DownloadProgress& progress, const HubSettings& settings);

}  // namespace kerf
