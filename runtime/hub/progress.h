// How far a download has come.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace kerf {

struct DownloadState {
    std::string file;              // the one in hand
    uint64_t done = 0, total = 0;  // bytes of all files that were missing
    bool verifying = false;        // then the bytes are those of the cached files, whose checksums are being computed
};

// Called on the caller's thread: as each file starts, 1 to 10 times a second while it arrives or is waited for, and
// with done == total once all are in place. The first call's `done` is what an earlier attempt left. An exception
// cancels the download, which the next attempt resumes. May be empty.
using DownloadProgress = std::function<void(const DownloadState& state)>;

}  // namespace kerf
