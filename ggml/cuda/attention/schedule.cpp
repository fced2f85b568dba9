#include "ggml/cuda/attention/schedule.h"

#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "base/setting.h"

namespace kerf::cuda {
namespace {

// A piece costs about as much as this many more keys, for loading its queries and for writing and merging its sums.
constexpr int kPieceOverhead = 128;

// The few tiles of a short step may be cut finer, since only their latency counts.
constexpr int kShortestPiece = 128;

// More waves of pieces fill the last one better, and take more scratch.
constexpr int kMostWavesOfPieces = 3;

int keys_of(const AttentionWork& work) { return work.end_key - work.first_key; }

// Longest first. Each begins at a multiple of the kernel's tile of keys.
std::vector<AttentionWork> query_tiles(const AttentionGeometry& geometry, std::span<const Run> runs) {
    const int most_rows = tile_rows(geometry.padded_dim), keys = tile_keys(geometry.padded_dim);
    std::vector<AttentionWork> tiles;
    int first_token = 0;
    for (const Run& run : runs) {
        for (int row = 0; row < run.length * geometry.group; row += most_rows) {
            const int rows = std::min(most_rows, run.length * geometry.group - row);
            const int first = geometry.unmasked ? run.start
                              : geometry.window ? std::max(0, run.start + row / geometry.group + 1 - geometry.window)
                                                : 0;
            const int end = run.start + (geometry.unmasked ? run.length : (row + rows - 1) / geometry.group + 1);
            for (int head = 0; head < geometry.kv_heads; ++head)
                tiles.push_back({.first_token = first_token,
                                 .kv_head = head,
                                 .first_row = row,
                                 .rows = rows,
                                 .first_key = first / keys * keys,
                                 .end_key = end,
                                 .pieces = 1});
        }
        first_token += run.length;
    }
    std::ranges::stable_sort(tiles, std::greater(), keys_of);
    return tiles;
}

// How many of the first tiles stay whole: waves of them, for as long as the remaining work outlasts their longest.
size_t whole_tiles(std::span<const AttentionWork> tiles, size_t wave) {
    int64_t left = 0;
    for (const AttentionWork& tile : tiles) left += keys_of(tile);
    size_t whole = 0;
    while (tiles.size() - whole >= wave && 1.05 * static_cast<double>(left) >= 1.0 * wave * keys_of(tiles[whole]))
        for (size_t i = 0; i < wave; ++i) left -= keys_of(tiles[whole++]);
    return whole;
}

// The fewest keys in a piece, in units of `keys`, with which the tiles make no more than `blocks` blocks' work. Tiles
// of up to half a piece can follow one another on a multiprocessor, so they count by their length.
int shortest_piece(std::span<const AttentionWork> tiles, int keys, int blocks) {
    const auto fits = [&](int piece) {
        double needed = 0;
        for (const AttentionWork& tile : tiles)
            needed += 2 * keys_of(tile) <= piece ? 1.0 * keys_of(tile) / piece : ceil_div(keys_of(tile), piece);
        return needed <= blocks;
    };
    int low = 1, high = std::max(low, ceil_div(keys_of(tiles[0]), keys));
    while (low < high) {
        const int middle = (low + high) / 2;
        if (fits(middle * keys)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return high * keys;
}

int best_piece(std::span<const AttentionWork> tiles, int keys, int wave, int most_waves) {
    int best = 0;
    int64_t best_time = INT64_MAX;
    for (int waves = 1; waves <= most_waves; ++waves) {
        // Fewer waves than the tiles need whole would only seem quick.
        if (waves < most_waves && std::ssize(tiles) > waves * wave &&
            2 * keys_of(tiles[waves * wave]) > keys_of(tiles[0]))
            continue;
        const int piece = std::max(shortest_piece(tiles, keys, waves * wave), most_waves > 1 ? kShortestPiece : 0);
        const int64_t time = int64_t{waves} * (piece + (piece < keys_of(tiles[0]) ? kPieceOverhead : 0));
        if (time >= best_time) continue;
        best = piece;
        best_time = time;
    }
    return best;
}

AttentionGeometry geometry_of(int heads, int kv_heads, int head_dim, const Device& device) {
    const int dim = padded_head_dim(head_dim);
    return {.kv_heads = kv_heads,
            .group = heads / kv_heads,
            .padded_dim = dim,
            .wave = device.multiprocessors * attention_blocks_per_multiprocessor(dim)};
}

}  // namespace

int padded_head_dim(int head_dim) {
    if (head_dim > kMaxHeadDim)
        throw Error(Status::unsupported, "the GPU's attention takes heads of up to {} elements, not {}; use {}",
                    kMaxHeadDim, head_dim, setting(Setting::devices, "cpu"));
    return static_cast<int>(std::bit_ceil(std::max<unsigned>(head_dim, 64)));
}

AttentionGeometry AttentionGeometry::of(const op::Attention& op, const Device& device) {
    AttentionGeometry geometry = geometry_of(op.shape.heads, op.shape.kv_heads, op.shape.head_dim, device);
    geometry.window = op.shape.window;
    return geometry;
}

AttentionGeometry AttentionGeometry::of(const op::FullAttention& op, const Graph& graph, const Device& device) {
    const int heads = graph.values[op.q].width / op.head_dim;
    AttentionGeometry geometry = geometry_of(heads, heads, op.head_dim, device);
    geometry.unmasked = true;
    return geometry;
}

std::vector<AttentionGeometry> AttentionGeometry::all_of(const Graph& graph, const Device& device) {
    std::vector<AttentionGeometry> all;
    const auto add = [&](const AttentionGeometry& geometry) {
        if (std::ranges::find(all, geometry) == all.end()) all.push_back(geometry);
    };
    for (const Op& op : std::span(graph.ops).first(graph.trunk_ops())) {
        const auto* causal = std::get_if<op::Attention>(&op);
        if (causal && causal->q != kNoValue && causal->selected == kNoValue) add(of(*causal, device));
        if (const auto* full = std::get_if<op::FullAttention>(&op)) add(of(*full, graph, device));
    }
    return all;
}

int AttentionGeometry::most_tiles(const StepShape& shape) const {
    return kv_heads * (shape.tokens * group / tile_rows(padded_dim) + shape.runs);
}

int AttentionGeometry::most_pieces(const StepShape& shape) const {
    // So few tiles fill one wave well enough.
    return (8 * most_tiles(shape) <= wave ? 1 : kMostWavesOfPieces) * wave;
}

void write_schedule(const AttentionGeometry& geometry, const StepShape& shape, std::span<const Run> runs,
                    AttentionSchedule* schedule) {
    const std::vector<AttentionWork> tiles = query_tiles(geometry, runs);
    const int keys = tile_keys(geometry.padded_dim);
    const size_t whole = whole_tiles(tiles, geometry.wave);
    const std::span rest = std::span(tiles).subspan(whole);
    const int piece =
        rest.empty() ? 0 : best_piece(rest, keys, geometry.wave, geometry.most_pieces(shape) / geometry.wave);

    auto* const first = reinterpret_cast<AttentionWork*>(schedule + 1);
    AttentionWork* next = std::copy_n(tiles.begin(), whole, first);
    int pieces = 0;
    for (AttentionWork work : rest) {
        const int end = work.end_key, each = round_up(ceil_div(keys_of(work), ceil_div(keys_of(work), piece)), keys);
        work.pieces = ceil_div(keys_of(work), each);
        if (work.pieces > 1) pieces += work.pieces;
        for (; work.piece < work.pieces; ++work.piece, work.first_key += each) {
            work.end_key = std::min(work.first_key + each, end);
            *next++ = work;
        }
    }
    KERF_ASSERT(pieces <= geometry.most_pieces(shape));
    *schedule = {.count = static_cast<int>(next - first), .first_piece = static_cast<int>(whole), .pieces = pieces};
}

}  // namespace kerf::cuda
