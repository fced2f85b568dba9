#include "runtime/hub/hub.h"

#include <cerrno>

#include "base/error.h"
#include "base/os/disk.h"
#include "runtime/hub/download.h"
#include "runtime/hub/selection.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// A broken link counts, so that whoever opens it can say what is wrong.
bool is_local(const std::string& model) {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(model, error);
    if (error == std::errc::permission_denied && (model.starts_with('/') || model.starts_with('.')))
        throw Error(Status::io, "cannot read {}: {}", model, error.message());
    return fs::exists(status);
}

fs::path location(const RepositoryCache& cache, const Revision& revision, const Selection& selection) {
    return selection.gguf.empty() ? cache.snapshot(revision) : cache.snapshot_file(revision, selection.gguf);
}

// Throws, saying what is missing, unless the cache holds the whole model.
fs::path find_in_cache(const ModelName& name, const RepositoryCache& cache) {
    const std::optional<Revision> current = cache.current();
    if (!current) throw Error(Status::not_found, "no download of it has finished");
    const Revision& revision = *current;
    const auto obtain = [&](const std::string& path) {
        if (!revision.files.contains(path) || !cache.provide(revision, path))
            throw Error(Status::not_found, "{} is missing", path);
        return cache.snapshot_file(revision, path);
    };
    Selection selection = select_files(name, revision, obtain);
    // Without the file list there is no telling what else the repository has, but a usable checkpoint has these.
    if (!revision.lists_all_files && selection.gguf.empty())
        selection.paths.insert(selection.paths.end(), {"tokenizer.json", "tokenizer_config.json"});
    for (const std::string& path : selection.paths) obtain(path);
    return location(cache, revision, selection);
}

fs::path download(const ModelName& name, const RepositoryCache& cache, const DownloadProgress& progress,
                  const HubSettings& settings) try {
    HubClient hub(settings, name.repository);
    const Revision revision = hub.current_revision();
    const Downloader downloader{hub, cache, revision, settings, progress};
    const Selection selection = select_files(name, revision, [&](const std::string& path) {
        downloader.fetch({path});
        return cache.snapshot_file(revision, path);
    });
    downloader.fetch(selection.paths);
    if (!selection.mmproj.empty()) downloader.fetch({selection.mmproj});
    cache.make_current(revision);  // last, so that an update that fails leaves the old revision in use
    return location(cache, revision, selection);
} catch (const DiskError& error) {
    const int code = error.reason.value();
    const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    throw Error(Status::io, "{}; {}set HF_HOME to another place for downloads", error.what(),
                full ? "make room and try again, which resumes, or " : "");
}

}  // namespace

fs::path resolve_model(const std::string& model, const DownloadProgress& progress, const HubSettings& settings) {
    if (is_local(model)) return model;
    const ModelName name = ModelName::parse(model);
    const RepositoryCache cache(settings.cache, name.repository);
    try {
        return find_in_cache(name, cache);
    } catch (const Error& lack) {
        if (settings.offline)
            throw Error(
                Status::not_found,
                "{} is not a local path, nor complete in the cache at {} ({}); unset HF_HUB_OFFLINE to download it",
                excerpt(model), settings.cache.string(), lack.what());
    }
    return download(name, cache, progress, settings);
}

fs::path pull_model(const std::string& model, const DownloadProgress& progress, const HubSettings& settings) {
    if (is_local(model))
        throw Error(Status::invalid_argument, "{} is a local path, so there is nothing to download", excerpt(model));
    const ModelName name = ModelName::parse(model);
    if (settings.offline) throw Error(Status::network, "cannot pull {} while HF_HUB_OFFLINE is set", name.repository);
    return download(name, RepositoryCache(settings.cache, name.repository), progress, settings);
}

}  // namespace kerf
