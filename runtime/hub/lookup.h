// Finding whole models in the cache, without the network.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/hub/cache.h"
#include "runtime/hub/selection.h"

namespace kerf {

struct CachedModel {
    ModelName name;
    std::string commit;
    Selection selection;
    std::filesystem::path path;  // what to open
    uint64_t size = 0;
    std::vector<std::filesystem::path> blobs;  // of the files that it needs; equal for the same model in two snapshots
    bool is_superseded = false;                // its branch has moved on to a commit that is not whole here
};

// Throws Status::not_found, saying what is missing, unless the cache holds the whole model.
//
// Another program moves the main branch on when it fetches any one file. The model is then taken from the latest
// snapshot that has all of it and is not another branch's. If nothing says where the main branch is, such a snapshot is
// only a `last_resort`.
CachedModel find_in_cache(const ModelName& name, const RepositoryCache& cache, bool last_resort = false);

// Every whole model, each under the shortest name that finds it.
std::vector<CachedModel> models_in(const RepositoryCache& cache);

// The snapshots that no branch or tag points to, and that kerf was never asked for by their commit.
std::vector<std::string> unnamed_commits(const RepositoryCache& cache);

}  // namespace kerf
