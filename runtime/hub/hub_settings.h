// Where the hub and its cache are, and how patient to be with them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kerf {

// For a program that does not own its environment. What it leaves unset is read from there.
struct HubOptions {
    std::filesystem::path cache;
    std::optional<std::string> token;  // an empty one sends none
    bool offline = false;
};

struct HubSettings {
    std::filesystem::path cache;  // empty if the environment names no home to put it in
    std::string endpoint;         // without a final slash
    std::string token;            // may be empty
    // Besides the endpoint, these get the token, since a mirror may redirect to the hub itself.
    std::vector<std::string> official_endpoints{"https://huggingface.co", "https://hf.co"};
    bool offline = false;
    // What a message tells the user to set or unset: a variable, or the option that has replaced it.
    std::string offline_switch = "HF_HUB_OFFLINE", cache_switch = "HF_HOME", token_switch = "HF_TOKEN";
    std::vector<std::filesystem::path> ollama_stores;  // searched in this order

    int connections = 8;                                  // for one large file
    uint64_t part_bytes = 16 << 20;                       // that one request asks for
    std::chrono::seconds stall_limit{30};                 // a transfer that stands still this long is tried again
    int attempts = 6;                                     // in a row that bring no new byte
    std::chrono::milliseconds first_retry_delay{500};     // doubles with each attempt
    std::chrono::milliseconds lock_stall_limit{600'000};  // for another process's download of the same file
    const std::atomic<bool>* cancel = nullptr;            // ends any request or pause within about a second
    std::function<void(const std::string&)> on_warning;   // called on the caller's thread; may be empty

    void warn(const std::string& message) const {
        if (on_warning) on_warning(message);
    }

    // Reads the variables as huggingface_hub and Ollama do.
    static HubSettings from_environment(const HubOptions& options = {});
};

}  // namespace kerf
