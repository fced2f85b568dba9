#include "ggml/cpu/kv_cache.h"

namespace kerf::cpu {
namespace {

PageLayout page_layout(int head_dim, CacheType type) {
    PageLayout layout{head_dim, round_up(head_dim, kStripRows), type == CacheType::fp8};
    const size_t column_bytes = size_t{kPageTokens} * (layout.fp8 ? 1 : 2);
    layout.values_offset = head_dim * column_bytes;
    layout.scales_offset = layout.values_offset + layout.padded_dim * column_bytes;
    layout.bytes = layout.scales_offset + (layout.fp8 ? 2 * sizeof(float) * kPageTokens : 0);
    return layout;
}

// What brings a head into E4M3's range. It is NaN if an element is not finite, as E4M3 codes cannot say so here.
float fp8_scale(const float* x, int count) {
    uint32_t largest = 0;
    for (int i = 0; i < count; ++i) largest = std::max(largest, bits_of(x[i]) & 0x7fffffff);
    const float size = float_from_bits(largest);
    return std::isfinite(size) ? std::max(size / kE4m3Max, 0x1p-120F) : NAN;
}

template <class T, class EncodeKey, class EncodeValue>
void write_token(const PageLayout& layout, uint8_t* page, int token, EncodeKey key, EncodeValue value) {
    const int dim = layout.head_dim;
    T* keys = reinterpret_cast<T*>(page) + token / kStripRows * kStripRows * dim + token % kStripRows;
    T* values = reinterpret_cast<T*>(page + layout.values_offset) + token * kStripRows;
    for (int first = 0; first < dim; first += kStripRows, values += kPageTokens * kStripRows) {
        const int count = std::min(kStripRows, dim - first);
        T codes[kStripRows];  // encoded side by side, which vectorizes, and then spread out
        for (int i = 0; i < count; ++i) codes[i] = key(first + i);
        for (int i = 0; i < count; ++i) keys[(first + i) * kStripRows] = codes[i];
        for (int i = 0; i < count; ++i) values[i] = value(first + i);
    }
}

// The inverse of the above, and of where the scales go.
uint64_t token_at(const PageLayout& layout, uint64_t byte) {
    const int element_bytes = layout.fp8 ? 1 : 2;
    if (byte >= layout.scales_offset) return (byte - layout.scales_offset) / sizeof(float) % kPageTokens;
    if (byte >= layout.values_offset) return (byte - layout.values_offset) / element_bytes / kStripRows % kPageTokens;
    const uint64_t key = byte / element_bytes;
    return key / kStripRows / layout.head_dim * kStripRows + key % kStripRows;
}

}  // namespace

KvCache::KvCache(const AttentionShape& shape, const Context& context, Region& memory)
    : kernels_(context.kernels),
      layout_(page_layout(shape.head_dim, context.capacity().cache)),
      window_(shape.window),
      batch_(context.capacity().tokens),
      pages_per_head_(context.capacity().pages) {
    const Capacity& capacity = context.capacity();

    if (shape.window > 0) {
        batch_ = std::min(batch_, kPageTokens);
        const int64_t held = std::min<int64_t>(int64_t{shape.window} - 1 + batch_, capacity.context);
        ring_pages_ = static_cast<int>(ceil_div(held, kPageTokens));
        pages_per_head_ = int64_t{capacity.slots} * ring_pages_;
    }
    pages_ = memory.reserve<uint8_t>(static_cast<int64_t>(layout_.bytes), pages_per_head_ * shape.kv_heads);
}

uint8_t* KvCache::page(const Run& run, int position, int head) const {
    const int index = position / kPageTokens;
    const int64_t page = ring_pages_ ? int64_t{run.slot} * ring_pages_ + index % ring_pages_ : run.pages[index];
    return pages_[head * pages_per_head_ + page];
}

std::span<uint8_t> KvCache::ring(int slot, int head) const {
    return {pages_[head * pages_per_head_ + int64_t{slot} * ring_pages_], static_cast<size_t>(ring_bytes())};
}

StateArray KvCache::state_array(int head) const {
    const uint64_t page_bytes = pages_[1] - pages_[0];
    const int pages = std::max(ring_pages_, 1);
    const auto entry_of = [this, page_bytes](uint64_t byte) {
        return byte / page_bytes * kPageTokens + token_at(layout_, byte % page_bytes);
    };
    const StateOf owner = ring_pages_ ? StateOf::slot : StateOf::page;
    return {owner, pages_[head * pages_per_head_], page_bytes * pages, pages * kPageTokens, window_, entry_of};
}

void KvCache::append(const Run& run, int position, int head, const float* key, const float* value) const {
    uint8_t* to = page(run, position, head);
    const int token = position % kPageTokens;
    if (!layout_.fp8)
        return write_token<uint16_t>(
            layout_, to, token, [&](int i) { return to_f16(key[i]); }, [&](int i) { return to_f16(value[i]); });

    const float key_scale = fp8_scale(key, layout_.head_dim), value_scale = fp8_scale(value, layout_.head_dim);
    auto* scales = reinterpret_cast<float*>(to + layout_.scales_offset);
    scales[token] = key_scale;
    scales[kPageTokens + token] = value_scale;
    write_token<uint8_t>(
        layout_, to, token, [&](int i) { return to_e4m3(key[i] / key_scale); },
        [&](int i) { return to_e4m3(value[i] / value_scale); });
}

void KvCache::attend(const Run& run, int head, int begin, int end, const Queries& queries) const {
    while (begin < end) {
        const int first = begin % kPageTokens, count = std::min(kPageTokens - first, end - begin);
        for (int row = 0; row < queries.rows; row += Queries::kMaxRows) {
            const int rows = std::min(Queries::kMaxRows, queries.rows - row);
            kernels_.attend(layout_, page(run, begin, head), first, first + count,
                            slice(queries, row, rows, layout_.padded_dim));
        }
        begin += count;
    }
}

}  // namespace kerf::cpu
