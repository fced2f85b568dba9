// Which of a repository's files make up the model that a user named.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/hub/repository.h"

namespace kerf {

struct Selection {
    std::vector<std::string> paths;  // the small files first
    std::string gguf;                // the file to open; empty for a checkpoint folder
    std::string mmproj;  // its vision tower, if any. The model is complete without it, so it is not among the paths.
};

// `obtain` puts one of the revision's files on disk and says where. Only the index of the shards is needed here.
Selection select_files(const ModelName& name, const Revision& revision,
                       const std::function<std::filesystem::path(const std::string& path)>& obtain);

}  // namespace kerf
