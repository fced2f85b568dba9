#include "ggml/scalar/kernels.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/numeric.h"

namespace kerf::scalar {

// Interleaved partial sums round less than one running sum, and let the compiler vectorize.
float dot(const float* a, const float* b, int size) {
    constexpr int kSums = 16;
    std::array<float, kSums> sums{};
    int i = 0;
    for (; i + kSums <= size; i += kSums)
        for (int j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
    for (; i < size; ++i) sums[i % kSums] += a[i] * b[i];
    return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

void Matrix::dequantize(int row, float* out) const {
    if (order.empty()) return rows.dequantize(row, out);
    std::vector<float> stored(rows.cols);
    rows.dequantize(row, stored.data());
    std::fill_n(out, inputs, 0.0F);
    for (int col = 0; col < rows.cols; ++col)
        if (order[col] >= 0) out[order[col]] += stored[col];
}

void linear(const Matrix& w, const float* bias, const float* x, int tokens, float* y, ThreadPool& pool) {
    constexpr int kStrip = 16;
    const int64_t rows = w.rows.rows, inputs = w.inputs;
    pool.for_each(tokens ? ceil_div(w.rows.rows, kStrip) : 0, [&](int strip, int) {
        const int first = strip * kStrip, count = std::min(kStrip, w.rows.rows - first);
        std::vector<float> weights(count * inputs);
        for (int i = 0; i < count; ++i) w.dequantize(first + i, &weights[i * inputs]);
        for (int token = 0; token < tokens; ++token)
            for (int i = 0; i < count; ++i)
                y[token * rows + first + i] =
                    dot(&weights[i * inputs], x + token * inputs, w.inputs) + (bias ? bias[first + i] : 0);
    });
}

void rms_norm(const float* x, const float* gain, int size, float eps, float* out) {
    const float scale = 1 / std::sqrt(dot(x, x, size) / static_cast<float>(size) + eps);
    for (int i = 0; i < size; ++i) out[i] = x[i] * scale * (gain ? gain[i] : 1);
}

void layer_norm(const float* x, const float* gain, const float* bias, int size, float eps, float* out) {
    const auto mean = static_cast<float>(std::accumulate(x, x + size, 0.0) / size);
    for (int i = 0; i < size; ++i) out[i] = x[i] - mean;
    rms_norm(out, gain, size, eps, out);
    for (int i = 0; i < size; ++i) out[i] += bias[i];
}

void rope(float* head, const Rotary& rotary, const float* frequencies, const Position& position) {
    const int pairs = rotary.frequencies->size;
    const float magnitude = rotary.magnitude;
    for (int i = 0; i < pairs; ++i) {
        // f32 loses the angle at long positions.
        const double angle = static_cast<double>(position[rotary.axis(i)]) * frequencies[i];
        const auto cos = static_cast<float>(std::cos(angle) * magnitude),
                   sin = static_cast<float>(std::sin(angle) * magnitude);
        const float a = head[i], b = head[i + pairs];
        head[i] = a * cos - b * sin;
        head[i + pairs] = b * cos + a * sin;
    }
}

void attend(const float* query, const std::function<const float*(int)>& key, int first, int last,
            const AttentionShape& shape, const float* sink, float* out) {
    const int dim = shape.head_dim;
    std::vector<float> scores;
    for (int position = first; position <= last; ++position)
        scores.push_back(dot(query, key(position), dim) * shape.scale);
    if (sink) scores.push_back(*sink);
    const float largest = *std::max_element(scores.begin(), scores.end());
    float total = 0;
    for (float& score : scores) total += score = std::exp(score - largest);
    std::fill_n(out, dim, 0.0F);
    for (int position = first; position <= last; ++position) {
        const float* value = key(position) + dim;
        const float probability = scores[position - first] / total;
        for (int i = 0; i < dim; ++i) out[i] += probability * value[i];
    }
}

// Scores are not negative, so their bits have their order.
void choose_blocks(std::span<const float> scores, int count, float* out) {
    std::vector<uint64_t> keys(scores.size());
    for (uint32_t block = 0; block < scores.size(); ++block)
        keys[block] = uint64_t{~bits_of(std::fabs(scores[block]))} << 32 | block;
    std::nth_element(keys.begin(), keys.begin() + count, keys.end());
    std::transform(keys.begin(), keys.begin() + count, out,
                   [](uint64_t key) { return static_cast<float>(static_cast<uint32_t>(key)); });
    std::sort(out, out + count);
}

void convolve(const float* x, const float* taps, int channels, int length, float* history, float* out) {
    for (int64_t channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (int64_t j = 0; j < length; ++j) {
            const float input = j < length - 1 ? history[j * channels + channel] : x[channel];
            sum += taps[channel * length + j] * input;
            if (j > 0) history[(j - 1) * channels + channel] = input;
        }
        out[channel] = silu(sum);
    }
}

void delta_rule(const float* q, const float* k, const float* v, float beta, float log_decay, const DeltaShape& shape,
                float* state, float* out) {
    const int keys = shape.key_dim, values = shape.value_dim;
    const float k_scale = 1 / std::sqrt(dot(k, k, keys) + 1e-6F);
    const float q_scale = 1 / std::sqrt((dot(q, q, keys) + 1e-6F) * static_cast<float>(keys));
    const float decay = std::exp(log_decay);
    std::vector<float> error(v, v + values);
    for (int i = 0; i < keys; ++i)
        for (int j = 0; j < values; ++j) error[j] -= (state[i * values + j] *= decay) * k[i] * k_scale;
    std::fill_n(out, values, 0.0F);
    for (int i = 0; i < keys; ++i)
        for (int j = 0; j < values; ++j)
            out[j] += (state[i * values + j] += k[i] * k_scale * beta * error[j]) * q[i] * q_scale;
}

}  // namespace kerf::scalar
