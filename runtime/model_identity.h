// Telling models apart, wherever their files lie and without reading all of them.
#pragma once

#include "models/model.h"

namespace kerf {

class ModelIdentity {
public:
    // Samples the files now, so that it goes on describing the weights that were loaded, whatever becomes of the files.
    // Call it just after loading, when they are in the page cache. Throws if they have changed since they were opened.
    static ModelIdentity of(const Checkpoint& checkpoint, const ModelOptions& options,
                            const std::filesystem::path& mmproj = {});

    // For messages.
    const std::string& name() const { return name_; }

    // Tells whether a conversation is this model's. Saved conversations hold it, so its definition is fixed for good.
    // It samples each file evenly, and so may miss a change to a few tensors.
    const std::string& fingerprint() const { return fingerprint_; }

    // Tells whether a computed state can be trusted: a digest of samples of every tensor, the config and the options.
    const std::string& settings() const { return settings_; }

private:
    std::string name_, fingerprint_, settings_;
};

}  // namespace kerf
