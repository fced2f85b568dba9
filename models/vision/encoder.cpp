#include "models/vision/encoder.h"

#include <algorithm>
#include <numeric>

#include "base/cancel.h"
#include "base/error.h"
#include "base/numeric.h"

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
    pages_.resize(program_->capacity().pages);
    std::iota(pages_.begin(), pages_.end(), 0);
    program_->load(progress);
}

void ImageEncoder::begin(const Pixels& image) {
    const int cell = format().cell(), cells = image.height / cell * (image.width / cell);
    KERF_ASSERT(image.height % cell == 0 && image.width % cell == 0 && cells > 0 && cells <= most_tokens());
    step_.positions = patch_order(image.height / format().patch, image.width / format().patch, format().merge);
    step_.runs = {{.length = static_cast<int>(step_.positions.size()), .outputs = cells, .pages = pages_}};
    step_.tokens.resize(step_.positions.size());
    next_op_ = 0;

    program_->write(patches_, normalized_patches(image, format(), step_.positions));
    program_->write(position_embeddings_, stretched(position_table_, tower_->table_side, step_.positions));
}

std::optional<std::vector<float>> ImageEncoder::advance(int tokens, const std::atomic<bool>* cancel) {
    const size_t ops = program_->graph().ops.size(), cells = step_.outputs();
    KERF_ASSERT(tokens > 0 && cells > 0 && next_op_ < ops);
    throw_if_cancelled(cancel);
    const OpRange slice{next_op_, std::min(ops, next_op_ + ceil_div(ops * tokens, cells))};
    next_op_ = slice.end;
    program_->run_slice(step_, slice, cancel);
    if (next_op_ < ops) {
        program_->finish();  // the decoder's kernels count on having the card to themselves
        return std::nullopt;
    }
    std::vector<float> embeddings(cells * width());
    program_->read(embeddings_, embeddings);
    return embeddings;
}

}  // namespace kerf
