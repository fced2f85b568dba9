// The vision tower of Qwen3.5 and 3.6: a transformer over an image's patches, whose results stand in for the embeddings
// of tokens. Each square of merge x merge patches is a cell, and gives one token.
#pragma once

#include <array>

#include "ggml/graph/ops.h"
#include "quant/checkpoint.h"

namespace kerf {

// What the tower expects of an image.
struct ImageFormat {
    int patch = 0, merge = 0;
    int64_t min_pixels = 1 << 16, max_pixels = 1 << 24;                              // the areas that it was made for
    std::array<float, 3> mean = {0.5F, 0.5F, 0.5F}, deviation = {0.5F, 0.5F, 0.5F};  // of red, green and blue, in 0..1
    int placeholder = 0;  // the token that stands for an image in a prompt

    int cell() const { return patch * merge; }  // its side, in pixels
};

struct VisionBlock {
    AffineNorm norm1, norm2;
    Projection q_proj, k_proj, v_proj, o_proj, fc1, fc2;
};

struct VisionTower {
    ImageFormat format;
    std::filesystem::path mmproj;  // empty if the weights are the checkpoint's own

    Projection patch_embed;      // of [channel, y, x]
    ConstantPtr position_table;  // [table_side, table_side, width], to be stretched over the image
    int table_side = 0, heads = 0;
    std::vector<VisionBlock> blocks;
    AffineNorm merger_norm;
    Projection merger_fc1, merger_fc2;

    // From a checkpoint folder; or for a GGUF, from `mmproj` or else the mmproj file beside it. `text_width` is the
    // decoder's. Throws, saying why, if there is no tower that kerf can use.
    static VisionTower read(Checkpoint& checkpoint, const std::filesystem::path& mmproj, int text_width);

    int width() const { return patch_embed.weight->rows(); }

    // The rows are patches, cell by cell, and their positions in the step are (0, y, x).
    Tensor operator()(Tensor patches, Tensor position_embeddings) const;
};

}  // namespace kerf
