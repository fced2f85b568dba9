// Telling models apart, wherever their files lie and without reading all of them.
#pragma once

#include <cstdio>

#include "models/model.h"

namespace kerf {

// For one thread at a time.
class ModelIdentity {
public:
    // Reads nothing, but opens the weight files, which may be removed or replaced later. `checkpoint` outlives it.
    static ModelIdentity of(const Checkpoint& checkpoint, const ModelOptions& options,
                            const std::filesystem::path& mmproj = {});

    // For messages.
    const std::string& name() const { return name_; }

    // Of the weight files. Saved conversations hold it, so its definition is fixed for good. The first call reads 1 MiB
    // of each file.
    const std::string& fingerprint() const;

    // A digest of what else decides the numbers: the config, the options, a mmproj.
    const std::string& settings() const;

private:
    class SampledFile {
    public:
        explicit SampledFile(std::filesystem::path path);
        std::string samples() const;

    private:
        std::filesystem::path path_;
        std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
        uint64_t size_ = 0;
    };

    std::string name_;
    const Json* config_ = nullptr;
    ModelOptions options_;
    std::vector<SampledFile> weights_;
    std::optional<SampledFile> mmproj_;
    mutable std::string fingerprint_, settings_;  // empty until they are asked for
};

}  // namespace kerf
