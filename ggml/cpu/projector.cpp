#include "ggml/cpu/projector.h"

#include "ggml/cpu/instruction_set.h"

namespace kerf::cpu {

PanelCutter::PanelCutter(int64_t total_rows, int threads) {
    constexpr int kTasksPerThread = 4;
    const int64_t strips = total_rows / kStripRows / threads / kTasksPerThread;
    step_ = kStripRows * static_cast<int>(std::clamp<int64_t>(strips, 1, Product::kMaxStrips));
}

int64_t Projector::staged_bytes() const {
    const int64_t cols = padded_cols();
    const int64_t bytes = rounds() ? cols / kBlockCols * sizeof(RoundedBlock) : cols * sizeof(float);
    // An odd number of lines: the tokens of a tile are read side by side, and must not compete for one cache set.
    return (ceil_div(bytes, kLineBytes) | 1) * kLineBytes;
}

void Projector::stage(const float* x, float* spare, void* staged) const {
    const int cols = weight_->source->cols(), padded = padded_cols();
    if (reordered() || cols != padded || !rounds()) {
        float* out = rounds() ? spare : static_cast<float*>(staged);
        if (reordered())
            std::ranges::transform(weight_->column_order(), out, [&](int input) { return input < 0 ? 0 : x[input]; });
        else
            std::copy_n(x, cols, out);
        std::fill(out + cols, out + padded, 0.0F);
        x = out;
    }
    if (rounds()) context_->kernels.round(x, padded / kBlockCols, static_cast<RoundedBlock*>(staged));
}

const uint8_t* Projector::weights(Panel panel) const {
    const Matrix& matrix = weight_->matrix;
    return matrix.data + std::min(ceil_div(panel.first, kStripRows), matrix.strips) * matrix.strip_bytes;
}

void Projector::multiply(Panel panel, const void* const* staged, int tokens, float* tile, const uint8_t* next) const {
    const Kernels& kernels = context_->kernels;
    kernels.multiply({&weight_->matrix, panel.first / kStripRows, ceil_div(panel.rows, kStripRows), staged, tokens,
                      tile, kPanelRows, next, best_read_pattern()});
    if (!*bias_) return;
    const float* bias = context_->constant(*bias_) + panel.first;
    for (int token = 0; token < tokens; ++token, tile += kPanelRows)
        kernels.add_scaled(tile, 1, bias, panel.rows, tile);
}

}  // namespace kerf::cpu
