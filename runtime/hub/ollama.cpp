#include "runtime/hub/ollama.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/os/disk.h"
#include "quant/containers/model_files.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "ollama:";

struct Manifest {
    std::string name;
    fs::path store, file;
};

// Without the default host and namespace, and with a tag.
std::string usual_name(std::string_view name) {
    for (const std::string_view implied : {"registry.ollama.ai/", "library/"})
        if (name.starts_with(implied)) name.remove_prefix(implied.size());
    const bool has_tag = name.substr(name.rfind('/') + 1).find(':') != std::string_view::npos;
    return text("{}{}{}", kPrefix, name, has_tag ? "" : ":latest");
}

std::vector<Manifest> manifests(const HubSettings& settings) {
    std::vector<Manifest> found;
    for (const fs::path& store : settings.ollama_stores) {
        for (std::string path : files_under(store / "manifests")) {
            if (std::ranges::count(path, '/') != 3) continue;
            const fs::path file = store / "manifests" / path;
            path[path.rfind('/')] = ':';
            found.push_back({.name = usual_name(path), .store = store, .file = file});
        }
    }
    return found;
}

Error not_in_store(const std::string& name, const HubSettings& settings) {
    std::vector<std::string> places, others = ollama_names(settings);
    for (const fs::path& store : settings.ollama_stores) {
        std::error_code error;
        names_in(store / "manifests", error);
        if (error == std::errc::permission_denied)
            return {Status::io, "cannot look for {} in {}: {}; add your account to the group ollama", excerpt(name),
                    store.string(), error.message()};
        places.push_back(store.string());
    }
    if (!others.empty()) return {Status::not_found, "there is no {}; Ollama has {}", excerpt(name), join(others, ", ")};
    return {Status::not_found, "there is no {}, nor any other of Ollama's models in {}; set OLLAMA_MODELS to its store",
            excerpt(name), join(places, ", ")};
}

Manifest find_manifest(const std::string& model, const HubSettings& settings) {
    const std::string name = usual_name(std::string_view(model).substr(kPrefix.size()));
    for (Manifest& manifest : manifests(settings))
        if (ascii::lower(manifest.name) == ascii::lower(name)) return std::move(manifest);
    throw not_in_store(name, settings);
}

// The blobs of one kind: "model", "adapter", "system" and so on.
std::vector<fs::path> layers(const Manifest& manifest, const Json& document, const std::string& kind) {
    constexpr std::string_view kAlgorithm = "sha256:";
    const std::string source = manifest.file.string();
    std::vector<fs::path> blobs;
    if (document["layers"].is_null()) return blobs;
    for (const Json& layer : document["layers"].array(source + ": layers")) {
        if (layer["mediaType"] != Json("application/vnd.ollama.image." + kind)) continue;
        const std::string& digest = layer["digest"].string(source + ": a layer's digest");
        if (!digest.starts_with(kAlgorithm) || !ascii::is_hex(digest.substr(kAlgorithm.size()), 64))
            throw Error(Status::bad_file, "{} has the malformed digest {}", source, excerpt(digest));
        blobs.push_back(manifest.store / "blobs" / ("sha256-" + digest.substr(kAlgorithm.size())));
    }
    return blobs;
}

void warn_of_modelfile(const Manifest& manifest, const Json& document, const HubSettings& settings) {
    std::vector<std::string> lines;
    for (const auto& [kind, keyword] :
         {std::pair{"system", "SYSTEM"}, {"messages", "MESSAGE"}, {"params", "PARAMETER"}})
        if (!layers(manifest, document, kind).empty()) lines.emplace_back(keyword);
    if (!lines.empty())
        settings.warn(text("{}: its Modelfile's {} lines are not used; `ollama show` prints them", manifest.name,
                           join(lines, " and ")));
}

}  // namespace

bool is_ollama_name(const std::string& model) { return model.starts_with(kPrefix); }

std::vector<std::string> ollama_names(const HubSettings& settings) {
    std::vector<std::string> names;
    for (Manifest& manifest : manifests(settings))
        if (std::ranges::count(names, manifest.name) == 0) names.push_back(std::move(manifest.name));
    return names;
}

fs::path open_ollama_model(const std::string& model, const HubSettings& settings) {
    const Manifest manifest = find_manifest(model, settings);
    const Json document = read_model_json(manifest.file);
    const std::vector<fs::path> weights = layers(manifest, document, "model");
    if (weights.size() != 1)
        throw Error(Status::unsupported, "{} has {} GGUF files of weights, and kerf runs a model of Ollama's from one",
                    manifest.name, weights.size());
    warn_of_modelfile(manifest, document, settings);
    return weights[0];
}

std::vector<fs::path> ollama_adapters(const std::string& model, const HubSettings& settings) {
    const Manifest manifest = find_manifest(model, settings);
    return layers(manifest, read_model_json(manifest.file), "adapter");
}

}  // namespace kerf
