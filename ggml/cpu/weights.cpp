#include "ggml/cpu/weights.h"

#include <mutex>

#include "base/error.h"
#include "ggml/cpu/matrix.h"

namespace kerf::cpu {
namespace {

constexpr int kReadWeights = 1 << 18;     // read at once: unpacked, they stay in the second-level cache
constexpr uint64_t kTaskBytes = 4 << 20;  // more than a huge page, so that threads seldom fault on the same one

struct StripRange {
    const PackedWeight* weight;
    int begin, end;
};

void pack_strips(const StripRange& range, WeightRows& rows) {
    const PackedWeight& weight = *range.weight;
    const int step = std::max(kReadWeights / kStripRows / weight.matrix.cols, 1);
    for (int strip = range.begin; strip < range.end; strip += step) {
        const int first = strip * kStripRows;
        const int end = std::min(std::min(strip + step, range.end) * kStripRows, weight.matrix.rows);
        weight.source->read(first, end - first, rows);
        pack(weight.matrix, rows, weight.column_order(), weight.strips[strip]);
    }
}

}  // namespace

PackedWeights::PackedWeights(const std::vector<WeightPtr>& weights, Region& region) {
    packed_.reserve(weights.size());
    for (const WeightPtr& weight : weights) {
        const uint64_t before = region.size();
        PackedWeight packed{weight, describe_matrix(weight->type(), weight->rows(), weight->cols())};
        packed.strips = region.reserve<uint8_t>(static_cast<int64_t>(packed.matrix.strip_bytes), packed.matrix.strips);
        if (weight->reordered()) packed.order = region.reserve<int>(weight->cols());
        packed.bytes = region.size() - before;
        indices_.emplace(weight.get(), packed_.size());
        packed_.push_back(std::move(packed));
    }
}

void PackedWeights::load(ThreadPool& pool, const LoadProgress& progress) {
    std::vector<StripRange> tasks;
    uint64_t done = 0, total = 0;
    for (PackedWeight& weight : packed_) {
        weight.matrix.data = weight.strips.data();
        if (weight.source->reordered()) {
            const std::vector<int> order = weight.source->order();
            KERF_ASSERT(std::ssize(order) == weight.source->cols() &&
                        std::ranges::max(order) < weight.source->inputs());
            std::ranges::copy(order, weight.order.data());
        }
        const int strips = weight.matrix.strips;
        const auto step = static_cast<int>(ceil_div(kTaskBytes, weight.matrix.strip_bytes));
        for (int strip = 0; strip < strips; strip += step)
            tasks.push_back({&weight, strip, std::min(strip + step, strips)});
        total += strips * weight.matrix.strip_bytes;
    }

    std::vector<WeightRows> rows(pool.threads());
    std::mutex reporting;
    pool.for_each(static_cast<int>(tasks.size()), [&](int index, int thread) {
        const StripRange& range = tasks[index];
        pack_strips(range, rows[thread]);
        const std::lock_guard lock(reporting);
        done += (range.end - range.begin) * range.weight->matrix.strip_bytes;
        if (progress) progress(done, total);
    });
}

}  // namespace kerf::cpu
