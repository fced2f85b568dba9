#include "runtime/hub/cache.h"

#include <algorithm>
#include <cerrno>

#include "base/ascii.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "quant/containers/model_files.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr int kTreeFormat = 1;
constexpr std::string_view kFolderPrefix = "models--";

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, const std::string& repository) : repository_(repository) {
    if (root.empty()) throw Error(Status::invalid_argument, "there is no place for downloads; set HOME or HF_HOME");
    const std::string name = std::string(kFolderPrefix) + join(split(repository, '/'), "--");
    folder_ = root / name;
    locks_ = root / ".locks" / name;
}

std::vector<std::string> RepositoryCache::repositories(const fs::path& root) {
    std::vector<std::string> names;
    std::error_code ignored;
    for (std::string& name : names_in(root, ignored)) {
        const size_t joint = name.find("--", kFolderPrefix.size());
        if (name.starts_with(kFolderPrefix) && joint != std::string::npos)
            names.push_back(name.replace(joint, 2, "/").substr(kFolderPrefix.size()));
    }
    return names;
}

fs::path RepositoryCache::snapshot_file(const Revision& revision, const std::string& path) const {
    const fs::path relative(path);
    const auto is_odd = [](const fs::path& part) { return part.empty() || part == "." || part == ".."; };
    if (path.empty() || relative.is_absolute() || std::any_of(relative.begin(), relative.end(), is_odd) ||
        ascii::has_control(path))
        throw Error(Status::bad_file, "the repository lists a file with the unsafe name {}", excerpt(path));
    return snapshot(revision.commit) / relative;
}

void RepositoryCache::link(const Revision& revision, const std::string& path) const {
    const fs::path place = snapshot_file(revision, path), content = blob(revision.files.at(path));
    try {
        replace_link(place, content.lexically_relative(place.parent_path()));
    } catch (const DiskError& error) {
        // A disk without links, such as an exFAT one or a Windows share, keeps the file itself in the snapshot.
        const int code = error.reason.value();
        if (code != EPERM && code != ENOSYS && code != EOPNOTSUPP) throw;
        std::error_code failure;
        fs::rename(content, place, failure);
        if (failure) throw;
    }
}

bool RepositoryCache::holds(const Revision& revision, const std::string& path) const {
    const RepositoryFile& file = revision.files.at(path);
    return size_on_disk(snapshot_file(revision, path)) == file.size || size_on_disk(blob(file)) == file.size;
}

bool RepositoryCache::provide(const Revision& revision, const std::string& path) const {
    const RepositoryFile& file = revision.files.at(path);
    if (size_on_disk(snapshot_file(revision, path)) == file.size) return true;
    if (size_on_disk(blob(file)) != file.size) return false;
    link(revision, path);
    return true;
}

// huggingface_hub puts a random infix in the names of its unfinished blobs.
uint64_t RepositoryCache::partial_size(const RepositoryFile& file) const {
    uint64_t size = 0;
    std::error_code ignored;
    for (const std::string& name : names_in(blobs(), ignored))
        if (name.starts_with(file.blob() + '.')) size = std::max(size, size_on_disk(blobs() / name).value_or(0));
    return size;
}

std::map<std::string, std::string> RepositoryCache::references() const {
    constexpr uint64_t kMaxBytes = 256;
    std::map<std::string, std::string> found;
    for (const std::string& name : files_under(reference(""))) {
        if (size_on_disk(reference(name)).value_or(UINT64_MAX) > kMaxBytes) continue;
        std::string content = read_file(reference(name));
        drop_byte_order_mark(content);
        if (const std::string commit(ascii::trim(content)); is_git_id(commit)) found[name] = commit;
    }
    return found;
}

std::vector<std::string> RepositoryCache::commits() const {
    std::error_code ignored;
    std::vector<std::pair<fs::file_time_type, std::string>> dated;
    for (const std::string& name : names_in(snapshot(""), ignored))
        if (is_git_id(name)) dated.emplace_back(fs::last_write_time(snapshot(name), ignored), name);
    std::sort(dated.rbegin(), dated.rend());
    std::vector<std::string> names;
    names.reserve(dated.size());
    for (auto& [time, name] : dated) names.push_back(std::move(name));
    return names;
}

Revision RepositoryCache::read(const std::string& commit) const {
    Revision revision{commit};
    if (is_file(tree(commit))) read_tree(revision);
    revision.lists_all_files = !revision.files.empty();
    if (revision.lists_all_files) return revision;
    for (const std::string& path : files_under(snapshot(commit)))
        if (const std::optional<uint64_t> size = size_on_disk(snapshot(commit) / path)) revision.files[path] = {*size};
    return revision;
}

void RepositoryCache::read_tree(Revision& revision) const {
    const Json document = read_model_json(tree(revision.commit));
    if (document["format_version"] != kTreeFormat) return;
    const std::string source = tree(revision.commit).string();
    for (const auto& [path, entry] : document["files"].object(source)) {
        RepositoryFile file{static_cast<uint64_t>(entry["size"].integer(source)), entry["blob_id"].string(source)};
        if (!entry["lfs_sha256"].is_null()) file.lfs_sha256 = entry["lfs_sha256"].string(source);
        if (!file.is_well_formed()) throw Error(Status::bad_file, "{} is damaged at {}", source, excerpt(path));
        revision.files[path] = file;
    }
}

void RepositoryCache::record(const Revision& revision, const std::string& name) const {
    Json::Object files;
    for (const auto& [path, file] : revision.files) {
        Json entry = Json::Object{{"size", file.size}, {"blob_id", file.git_id}};
        if (!file.lfs_sha256.empty()) {
            entry.set("lfs_sha256", file.lfs_sha256);
            entry.set("lfs_size", file.size);
        }
        if (!file.xet_hash.empty()) entry.set("xet_hash", file.xet_hash);
        files.emplace_back(path, std::move(entry));
    }
    replace_file(tree(revision.commit),
                 Json(Json::Object{{"format_version", kTreeFormat}, {"files", std::move(files)}}).dump(1));
    // huggingface_hub writes none for a commit. This one tells a snapshot that was asked for from one left behind.
    replace_file(reference(name), revision.commit);
}

}  // namespace kerf
