// Names go before the content that they lead to, so that a removal which is interrupted leaves no broken link.
#include <algorithm>
#include <set>

#include "base/os/disk.h"
#include "models/sidecars.h"
#include "quant/containers/model_files.h"
#include "runtime/hub/library.h"
#include "runtime/hub/lookup.h"
#include "runtime/hub/ollama.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

bool is_in_a_format_of_ours(const std::string& path) {
    return path.ends_with(".safetensors") || path.ends_with(".gguf");
}

// Of any program: they too need the small files beside them.
bool is_weights(const std::string& path) {
    constexpr std::string_view kOthers[] = {".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack", ".npz", ".tflite"};
    return (is_in_a_format_of_ours(path) && !is_gguf_companion(path) && !is_safetensors_draft_head_name(path)) ||
           std::ranges::any_of(kOthers, [&](std::string_view ending) { return path.ends_with(ending); });
}

// Empty if `path` is no link.
fs::path target_of(const fs::path& path) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    return error ? "" : (path.parent_path() / target).lexically_normal();
}

void remove_if_empty(const fs::path& folder) {
    std::error_code not_empty;
    if (fs::is_directory(fs::symlink_status(folder, not_empty))) fs::remove(folder, not_empty);
}

// huggingface_hub may keep a blob's content in a store that all repositories share, CACHE/blobs/XX/HASH, and list the
// blobs that link to it in HASH.refs. Where that list cannot be had, the content stays.
uint64_t release_shared_content(const fs::path& content, const fs::path& root) {
    const fs::path users = fs::path(content) += ".refs";
    if (content.parent_path().parent_path() != (root / "blobs").lexically_normal() || !is_file(users)) return 0;
    OpenFile lock(fs::path(content) += ".lock");
    if (!lock.try_lock()) return 0;
    std::error_code ignored;
    for (const std::string& user : split(read_text_file(users), '\n'))
        if (fs::equivalent(root / user, content, ignored)) return 0;
    const uint64_t freed = remove_tree(content);
    remove_tree(users);
    return freed;
}

class Remover {
public:
    explicit Remover(const RepositoryCache& cache) : cache_(cache), used_before_(blobs_in_use()) {}

    void remove_weights(const std::string& commit, const std::vector<std::string>& paths) {
        const fs::path snapshot = cache_.snapshot(commit);
        for (const std::string& path : paths) {
            if (!is_in_a_format_of_ours(path)) continue;
            freed_ += remove_tree(snapshot / path);
            if (path.find('/') != std::string::npos) remove_if_empty((snapshot / path).parent_path());
        }
        if (std::ranges::none_of(files_under(snapshot), is_weights)) remove_snapshot(commit);
    }

    void remove_abandoned_downloads() {
        for (const std::string& name : files_under(cache_.blobs()))
            if (name.ends_with(".incomplete") && OpenFile(cache_.lock(name.substr(0, name.find('.')))).try_lock())
                freed_ += remove_tree(cache_.blobs() / name);
    }

    // Removes the blobs that have lost their last user. Returns the bytes freed in all.
    uint64_t finish() {
        const std::set<std::string> used = blobs_in_use();
        for (const std::string& digest : used_before_)
            if (!used.contains(digest)) remove_blob(cache_.blobs() / digest);
        if (cache_.commits().empty()) remove_abandoned_downloads();
        if (files_under(cache_.folder() / "snapshots").empty() && files_under(cache_.blobs()).empty())
            remove_tree(cache_.folder());
        return freed_;
    }

private:
    std::set<std::string> blobs_in_use() const {
        const fs::path snapshots = cache_.folder() / "snapshots";
        std::set<std::string> digests;
        for (const std::string& path : files_under(snapshots))
            if (const fs::path target = target_of(snapshots / path); is_git_id(target.filename()))
                digests.insert(target.filename());
        return digests;
    }

    void remove_snapshot(const std::string& commit) {
        for (const auto& [name, target] : cache_.references())
            if (target == commit) remove_tree(cache_.reference(name));
        remove_tree(cache_.tree(commit));
        remove_tree(cache_.folder() / ".no_exist" / commit);  // huggingface_hub's record of files that it lacks
        freed_ += remove_tree(cache_.snapshot(commit));
    }

    void remove_blob(const fs::path& blob) {
        const fs::path content = target_of(blob);
        freed_ += remove_tree(blob);
        if (!content.empty()) freed_ += release_shared_content(content, cache_.folder().parent_path());
    }

    const RepositoryCache& cache_;
    const std::set<std::string> used_before_;
    uint64_t freed_ = 0;
};

std::vector<std::string> names_of(const std::vector<CachedModel>& models) {
    std::vector<std::string> names;
    names.reserve(models.size());
    for (const CachedModel& model : models) names.push_back(model.name.spelling());
    return names;
}

// Each pull after a change to any file leaves an earlier snapshot with the very same model, which would keep its blobs.
void remove_earlier_copies(const CachedModel& model, const RepositoryCache& cache, Remover& remover) {
    for (const std::string& commit : unnamed_commits(cache)) {
        const std::vector<std::string>& paths = model.selection.paths;
        const auto is_same = [&](const std::string& path, const fs::path& blob) {
            std::error_code ignored;
            return fs::equivalent(cache.snapshot(commit) / path, blob, ignored);
        };
        if (std::ranges::equal(paths, model.blobs, is_same)) remover.remove_weights(commit, paths);
    }
}

Removal remove_unfinished(const RepositoryCache& cache) {
    Remover remover(cache);
    for (const std::string& commit : cache.commits())
        remover.remove_weights(commit, files_under(cache.snapshot(commit)));
    remover.remove_abandoned_downloads();
    const uint64_t freed = remover.finish();
    std::error_code ignored;
    if (freed == 0 && fs::exists(cache.folder(), ignored))
        throw Error(Status::not_found, "{} holds only what another program has downloaded, or is downloading",
                    cache.folder().string());
    return {.name = cache.repository(), .freed = freed};
}

}  // namespace

Removal remove_model(const std::string& model, const HubSettings& settings) {
    if (is_local_path(model))
        throw Error(Status::invalid_argument, "{} is a local path; kerf removes only what it lists, by that name",
                    excerpt(model));
    if (is_ollama_name(model))
        throw Error(Status::invalid_argument, "{} is Ollama's to remove; use `ollama rm`", excerpt(model));
    const ModelName name = ModelName::parse(model);
    const RepositoryCache cache(settings.cache, name.repository);

    const std::vector<CachedModel> kept = models_in(cache);
    std::error_code ignored;
    if (kept.empty() && name.spelling() == name.repository && fs::exists(cache.folder(), ignored))
        return remove_unfinished(cache);
    CachedModel found;
    try {
        found = find_in_cache(name, cache);
    } catch (const Error&) {
        throw Error(Status::not_found, "{} is not in the cache at {}{}", excerpt(model), settings.cache.string(),
                    kept.empty() ? "" : ", which has " + join(names_of(kept), ", "));
    }
    if (!found.selection.gguf.empty()) found.name.quant = quant_for(found.selection.gguf, cache.read(found.commit));

    Remover remover(cache);
    if (name.revision == kMainBranch) remove_earlier_copies(found, cache, remover);
    remover.remove_weights(found.commit, found.selection.paths);
    const uint64_t freed = remover.finish();
    return {.name = found.name.spelling(), .freed = freed, .others = names_of(models_in(cache))};
}

}  // namespace kerf
