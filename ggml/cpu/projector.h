// What linear layers and experts share: preparing activations for a weight, and multiplying by a panel of its rows.
#pragma once

#include "ggml/cpu/context.h"

namespace kerf::cpu {

// One task multiplies a panel of rows by a block of tokens at a time, into a tile of its thread's own.
constexpr int kPanelRows = Product::kMaxStrips * kStripRows, kBlockTokens = 128;

// Rows [first, first + rows) of a matrix; `first` starts a strip.
struct Panel {
    int first, rows;

    Panel following() const { return {first + rows, rows}; }
};

// Cuts matrices into panels that are narrow enough for all threads to finish together. No result depends on it.
class PanelCutter {
public:
    PanelCutter(int64_t total_rows, int threads);

    int count(int rows) const { return ceil_div(rows, step_); }
    Panel panel(int index, int rows) const { return {index * step_, std::min(step_, rows - index * step_)}; }

private:
    int step_;
};

class Projector {
public:
    Projector(const Projection& projection, const Context& context)
        : context_(&context), weight_(&context.weights[projection.weight]), bias_(&projection.bias) {}

    int rows() const { return weight_->matrix.rows; }
    int padded_cols() const { return weight_->matrix.cols; }
    bool reordered() const { return weight_->source->reordered(); }
    bool rounds() const { return takes_rounded(weight_->matrix.type.codes); }

    // Whether it can read what `other`, which has the same inputs, has staged.
    bool stages_like(const Projector& other) const {
        return !reordered() && !other.reordered() && rounds() == other.rounds();
    }

    int64_t staged_bytes() const;

    // Writes one token's inputs as the kernel reads them: ordered, padded, and rounded if the codes are integers.
    // `spare` holds padded_cols() floats.
    void stage(const float* x, float* spare, void* staged) const;

    // Where a panel's weights begin. Past the last panel, that is the end of the matrix.
    const uint8_t* weights(Panel panel) const;

    // tile[token] = the panel's rows of W x + bias. The tile is [tokens, kPanelRows]. Toward the end it prefetches
    // `next`, the weights() that this thread is likely to multiply afterwards.
    void multiply(Panel panel, const void* const* staged, int tokens, float* tile, const uint8_t* next) const;

private:
    const Context* context_;
    const PackedWeight* weight_;
    const ConstantPtr* bias_;
};

}  // namespace kerf::cpu
