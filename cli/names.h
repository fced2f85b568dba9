#pragma once

#include <algorithm>

#include "base/text.h"

namespace kerf::cli {

// "model.layers.3.mlp.experts.gate_up_proj.17[up]" becomes "model.layers.*.mlp.experts.gate_up_proj.*[up]".
inline std::string without_indices(const std::string& name) {
    std::vector<std::string> parts = split(name, '.');
    for (std::string& part : parts)
        if (const size_t digits = std::min(part.find_first_not_of("0123456789"), part.size()))
            part.replace(0, digits, "*");
    return join(parts, ".");
}

}  // namespace kerf::cli
