#include "runtime/hub/opening.h"

#include <charconv>
#include <cmath>

#include "base/setting.h"
#include "models/adapters/adapter.h"
#include "quant/containers/adapter_error.h"
#include "runtime/hub/headers.h"
#include "runtime/hub/hub.h"
#include "runtime/hub/model_name.h"
#include "runtime/hub/ollama.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// A path may have a colon of its own, and a name one before its quantization.
std::pair<std::string, float> name_and_scale(const std::string& given) {
    const size_t colon = given.rfind(':');
    if (colon == std::string::npos || is_local_path(given)) return {given, 1};
    const char* const end = given.data() + given.size();
    float scale = 0;
    const auto [stop, error] = std::from_chars(&given[colon + 1], end, scale);
    if (stop == end && error == std::errc() && std::isfinite(scale)) return {given.substr(0, colon), scale};
    if (is_local_path(given.substr(0, colon)))
        throw Error(Status::invalid_argument, "{} has {} after its colon, where a scale such as 0.5 belongs",
                    setting(Setting::lora), excerpt(given.substr(colon + 1)));
    return {given, 1};
}

// Unsloth trains over its bitsandbytes copy of a model, which kerf does not read, and publishes the 16-bit one too.
std::string base_to_open(const Adapter& adapter, const HubSettings& settings) {
    for (const std::string_view ending : {"-unsloth-bnb-4bit", "-bnb-4bit"}) {
        if (!adapter.base.starts_with("unsloth/") || !adapter.base.ends_with(ending)) continue;
        std::string original = adapter.base.substr(0, adapter.base.size() - ending.size());
        settings.warn(
            text("the adapter was trained over {}, and is applied to {}", excerpt(adapter.base), excerpt(original)));
        return original;
    }
    return adapter.base;
}

struct Opener {
    void with_files(const std::string& name, const FileOpener& open) const {
        const fs::path path = contents == Checkpoint::Contents::all ? resolve_model(name, progress, settings)
                                                                    : find_on_disk(name, settings);
        if (path.empty())
            header_folders.push_back(with_headers(ModelName::parse(name), settings, open));
        else
            open(path, Checkpoint::Contents::all);
    }

    std::unique_ptr<Checkpoint> open_base(const Adapter& adapter, const std::string& given) const {
        const std::string advice =
            text("name its base as the model, and pass the adapter with {}", setting(Setting::lora));
        if (adapter.base.empty())
            throw Error(Status::invalid_argument, "{} is an adapter that does not say for what; {}", given, advice);
        std::unique_ptr<Checkpoint> base;
        try {
            with_files(base_to_open(adapter, settings),
                       [&](const fs::path& path, Checkpoint::Contents held) { base = Checkpoint::open(path, held); });
        } catch (const Error& error) {
            if (error.status() != Status::not_found && error.status() != Status::unsupported) throw;
            throw Error(error.status(), "{} is an adapter for {}, but {}; or {}", given, excerpt(adapter.base),
                        error.what(), advice);
        }
        return base;
    }

    Checkpoint::Contents contents;
    const DownloadProgress& progress;
    const HubSettings& settings;
    std::vector<std::shared_ptr<const void>>& header_folders;
};

// Empty for what is no adapter, or one that names no base.
std::string base_of(const fs::path& path, const HubSettings& settings) {
    try {
        Checkpoint::open(path);
        return "";
    } catch (const IsAnAdapter&) {
        return base_to_open(*Adapter::open(path), settings);
    } catch (const Error&) {
        return "";  // whoever opens it is told why
    }
}

}  // namespace

OpenedModel open_model(const std::string& model, const std::vector<std::string>& adapters,
                       Checkpoint::Contents contents, const DownloadProgress& progress, const HubSettings& settings) {
    OpenedModel opened;
    const Opener opener{contents, progress, settings, opened.header_folders};
    bool has_new_embedding = false;
    // These come first: a mistake in one should not wait for the model's long download.
    for (const std::string& given : adapters) {
        const std::pair<std::string, float> wanted = name_and_scale(given);
        opener.with_files(wanted.first, [&](const fs::path& path, Checkpoint::Contents) {
            const ScaledAdapter& added =
                opened.adapters.emplace_back(ScaledAdapter{Adapter::open(path), wanted.second});
            const auto embedding = added.adapter->targets.find("embed_tokens");
            const bool embeds = embedding != added.adapter->targets.end() && embedding->second.weight;
            has_new_embedding |= embeds;
            if (embeds || (adapters.size() == 1 && !added.adapter->is_gguf())) opened.text_folder = added.adapter->path;
        });
    }

    std::vector<ScaledAdapter> own;
    opener.with_files(model, [&](const fs::path& path, Checkpoint::Contents held) {
        try {
            opened.checkpoint = Checkpoint::open(path, held);
        } catch (const IsAnAdapter&) {
            own.push_back({Adapter::open(path)});
        }
    });
    if (!opened.checkpoint) {
        const Adapter& adapter = *own[0].adapter;
        opened.checkpoint = opener.open_base(adapter, model);
        if (!adapter.is_gguf() && !has_new_embedding) opened.text_folder = adapter.path;
    }
    if (is_ollama_name(model) && !is_local_path(model))
        for (const fs::path& path : ollama_adapters(model, settings)) own.push_back({Adapter::open(path)});
    opened.adapters.insert(opened.adapters.begin(), own.begin(), own.end());
    return opened;
}

void download_model(const std::string& model, const std::vector<std::string>& adapters, Verify verify,
                    const DownloadProgress& progress, const HubSettings& settings) {
    const auto fetch = [&](const std::string& name) {
        const bool is_verified = verify == Verify::yes && !is_local_path(name) && !is_ollama_name(name);
        return is_verified ? pull_model(name, progress, settings, verify) : resolve_model(name, progress, settings);
    };
    for (const std::string& given : adapters) fetch(name_and_scale(given).first);
    if (const std::string base = base_of(fetch(model), settings); !base.empty()) fetch(base);
}

}  // namespace kerf
