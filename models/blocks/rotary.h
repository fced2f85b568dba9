// Rotary position embedding, and the ways in which it is stretched to longer contexts.
#pragma once

#include "models/module.h"

namespace kerf {

// What an architecture takes where its config is silent.
struct RotaryDefaults {
    double theta = 10000;
    double fraction = 1;      // of each head that turns
    bool three_axes = false;  // M-RoPE
    const char* type = "default";
};

// `stretched` is false for layers to which a container's divisors (Dialect::frequency_divisors) do not apply.
Rotary read_rotary(const Module& model, const RotaryDefaults& defaults = {}, bool stretched = true);

// The longest sequence that the model is meant for.
int context_limit(const Config& config);

}  // namespace kerf
