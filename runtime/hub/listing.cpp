#include <algorithm>

#include "base/cancel.h"
#include "base/os/disk.h"
#include "runtime/hub/library.h"
#include "runtime/hub/lookup.h"
#include "runtime/hub/ollama.h"
#include "runtime/hub/opening.h"

namespace kerf {
namespace {

// An adapter needs its base to be on disk too.
bool can_run(const KeptModel& model, const HubSettings& offline) {
    try {
        const OpenedModel opened = open_model(is_ollama_name(model.name) ? model.name : model.path.string(), {},
                                              Checkpoint::Contents::all, {}, offline);
        // The layout of the experts' rows is the user's to give, and no reason to leave a model out.
        Model::describe(*opened.checkpoint, {.expert_rows = ExpertRows::separate, .adapters = opened.adapters});
        return true;
    } catch (const Error&) {
        return false;
    }
}

void add_ollama_models(const HubSettings& settings, std::vector<KeptModel>& models) {
    for (const std::string& name : ollama_names(settings)) {
        try {
            const std::filesystem::path path = open_ollama_model(name, settings);
            models.push_back({.name = name, .size = size_on_disk(path).value_or(0), .path = path});
        } catch (const Error&) {
            continue;  // such as one that runs in Ollama's cloud
        }
    }
}

}  // namespace

std::vector<KeptModel> list_models(const HubSettings& settings) {
    std::vector<KeptModel> models;
    for (const std::string& repository : RepositoryCache::repositories(settings.cache))
        for (const CachedModel& model : models_in(RepositoryCache(settings.cache, repository)))
            models.push_back({.name = model.name.spelling(), .size = model.size, .path = model.path});
    HubSettings offline = settings;
    offline.offline = true;
    offline.on_warning = nullptr;
    add_ollama_models(offline, models);
    std::erase_if(models, [&](const KeptModel& model) {
        throw_if_cancelled(settings.cancel);
        return !can_run(model, offline);
    });
    std::ranges::sort(models, {}, &KeptModel::name);
    return models;
}

}  // namespace kerf
