// Where the hub and its cache are, and how patient to be with them.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <string>

namespace kerf {

struct HubSettings {
    std::filesystem::path cache;  // empty if the environment names no home to put it in
    std::string endpoint;         // without a final slash
    std::string token;            // may be empty
    bool offline = false;

    std::chrono::seconds stall_limit{30};                 // a transfer that stands still this long is tried again
    int attempts = 6;                                     // in a row that bring no new byte
    std::chrono::milliseconds first_retry_delay{500};     // doubles with each attempt
    std::chrono::milliseconds lock_stall_limit{600'000};  // for another process's download of the same file
    const std::atomic<bool>* cancel = nullptr;            // ends any request or pause within about a second

    // As huggingface_hub reads them: HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH,
    // HF_HUB_OFFLINE and HF_HUB_DOWNLOAD_TIMEOUT.
    static HubSettings from_environment();
};

}  // namespace kerf
