#include "runtime/hub/lookup.h"

#include <algorithm>
#include <optional>

#include "base/os/disk.h"
#include "quant/containers/model_files.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

CachedModel find_in_snapshot(const ModelName& name, const RepositoryCache& cache, const Revision& revision) {
    const auto obtain = [&](const std::string& path) {
        if (!revision.files.contains(path) || !cache.provide(revision, path))
            throw Error(Status::not_found, "{} is missing", path);
        return cache.snapshot_file(revision, path);
    };
    const auto read_json = [&](const std::string& path) { return read_model_json(obtain(path)); };
    CachedModel model{.name = name, .commit = revision.commit, .selection = select_files(name, revision, read_json)};
    const Selection& selection = model.selection;
    // Without the file list there is no telling what else the repository has, but a usable checkpoint has these.
    if (!revision.lists_all_files && selection.gguf.empty() && !selection.is_adapter)
        for (const char* path : {"tokenizer.json", "tokenizer_config.json"}) obtain(path);
    for (const std::string& path : selection.paths) {
        std::error_code ignored;
        model.blobs.push_back(fs::canonical(obtain(path), ignored));
        model.size += revision.files.at(path).size;
    }
    for (const std::string& path : selection.extras)
        if (cache.provide(revision, path)) model.size += revision.files.at(path).size;
    model.path = selection.gguf.empty() ? cache.snapshot(revision.commit) : obtain(selection.gguf);
    return model;
}

template <class Find>
std::optional<CachedModel> if_whole(const Find& find) {
    try {
        return find();
    } catch (const Error&) {
        return std::nullopt;
    }
}

// The branch or tag that points to the model's snapshot, or else its commit.
std::string revision_name(const CachedModel& model, const RepositoryCache& cache) {
    const std::optional<CachedModel> usual = if_whole([&] { return find_in_cache(model.name, cache); });
    if (usual && usual->commit == model.commit) return kMainBranch;
    for (const auto& [name, commit] : cache.references())
        if (commit == model.commit && name != kMainBranch) return name;
    return usual && usual->blobs == model.blobs ? kMainBranch : model.commit;
}

// What a name needs after its colon for each model that may be in the snapshot. Nothing, for a checkpoint folder.
std::vector<std::string> quants_in(const RepositoryCache& cache, const Revision& revision) {
    std::vector<std::string> quants{""};
    for (const std::string& path : gguf_models(revision))
        if (size_on_disk(cache.snapshot_file(revision, path))) quants.push_back(quant_for(path, revision));
    return quants;
}

void add_models_of(const std::string& commit, const RepositoryCache& cache, std::vector<CachedModel>& models) try {
    const Revision revision = cache.read(commit);
    for (const std::string& quant : quants_in(cache, revision)) {
        const ModelName name{.repository = cache.repository(), .quant = quant};
        std::optional<CachedModel> model = if_whole([&] { return find_in_snapshot(name, cache, revision); });
        if (!model || (quant.empty() && !model->selection.gguf.empty())) continue;
        model->name.revision = revision_name(*model, cache);
        const auto has_its_name = [&](const CachedModel& other) {
            return other.name.spelling() == model->name.spelling();
        };
        if (std::ranges::none_of(models, has_its_name)) models.push_back(std::move(*model));
    }
} catch (const Error&) {
    return;  // a damaged snapshot holds no model, and must not hide the others
}

}  // namespace

std::vector<std::string> unnamed_commits(const RepositoryCache& cache) {
    std::vector<std::string> commits = cache.commits();
    for (const auto& reference : cache.references()) std::erase(commits, reference.second);
    return commits;
}

CachedModel find_in_cache(const ModelName& name, const RepositoryCache& cache, bool last_resort) {
    const std::string named = is_git_id(name.revision) ? name.revision : cache.references()[name.revision];
    std::vector<std::string> commits;
    if (name.revision == kMainBranch && (!named.empty() || last_resort)) commits = unnamed_commits(cache);
    if (!named.empty()) commits.insert(commits.begin(), named);

    std::optional<CachedModel> guess;
    std::string lack = "no download of it has finished";
    for (const std::string& commit : commits) {
        try {
            CachedModel model = find_in_snapshot(name, cache, cache.read(commit));
            model.is_superseded = !named.empty() && commit != named;
            if (!model.selection.is_guess) return model;
            if (!guess) guess = std::move(model);
        } catch (const Error& error) {
            if (commit == commits[0]) lack = error.what();
        }
    }
    if (!guess) throw Error(Status::not_found, "{}", lack);
    return *guess;
}

std::vector<CachedModel> models_in(const RepositoryCache& cache) {
    std::vector<CachedModel> models;
    for (const std::string& commit : cache.commits()) add_models_of(commit, cache, models);
    return models;
}

}  // namespace kerf
