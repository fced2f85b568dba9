// A vision tower compiled for a device: from pixels to embeddings.
#pragma once

#include <optional>

#include "ggml/multi/split_program.h"
#include "models/vision/tower.h"

namespace kerf {

struct Pixels {
    int width = 0, height = 0;
    std::vector<uint8_t> rgb;  // [height, width, 3]
};

// As with any program, compiling reads no weight and allocates nothing.
class ImageEncoder {
public:
    ImageEncoder(std::shared_ptr<const VisionTower> tower, const Device& device, int most_tokens,
                 const Compiler& compiler = compile);

    const Program& program() const { return *program_; }
    const ImageFormat& format() const { return tower_->format; }
    int most_tokens() const { return program_->capacity().outputs; }
    int width() const { return tower_->merger_fc2.weight->rows(); }

    // Some fine-tunes fill the tower with zeros, so that every image would look the same. This reads weights.
    bool is_blank() const;

    void load(const LoadProgress& progress);

    // Starts on an image whose sides are whole cells, and gives up any that is under way.
    void begin(const Pixels& image);

    // Does the part of the tower's pass that `tokens` are of the image's cells, and at least one op. The last part
    // gives the embeddings: [cells, width()], row by row of the image. How the pass is cut changes none of their bits.
    // After an exception, such as Status::cancelled, the image must be begun again.
    std::optional<std::vector<float>> advance(int tokens, const std::atomic<bool>* cancel = nullptr);

private:
    std::shared_ptr<const VisionTower> tower_;
    std::unique_ptr<Program> program_;
    ValueId patches_, position_embeddings_, embeddings_;
    std::vector<float> position_table_;
    std::vector<int> pages_;

    Step step_;  // of the image under way
    size_t next_op_ = 0;
};

}  // namespace kerf
