#include "models/vision/tower.h"

#include <cmath>

namespace kerf {
namespace {

// Half of a head's pairs turn with the patch's row, and half with its column.
Rotary axial_rotary(int head_dim) {
    constexpr double kTheta = 10000;
    const int pairs = head_dim / 4;
    std::vector<float> frequencies;
    std::vector<uint8_t> axes;
    for (const uint8_t axis : {1, 2}) {
        for (int i = 0; i < pairs; ++i) {
            frequencies.push_back(static_cast<float>(std::pow(kTheta, -static_cast<double>(i) / pairs)));
            axes.push_back(axis);
        }
    }
    return {.frequencies = constant("vision.rope.frequencies", std::move(frequencies)), .axes = std::move(axes)};
}

Tensor attend(const VisionBlock& block, Tensor x, int head_dim, const Rotary& rotary) {  // x: [patches, width]
    const Tensor q = linear(x, block.q_proj), k = linear(x, block.k_proj), v = linear(x, block.v_proj);
    const Tensor turned_q = rope(q, head_dim, rotary), turned_k = rope(k, head_dim, rotary);
    return linear(full_attention(turned_q, turned_k, v, head_dim), block.o_proj);
}

}  // namespace

Tensor VisionTower::operator()(Tensor patches, Tensor position_embeddings) const {
    const int head_dim = width() / heads;
    const Rotary rotary = axial_rotary(head_dim);
    Tensor x = linear(patches, patch_embed) + position_embeddings;  // [patches, width]
    for (const VisionBlock& block : blocks) {
        x = x + attend(block, layer_norm(x, block.norm1), head_dim, rotary);
        x = x + linear(pointwise(linear(layer_norm(x, block.norm2), block.fc1), {Curve::tanh_gelu}), block.fc2);
    }
    x = join_rows(layer_norm(x, merger_norm), format.merge * format.merge);            // [cells, merge^2 * width]
    return linear(pointwise(linear(x, merger_fc1), {Curve::exact_gelu}), merger_fc2);  // [cells, text_width]
}

}  // namespace kerf
