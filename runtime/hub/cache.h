// One repository's part of the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--ORG--NAME/blobs/DIGEST             each content once; DIGEST.incomplete while it arrives
//   models--ORG--NAME/snapshots/COMMIT/PATH    a relative link to a blob, or the file itself on a disk without links
//   models--ORG--NAME/trees/COMMIT.json        all files of a commit, fetched or not
//   models--ORG--NAME/refs/REVISION            the commit that a branch or tag had when it was last asked for
//   .locks/models--ORG--NAME/DIGEST.lock       held by whoever writes that blob
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/hub/repository.h"

namespace kerf {

class RepositoryCache {
public:
    RepositoryCache(const std::filesystem::path& root, const std::string& repository);

    // The names of all model repositories in the cache at `root`.
    static std::vector<std::string> repositories(const std::filesystem::path& root);

    const std::string& repository() const { return repository_; }
    const std::filesystem::path& folder() const { return folder_; }
    std::filesystem::path blobs() const { return folder_ / "blobs"; }
    std::filesystem::path blob(const RepositoryFile& file) const { return blobs() / file.blob(); }
    std::filesystem::path partial_blob(const RepositoryFile& file) const { return blob(file) += ".incomplete"; }
    std::filesystem::path lock(const std::string& digest) const { return locks_ / (digest + ".lock"); }
    std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
    std::filesystem::path tree(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }
    std::filesystem::path reference(const std::string& name) const { return folder_ / "refs" / name; }

    // Throws if `path` would lead out of the snapshot, or cannot be shown on a terminal.
    std::filesystem::path snapshot_file(const Revision& revision, const std::string& path) const;

    // Whether the file is in the snapshot, or at least its blob is here.
    bool holds(const Revision& revision, const std::string& path) const;

    // The same, but the file is linked into the snapshot if only its blob is here.
    bool provide(const Revision& revision, const std::string& path) const;

    // How much of an unfinished blob some process has written.
    uint64_t partial_size(const RepositoryFile& file) const;

    std::map<std::string, std::string> references() const;  // the commit of each
    std::vector<std::string> commits() const;               // of all snapshots, the last changed first

    // Where its file list was not recorded, it lists what its snapshot holds.
    Revision read(const std::string& commit) const;

    // Records the file list, and that `name` stands for this commit.
    void record(const Revision& revision, const std::string& name) const;

private:
    void link(const Revision& revision, const std::string& path) const;
    void read_tree(Revision& revision) const;

    std::string repository_;
    std::filesystem::path folder_, locks_;
};

}  // namespace kerf
