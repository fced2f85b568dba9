// Brings files from the hub into the cache.
#pragma once

#include <string>
#include <vector>

#include "runtime/hub/cache.h"
#include "runtime/hub/hub_client.h"
#include "runtime/hub/progress.h"

namespace kerf {

// A blob gets its lasting name only when its checksum is right, and while its lock is held.
struct Downloader {
    HubClient& hub;
    const RepositoryCache& cache;
    const Revision& revision;
    const HubSettings& settings;

    // What is not in the cache yet, whole or in part.
    uint64_t bytes_to_fetch(const std::vector<std::string>& paths) const;

    // Puts those of `paths` in the snapshot that are not there yet.
    void fetch(const std::vector<std::string>& paths, const DownloadProgress& progress) const;

    // Removes those from the cache whose checksum is wrong, with a warning.
    void discard_damaged(const std::vector<std::string>& paths, const DownloadProgress& progress) const;
};

}  // namespace kerf
