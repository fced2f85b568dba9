#include "runtime/hub/hub.h"

#include <cerrno>

#include "base/error.h"
#include "base/os/disk.h"
#include "models/adapters/adapter.h"
#include "quant/checkpoint.h"
#include "quant/containers/adapter_error.h"
#include "quant/containers/model_files.h"
#include "quant/tensor.h"
#include "runtime/hub/download.h"
#include "runtime/hub/lookup.h"
#include "runtime/hub/ollama.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

fs::path download(const ModelName& name, const DownloadProgress& progress, const HubSettings& settings,
                  Verify verify) try {
    const RepositoryCache cache(settings.cache, name.repository);
    HubClient hub(settings, name.repository);
    const Revision revision = hub.revision(name.revision);
    const Downloader downloader{hub, cache, revision, settings};
    const auto obtain = [&](const std::vector<std::string>& paths, const DownloadProgress& shown) {
        if (verify == Verify::yes) downloader.discard_damaged(paths, shown);
        downloader.fetch(paths, shown);
    };
    const Selection selection = select_files(name, revision, [&](const std::string& path) {
        obtain({path}, {});  // unseen, since the size of the whole is not known before it
        return read_model_json(cache.snapshot_file(revision, path));
    });
    obtain(selection.all(), progress);
    cache.record(revision, name.revision);  // last, so that an update that fails leaves the old revision in use
    return selection.gguf.empty() ? cache.snapshot(revision.commit) : cache.snapshot_file(revision, selection.gguf);
} catch (const DiskError& error) {
    const int code = error.reason.value();
    const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    throw Error(Status::io, "{}; {}set {} to another place for downloads", error.what(),
                full ? "make room and try again, which resumes, or " : "", settings.cache_switch);
}

std::optional<CachedModel> find_cached(const std::string& model, const HubSettings& settings) {
    const ModelName name = ModelName::parse(model);
    const RepositoryCache cache(settings.cache, name.repository);
    try {
        return find_in_cache(name, cache, settings.offline);
    } catch (const Error& lack) {
        if (!settings.offline) return std::nullopt;
        throw Error(Status::not_found,
                    "{} is not a local path, nor complete in the cache at {} ({}); unset {} to download it",
                    excerpt(model), settings.cache.string(), lack.what(), settings.offline_switch);
    }
}

uint64_t size_of_weights(const fs::path& path) {
    const auto size_of = [](const TensorTable& tensors) {
        uint64_t size = 0;
        for (const auto& file : tensors.files()) size += file->bytes().size();
        return size;
    };
    try {
        return size_of(Checkpoint::open(path)->stored());
    } catch (const IsAnAdapter&) {
        return size_of(Adapter::open(path)->tensors);
    }
}

ModelStatus status_on_hub(const ModelName& name, const HubSettings& settings) {
    const RepositoryCache cache(settings.cache, name.repository);
    HubClient hub(settings, name.repository);
    const Revision revision = hub.revision(name.revision);
    const auto read_json = [&](const std::string& path) { return hub.read_json(revision, path); };
    const std::vector<std::string> paths = select_files(name, revision, read_json).all();
    ModelStatus status{.to_download = Downloader{hub, cache, revision, settings}.bytes_to_fetch(paths)};
    for (const std::string& path : paths) status.size += revision.files.at(path).size;
    return status;
}

}  // namespace

fs::path find_on_disk(const std::string& model, const HubSettings& settings) {
    if (is_local_path(model)) return model;
    if (is_ollama_name(model)) return open_ollama_model(model, settings);
    const std::optional<CachedModel> cached = find_cached(model, settings);
    if (cached && cached->is_superseded)
        settings.warn(text("{} has a later revision than {:.7}, which is the last one that is whole in the cache",
                           cached->name.spelling(), cached->commit));
    return cached ? cached->path : "";
}

fs::path resolve_model(const std::string& model, const DownloadProgress& progress, const HubSettings& settings) {
    const fs::path path = find_on_disk(model, settings);
    return path.empty() ? download(ModelName::parse(model), progress, settings, Verify::no) : path;
}

fs::path pull_model(const std::string& model, const DownloadProgress& progress, const HubSettings& settings,
                    Verify verify) {
    if (is_local_path(model))
        throw Error(Status::invalid_argument, "{} is a local path, so there is nothing to download", excerpt(model));
    if (is_ollama_name(model))
        throw Error(Status::invalid_argument, "{} is Ollama's to download; use `ollama pull`", excerpt(model));
    const ModelName name = ModelName::parse(model);
    if (settings.offline)
        throw Error(Status::network, "cannot pull {} while {} is set", name.repository, settings.offline_switch);
    return download(name, progress, settings, verify);
}

ModelStatus model_status(const std::string& model, const HubSettings& settings) {
    if (is_local_path(model) || is_ollama_name(model)) {
        ModelStatus status{.path = find_on_disk(model, settings)};
        status.size = size_of_weights(status.path);
        return status;
    }
    const std::optional<CachedModel> cached = find_cached(model, settings);
    return cached ? ModelStatus{.path = cached->path, .size = cached->size}
                  : status_on_hub(ModelName::parse(model), settings);
}

}  // namespace kerf
