#include <algorithm>

#include "base/cancel.h"
#include "base/os/disk.h"
#include "models/model.h"
#include "runtime/hub/library.h"
#include "runtime/hub/lookup.h"
#include "runtime/hub/ollama.h"

namespace kerf {
namespace {

bool can_run(const std::filesystem::path& path) {
    try {
        // The layout of the experts' rows is the user's to give, and no reason to leave a model out.
        Model::describe(*Checkpoint::open(path), {.expert_rows = ExpertRows::separate});
        return true;
    } catch (const Error&) {
        return false;
    }
}

void add_ollama_models(HubSettings settings, std::vector<KeptModel>& models) {
    settings.on_warning = nullptr;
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
    add_ollama_models(settings, models);
    std::erase_if(models, [&](const KeptModel& model) {
        throw_if_cancelled(settings.cancel);
        return !can_run(model.path);
    });
    std::ranges::sort(models, {}, &KeptModel::name);
    return models;
}

}  // namespace kerf
