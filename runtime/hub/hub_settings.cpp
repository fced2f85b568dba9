#include "runtime/hub/hub_settings.h"

#include <fstream>

#include "base/ascii.h"
#include "base/os/machine.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// The path in `variable`, or else `name` in `parent`. Empty if there is neither.
fs::path path_setting(const char* variable, const fs::path& parent, const char* name) {
    const std::optional<std::string> value = environment(variable), home = environment("HOME");
    if (!value) return parent.empty() ? parent : parent / name;
    return home && value->starts_with("~/") ? *home + value->substr(1) : *value;  // service files leave it unexpanded
}

}  // namespace

HubSettings HubSettings::from_environment() {
    const fs::path caches = path_setting("XDG_CACHE_HOME", environment("HOME").value_or(""), ".cache");
    const fs::path home = path_setting("HF_HOME", caches, "huggingface");

    HubSettings settings;
    settings.cache = path_setting(environment("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", home, "hub");
    settings.endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
    while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

    std::string token = environment("HF_TOKEN").value_or("");
    if (token.empty()) std::ifstream(path_setting("HF_TOKEN_PATH", home, "token")) >> token;
    settings.token = ascii::trim(token);

    const std::string offline = ascii::lower(environment("HF_HUB_OFFLINE").value_or(""));
    settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";

    constexpr uint64_t kDay = 24 * 60 * 60;
    if (const uint64_t limit = ascii::leading_number(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("")).value_or(0))
        settings.stall_limit = std::chrono::seconds(std::min(limit, kDay));
    return settings;
}

}  // namespace kerf
