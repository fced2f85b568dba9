// A model repository's files at one commit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "base/checksum.h"

namespace kerf {

struct RepositoryFile {
    uint64_t size = 0;
    std::string git_id;      // of the content, or of the pointer to it for a file in large-file storage
    std::string lfs_sha256;  // of the content; empty for a file that Git itself holds
    std::string xet_hash;    // may be empty; kept for other readers of the cache

    // What the cache calls the content. Empty for a file that is known only from a snapshot folder.
    const std::string& blob() const { return lfs_sha256.empty() ? git_id : lfs_sha256; }

    // Digests become file names, so nothing but digests may pass.
    bool is_well_formed() const;

    // Of the kind that gives `blob` for the right content.
    Checksum start_checksum() const;
};

struct Revision {
    static constexpr size_t kMaxFiles = 200'000;

    std::string commit;
    std::map<std::string, RepositoryFile> files;  // by path
    bool lists_all_files = true;                  // or only those that happen to be in the cache
};

// Of a commit or a file, in a repository that uses SHA-1 or SHA-256.
bool is_git_id(const std::string& string);

}  // namespace kerf
