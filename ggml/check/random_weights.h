// Seeded random weights and activations, the same on every platform.
#pragma once

#include "ggml/graph/graph.h"

namespace kerf {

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

}  // namespace kerf
