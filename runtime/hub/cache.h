// One repository's part of the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--ORG--NAME/blobs/DIGEST             each content once; DIGEST.incomplete while it arrives
//   models--ORG--NAME/snapshots/COMMIT/PATH    a relative link to a blob
//   models--ORG--NAME/trees/COMMIT.json        all files of a commit, fetched or not
//   models--ORG--NAME/refs/main                the commit in use
//   .locks/models--ORG--NAME/DIGEST.lock       held by whoever writes that blob
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/repository.h"

namespace kerf {

class RepositoryCache {
public:
    RepositoryCache(const std::filesystem::path& root, const std::string& repository);

    const std::filesystem::path& folder() const { return folder_; }
    std::filesystem::path blob(const RepositoryFile& file) const { return folder_ / "blobs" / file.blob(); }
    std::filesystem::path partial_blob(const RepositoryFile& file) const { return blob(file) += ".incomplete"; }
    std::filesystem::path lock(const RepositoryFile& file) const { return locks_ / (file.blob() + ".lock"); }
    std::filesystem::path snapshot(const Revision& revision) const { return folder_ / "snapshots" / revision.commit; }

    // Throws if `path` would lead out of the snapshot, or cannot be shown on a terminal.
    std::filesystem::path snapshot_file(const Revision& revision, const std::string& path) const;

    // Makes the file's blob appear in the snapshot.
    void link(const Revision& revision, const std::string& path) const;

    // Whether the file is in the snapshot now. It is linked there first if only its blob is present.
    bool provide(const Revision& revision, const std::string& path) const;

    // How much of an unfinished blob some process has written.
    uint64_t partial_size(const RepositoryFile& file) const;

    // The revision in use, if any. Where its file list was not recorded, it lists what its snapshot holds.
    std::optional<Revision> current() const;
    void make_current(const Revision& revision) const;

private:
    std::filesystem::path tree(const Revision& revision) const {
        return folder_ / "trees" / (revision.commit + ".json");
    }
    void read_tree(Revision& revision) const;
    void read_snapshot(Revision& revision) const;

    std::filesystem::path folder_, locks_;
};

}  // namespace kerf
