// Brings files from the hub into the cache.
#pragma once

#include <string>
#include <vector>

#include "runtime/hub/cache.h"
#include "runtime/hub/hub.h"
#include "runtime/hub/hub_client.h"

namespace kerf {

// A blob gets its lasting name only when its checksum is right, and while its lock is held.
struct Downloader {
    HubClient& hub;
    const RepositoryCache& cache;
    const Revision& revision;
    const HubSettings& settings;
    const DownloadProgress& progress;

    // Puts those of `paths` in the snapshot that are not there yet.
    void fetch(const std::vector<std::string>& paths) const;
};

}  // namespace kerf
