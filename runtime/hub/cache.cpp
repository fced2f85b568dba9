#include "runtime/hub/cache.h"

#include "base/ascii.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "quant/containers/model_files.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr int kTreeFormat = 1;

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, const std::string& repository) {
    if (root.empty()) throw Error(Status::invalid_argument, "there is no place for downloads; set HOME or HF_HOME");
    const std::string name = "models--" + join(split(repository, '/'), "--");
    folder_ = root / name;
    locks_ = root / ".locks" / name;
}

fs::path RepositoryCache::snapshot_file(const Revision& revision, const std::string& path) const {
    const fs::path relative(path);
    const auto is_odd = [](const fs::path& part) { return part.empty() || part == "." || part == ".."; };
    if (path.empty() || relative.is_absolute() || std::any_of(relative.begin(), relative.end(), is_odd) ||
        ascii::has_control(path))
        throw Error(Status::bad_file, "the repository lists a file with the unsafe name {}", excerpt(path));
    return snapshot(revision) / relative;
}

void RepositoryCache::link(const Revision& revision, const std::string& path) const {
    const fs::path place = snapshot_file(revision, path);
    replace_link(place, blob(revision.files.at(path)).lexically_relative(place.parent_path()));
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
    const fs::path blobs = folder_ / "blobs";
    std::error_code ignored;
    for (const std::string& name : names_in(blobs, ignored))
        if (name.starts_with(file.blob() + '.')) size = std::max(size, size_on_disk(blobs / name).value_or(0));
    return size;
}

std::optional<Revision> RepositoryCache::current() const {
    const fs::path reference = folder_ / "refs" / "main";
    if (!is_file(reference)) return std::nullopt;
    Revision revision{std::string(ascii::trim(read_text_file(reference)))};
    if (!is_commit_id(revision.commit)) return std::nullopt;
    if (is_file(tree(revision))) read_tree(revision);
    revision.lists_all_files = !revision.files.empty();
    if (!revision.lists_all_files) read_snapshot(revision);
    return revision;
}

void RepositoryCache::read_tree(Revision& revision) const {
    const Json document = read_model_json(tree(revision));
    if (document["format_version"] != kTreeFormat) return;
    const std::string source = tree(revision).string();
    for (const auto& [path, entry] : document["files"].object(source)) {
        RepositoryFile file{static_cast<uint64_t>(entry["size"].integer(source)), entry["blob_id"].string(source)};
        if (!entry["lfs_sha256"].is_null()) file.lfs_sha256 = entry["lfs_sha256"].string(source);
        if (!file.is_well_formed()) throw Error(Status::bad_file, "{} is damaged at {}", source, excerpt(path));
        revision.files[path] = file;
    }
}

void RepositoryCache::read_snapshot(Revision& revision) const {
    const fs::path root = snapshot(revision);
    std::error_code ignored;
    for (std::vector<fs::path> unread{""}; !unread.empty();) {
        const fs::path folder = std::move(unread.back());
        unread.pop_back();
        for (const std::string& name : names_in(root / folder, ignored)) {
            const fs::path path = folder / name;
            if (fs::is_directory(fs::symlink_status(root / path, ignored)))
                unread.push_back(path);
            else if (const std::optional<uint64_t> size = size_on_disk(root / path))
                revision.files[path] = {*size};
        }
    }
}

void RepositoryCache::make_current(const Revision& revision) const {
    Json::Object files;
    for (const auto& [path, file] : revision.files) {
        Json entry = Json::Object{{"size", file.size}, {"blob_id", file.git_sha1}};
        if (!file.lfs_sha256.empty()) {
            entry.set("lfs_sha256", file.lfs_sha256);
            entry.set("lfs_size", file.size);
        }
        if (!file.xet_hash.empty()) entry.set("xet_hash", file.xet_hash);
        files.emplace_back(path, std::move(entry));
    }
    replace_file(tree(revision),
                 Json(Json::Object{{"format_version", kTreeFormat}, {"files", std::move(files)}}).dump(1));
    replace_file(folder_ / "refs" / "main", revision.commit);
}

}  // namespace kerf
