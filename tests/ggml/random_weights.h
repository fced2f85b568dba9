// The types of weights that tests go through.
#pragma once

#include "ggml/check/random_weights.h"

namespace kerf::test {

// Every valid combination of codes, scales, offsets and group.
const std::vector<WeightType>& all_weight_types();

// GGUF's IQ1 to IQ3, ternary and binary types.
struct SmallFormat {
    const char* name;
    WeightType type;
    double bits;  // per weight, in the file
};
inline constexpr SmallFormat kSmallFormats[] = {
    {"IQ1_S", {Codes::iq1, Scales::two_level, Offsets::none, 32}, 1.5625},
    {"IQ1_M", {Codes::iq1, Scales::two_level, Offsets::none, 16}, 1.75},
    {"IQ2_XXS", {Codes::iq2_xxs, Scales::two_level, Offsets::none, 32}, 2.0625},
    {"IQ2_XS", {Codes::iq2_xs, Scales::two_level, Offsets::none, 16}, 2.3125},
    {"IQ2_S", {Codes::iq2_s, Scales::two_level, Offsets::none, 16}, 2.5625},
    {"IQ3_XXS", {Codes::iq3_xxs, Scales::two_level, Offsets::none, 32}, 3.0625},
    {"IQ3_S", {Codes::iq3_s, Scales::two_level, Offsets::none, 32}, 3.4375},
    {"TQ1_0", {Codes::ternary, Scales::f16, Offsets::none, 256}, 1.6875},
    {"TQ2_0", {Codes::int2, Scales::f16, Offsets::none, 256}, 2.0625},
    {"Q1_0", {Codes::binary, Scales::f16, Offsets::none, 128}, 1.125},
    {"Q2_0", {Codes::int2, Scales::f16, Offsets::none, 64}, 2.25},
};

}  // namespace kerf::test
