#include "runtime/hub/hub_settings.h"

#include <fstream>

#include "base/ascii.h"
#include "base/os/machine.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// Service files and .env files leave `~`, $NAME and ${NAME} unexpanded. One that is not set stays as it is written.
std::string expanded(std::string path) {
    constexpr const char* kNameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    if (environment("HOME") && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, "${HOME}");
    for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
        const bool braced = path[at + 1] == '{';
        const size_t start = at + 1 + braced;
        const size_t end = std::min(path.find_first_not_of(kNameCharacters, start), path.size());
        const std::optional<std::string> value = environment(path.substr(start, end - start).c_str());
        const bool known = value && (!braced || path[end] == '}');
        if (known) path.replace(at, end + braced - at, *value);
        at += known ? value->size() : 1;
    }
    return path;
}

// The path in `variable`, or else `name` in `parent`. Empty if there is neither.
fs::path path_setting(const char* variable, const fs::path& parent, const char* name) {
    if (const std::optional<std::string> value = environment(variable)) return expanded(*value);
    return parent.empty() ? parent : parent / name;
}

const char* first_set(const char* variable, const char* older_name) {
    return environment(variable) ? variable : older_name;
}

bool is_true(const char* variable) {
    const std::string value = ascii::lower(environment(variable).value_or(""));
    return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string implicit_token(const fs::path& home) {
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
    std::string token = environment(first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")).value_or("");
    if (token.empty()) std::ifstream(path_setting("HF_TOKEN_PATH", home, "token")) >> token;
    return token;
}

std::vector<fs::path> find_ollama_stores() {
    if (const std::optional<std::string> named = environment("OLLAMA_MODELS")) return {expanded(*named)};
    // Ollama's installer runs it as a service, with a home of its own. So do distributions.
    std::vector<fs::path> stores{"/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models",
                                 "/var/lib/ollama"};
    if (const std::optional<std::string> home = environment("HOME"))
        stores.insert(stores.begin(), fs::path(*home) / ".ollama" / "models");
    return stores;
}

}  // namespace

HubSettings HubSettings::from_environment(const HubOptions& options) {
    const fs::path caches = path_setting("XDG_CACHE_HOME", environment("HOME").value_or(""), ".cache");
    const fs::path home = path_setting("HF_HOME", caches, "huggingface");

    HubSettings settings;
    settings.cache = options.cache;
    if (settings.cache.empty())
        settings.cache = path_setting(first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub");
    settings.endpoint = environment("HF_ENDPOINT").value_or(settings.official_endpoints[0]);
    while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
    settings.token = ascii::trim(options.token ? *options.token : implicit_token(home));
    if (!options.cache.empty()) settings.cache_switch = "the option `hub_cache`";
    if (options.token) settings.token_switch = "the option `hub_token`";
    settings.ollama_stores = find_ollama_stores();

    const char* offline_variable = first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    settings.offline = options.offline || is_true(offline_variable);
    if (settings.offline) settings.offline_switch = options.offline ? "the option `offline`" : offline_variable;

    constexpr uint64_t kDay = 24 * 60 * 60;
    if (const uint64_t limit = ascii::leading_number(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("")).value_or(0))
        settings.stall_limit = std::chrono::seconds(std::min(limit, kDay));
    return settings;
}

}  // namespace kerf
