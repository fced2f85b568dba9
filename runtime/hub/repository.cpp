#include "runtime/hub/repository.h"

#include "base/ascii.h"

namespace kerf {
namespace {

constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

}  // namespace

bool RepositoryFile::is_well_formed() const {
    constexpr uint64_t kMaxSize = uint64_t{1} << 46;  // so that the sizes of kMaxFiles add up without overflow
    return size <= kMaxSize && is_git_id(git_id) && (lfs_sha256.empty() || ascii::is_hex(lfs_sha256, kSha256Digits));
}

Checksum RepositoryFile::start_checksum() const {
    if (!lfs_sha256.empty()) return Checksum::sha256();
    return git_id.size() == kSha256Digits ? Checksum::git_sha256_blob(size) : Checksum::git_blob(size);
}

bool is_git_id(const std::string& string) {
    return ascii::is_hex(string, kSha1Digits) || ascii::is_hex(string, kSha256Digits);
}

}  // namespace kerf
