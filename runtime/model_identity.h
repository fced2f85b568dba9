// Telling models apart, wherever their files lie and without reading all of them.
#pragma once

#include "models/model.h"

namespace kerf {

struct ModelIdentity {
    std::string name;         // for messages
    std::string fingerprint;  // of the weight files. Saved conversations hold it, so its definition is fixed for good.
    std::string settings;     // a digest of what else decides the numbers: the config, the options, a mmproj

    // Reads 1 MiB of each weight file.
    static ModelIdentity of(const Checkpoint& checkpoint, const ModelOptions& options,
                            const std::filesystem::path& mmproj = {});
};

}  // namespace kerf
