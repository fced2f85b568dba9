// Seeded test data, the same on every platform.
#pragma once

#include "ggml/graph/graph.h"

namespace kerf::test {

// A weight whose rows are already in memory. With an `order`, it multiplies `inputs` inputs.
WeightPtr weight_from_rows(std::string name, WeightRows rows, std::vector<int> order = {}, int inputs = 0);

class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t bits();
    int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }  // inclusive
    float uniform(float low, float high) { return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F; }
    float normal();

    std::vector<float> normals(size_t count, float deviation = 1, float mean = 0);
    ConstantPtr constant(int size, float deviation = 1, float mean = 0);
    Norm norm(int size) { return {constant(size, 0.3F, 1), 1e-6F}; }

    // Every field is random, scales of both signs included, and W x is about as large as x.
    WeightRows rows(const WeightType& type, int rows, int cols);
    WeightPtr weight(const WeightType& type, int rows, int cols);

    // The same with its columns shuffled, and filler among them that holds nonzero weights.
    WeightPtr reordered_weight(const WeightType& type, int rows, int inputs);

    Projection projection(const WeightType& type, int rows, int inputs, bool bias = false);

private:
    uint64_t state_;
};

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
