// A mock hub with a small model, and an empty cache.
#pragma once

#include <cstdlib>
#include <random>

#include "base/os/files.h"
#include "base/os/machine.h"
#include "runtime/hub/hub.h"
#include "tests/runtime/hub/mock_hub.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {

namespace fs = std::filesystem;
using Files = MockHub::Files;

inline std::string noise(size_t size) {
    std::mt19937 random(size);
    std::string bytes;
    while (bytes.size() < size) bytes += static_cast<char>(random());
    return bytes;
}

inline Files files_in(const fs::path& folder) {
    Files files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
        if (!entry.is_directory()) files[entry.path().lexically_relative(folder)] = read_file(entry.path());
    return files;
}

inline Files merged(Files files, const Files& more) {
    for (const auto& [path, content] : more) files[path] = content;
    return files;
}

// Sets variables, or unsets those given an empty value, until it goes out of scope.
class ScopedEnvironment {
public:
    explicit ScopedEnvironment(const std::map<std::string, std::string>& values) {
        for (const auto& [name, value] : values) before_[name] = environment(name.c_str()).value_or("");
        apply(values);
    }
    ~ScopedEnvironment() { apply(before_); }

private:
    static void apply(const std::map<std::string, std::string>& values) {
        for (const auto& [name, value] : values)
            value.empty() ? ::unsetenv(name.c_str()) : ::setenv(name.c_str(), value.c_str(), 1);
    }
    std::map<std::string, std::string> before_;
};

class Hub : public ::testing::Test {
protected:
    fs::path resolve(const std::string& name = "org/name") { return resolve_model(name, progress, settings); }
    fs::path pull(const std::string& name = "org/name", Verify verify = Verify::no) {
        return pull_model(name, progress, settings, verify);
    }

    ::testing::AssertionResult refused(Status status, std::initializer_list<std::string_view> words,
                                       const std::string& name = "org/name") {
        return fails_with(status, words, [&] { resolve(name); });
    }

    void leave_partial(const std::string& content) const {
        home.write("hub/models--org--name/blobs/" + weights_digest + ".incomplete", content);
    }

    std::vector<size_t> offsets_fetched() const {
        std::vector<size_t> offsets;
        for (const Request& request : hub.storage.requests()) offsets.push_back(request.first_byte);
        return offsets;
    }

    void expect_nothing_looks_whole() const {
        EXPECT_FALSE(fs::exists(repository / "blobs" / weights_digest));
        EXPECT_FALSE(fs::is_symlink(repository / "snapshots" / commit / "model.safetensors"));
        EXPECT_FALSE(fs::exists(repository / "refs" / "main"));
    }

    const ScopedEnvironment no_proxy{{{"no_proxy", "*"}}};
    const test::TempFolder home;
    const fs::path repository = home.path() / "hub" / "models--org--name";
    const std::string weights = noise(300'000), weights_digest = MockHub::digest("model.safetensors", weights);
    const Files model = {{"config.json", "{}"},
                         {"tokenizer.json", "[1]"},
                         {"tokenizer_config.json", ""},
                         {"model.safetensors", weights}};
    MockHub hub;
    std::string commit = hub.publish(model);
    std::string warnings;
    HubSettings settings{.cache = home.path() / "hub",
                         .endpoint = hub.site.url(),
                         .official_endpoints = {},
                         .attempts = 3,
                         .first_retry_delay = std::chrono::milliseconds(1),
                         .on_warning = [this](const std::string& warning) { warnings += warning + '\n'; }};
    DownloadProgress progress;
};

using Offsets = std::vector<size_t>;

}  // namespace kerf::test
