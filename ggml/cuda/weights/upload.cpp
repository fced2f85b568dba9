#include "ggml/cuda/weights/upload.h"

#include <algorithm>
#include <mutex>

#include "base/numeric.h"
#include "base/thread_pool.h"
#include "ggml/cuda/device/api.h"
#include "ggml/cuda/weights/pack.h"

namespace kerf::cuda {
namespace {

constexpr int kStripBytes = 2 << 20;

struct Strip {
    const Upload* upload;
    int first_tile, tiles;

    uint64_t bytes() const { return static_cast<uint64_t>(tiles) * upload->target.tile_bytes; }
};

struct Worker {
    OwnedStream stream = create_stream();
    WeightRows rows;

    void upload(const Strip& strip, uint8_t* staging) {
        const auto& [weight, target, to_host] = *strip.upload;
        auto* const tiles = const_cast<uint8_t*>(target.tile(strip.first_tile));
        uint8_t* const packed = to_host ? tiles : staging;
        for (int i = 0; i < strip.tiles; ++i) {
            const int first = (strip.first_tile + i) * kTileRows;
            weight->read(first, std::min(kTileRows, weight->rows() - first), rows);
            pack_tile(target, rows, packed + static_cast<size_t>(i) * target.tile_bytes);
        }
        if (!to_host) copy_now(tiles, staging, strip.bytes(), stream.get());
        if (strip.first_tile == 0 && target.order) {
            std::vector<int> order = weight->order();
            order.resize(target.cols(), -1);
            copy_now(const_cast<int*>(target.order), order.data(), order.size() * sizeof(int), stream.get());
        }
    }
};

}  // namespace

void upload_weights(const std::vector<Upload>& uploads, const Device& device, const LoadProgress& progress) {
    std::vector<Strip> strips;
    uint64_t total = 0, done = 0, largest = 0;
    for (const Upload& upload : uploads) {
        const int tiles = upload.target.tile_count(), per_strip = std::max(1, kStripBytes / upload.target.tile_bytes);
        for (int first = 0; first < tiles; first += per_strip) {
            strips.push_back({&upload, first, std::min(per_strip, tiles - first)});
            total += strips.back().bytes();
            largest = std::max(largest, strips.back().bytes());
        }
    }
    ThreadPool pool(static_cast<int>(std::min<uint64_t>(device.threads, 1 + total / kStripBytes)));
    const PinnedMemory staging = allocate_pinned(largest * pool.threads());
    std::vector<Worker> workers(pool.threads());
    std::mutex reporting;
    pool.for_each(static_cast<int>(strips.size()), [&](int index, int thread) {
        if (thread > 0) check(cudaSetDevice(device.index), "starting");
        workers[thread].upload(strips[index], staging.get() + thread * largest);
        const std::lock_guard lock(reporting);
        if (progress) progress(done += strips[index].bytes(), total);
    });
}

}  // namespace kerf::cuda
