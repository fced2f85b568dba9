// The ops' formulas, written for reading. Each function handles one token unless it says otherwise.
#pragma once

#include <functional>

#include "base/thread_pool.h"
#include "ggml/graph/graph.h"
#include "ggml/graph/step.h"

namespace kerf::scalar {

struct Matrix {
    WeightRows rows;
    std::vector<int> order;
    int inputs = 0;

    // One row as `inputs` floats.
    void dequantize(int row, float* out) const;
};

float dot(const float* a, const float* b, int size);

// y [tokens, rows] = x [tokens, inputs] W^T + bias
void linear(const Matrix& w, const float* bias, const float* x, int tokens, float* y, ThreadPool& pool);

void rms_norm(const float* x, const float* gain, int size, float eps, float* out);  // `gain` may be null
void layer_norm(const float* x, const float* gain, const float* bias, int size, float eps, float* out);

// In place, on one head.
void rope(float* head, const Rotary& rotary, const float* frequencies, const Position& position);

// One query head against positions [first, last]. `key(p)` is followed in memory by the value. `sink` may be null.
void attend(const float* query, const std::function<const float*(int)>& key, int first, int last,
            const AttentionShape& shape, const float* sink, float* out);

// Writes the indices of the `count` largest scores, ties to the lower, in rising order. NaN counts as the largest.
void choose_blocks(std::span<const float> scores, int count, float* out);

// history: [length - 1, channels], oldest first
void convolve(const float* x, const float* taps, int channels, int length, float* history, float* out);

// One value head. state: [key_dim, value_dim]
void delta_rule(const float* q, const float* k, const float* v, float beta, float log_decay, const DeltaShape& shape,
                float* state, float* out);

}  // namespace kerf::scalar
