#include "models/vision/encoder.h"

#include <algorithm>
#include <numeric>

#include "ggml/base/error.h"
#include "ggml/base/numeric.h"

namespace kerf {
namespace {

// Cell by cell, and row by row within a cell.
std::vector<Position> patch_order(int rows, int cols, int merge) {
    std::vector<Position> order;
    for (int top = 0; top < rows; top += merge)
        for (int left = 0; left < cols; left += merge)
            for (int i = 0; i < merge * merge; ++i) order.push_back({0, top + i / merge, left + i % merge});
    return order;
}

// [patches, channel, y, x]
std::vector<float> normalized_patches(const Pixels& image, const ImageFormat& format, std::span<const Position> order) {
    const int side = format.patch;
    std::vector<float> values(image.rgb.size());
    float* out = values.data();
    for (const auto& [time, row, col] : order) {
        for (int channel = 0; channel < 3; ++channel) {
            for (int64_t y = row * side; y < (row + 1) * side; ++y) {
                const uint8_t* pixel = &image.rgb[(y * image.width + col * side) * 3 + channel];
                for (int x = 0; x < side; ++x)
                    *out++ =
                        (static_cast<float>(pixel[3 * x]) / 255 - format.mean[channel]) / format.deviation[channel];
            }
        }
    }
    return values;
}

struct Tap {
    int index;
    float weight;
};

// Linear interpolation with the corners aligned: item `at` of `count` reads a table of `side`.
std::array<Tap, 2> taps(int at, int count, int side) {
    const double place = count > 1 ? static_cast<double>(at) * (side - 1) / (count - 1) : 0;
    const int below = static_cast<int>(place);
    const auto share = static_cast<float>(place - below);
    return {{{below, 1 - share}, {std::min(below + 1, side - 1), share}}};
}

// [patches, width]
std::vector<float> stretched(std::span<const float> table, int side, std::span<const Position> order) {
    const size_t width = table.size() / side / side;
    const int rows = order.back()[1] + 1, cols = order.back()[2] + 1;
    std::vector<float> values(order.size() * width);
    float* out = values.data();
    for (const auto& [time, row, col] : order) {
        for (const Tap y : taps(row, rows, side))
            for (const Tap x : taps(col, cols, side))
                for (size_t i = 0; i < width; ++i)
                    out[i] += y.weight * x.weight * table[(y.index * side + x.index) * width + i];
        out += width;
    }
    return values;
}

}  // namespace

ImageEncoder::ImageEncoder(std::shared_ptr<const VisionTower> tower, const Device& device, int most_tokens,
                           const Compiler& compiler)
    : tower_(std::move(tower)) {
    Graph graph;
    const Tensor patches = input(graph, tower_->patch_embed.weight->inputs());
    const Tensor position_embeddings = input(graph, tower_->width());
    patches_ = patches.id;
    position_embeddings_ = position_embeddings.id;
    embeddings_ = output((*tower_)(patches, position_embeddings)).id;
    const int most = most_tokens * format().merge * format().merge;
    program_ = compiler(
        graph, device, {.tokens = most, .outputs = most_tokens, .context = most, .pages = ceil_div(most, kPageTokens)});
}

bool ImageEncoder::is_blank() const {
    return std::ranges::all_of(dequantize(*tower_->patch_embed.weight), [](float value) { return value == 0; });
}

void ImageEncoder::load(const LoadProgress& progress) {
    position_table_ = tower_->position_table->read();
    program_->load(progress);
}

std::vector<float> ImageEncoder::encode(const Pixels& image, const std::atomic<bool>* cancel) {
    const int cell = format().cell(), cells = image.height / cell * (image.width / cell);
    KERF_ASSERT(image.height % cell == 0 && image.width % cell == 0 && cells > 0 && cells <= most_tokens());
    Step step{.positions = patch_order(image.height / format().patch, image.width / format().patch, format().merge)};
    std::vector<int> pages(program_->capacity().pages);
    std::iota(pages.begin(), pages.end(), 0);
    step.runs = {{.length = static_cast<int>(step.positions.size()), .outputs = cells, .pages = pages}};
    step.tokens.resize(step.positions.size());

    program_->write(patches_, normalized_patches(image, format(), step.positions));
    program_->write(position_embeddings_, stretched(position_table_, tower_->table_side, step.positions));
    program_->run(step, cancel);
    std::vector<float> embeddings(static_cast<size_t>(cells) * width());
    program_->read(embeddings_, embeddings);
    return embeddings;
}

}  // namespace kerf
