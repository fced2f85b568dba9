// What every dequantizer gives, and what they share to read the packed layout (format.h).
#pragma once

#include "ggml/cuda/weights/format.h"
#include "ggml/cuda/weights/half2.h"

namespace kerf::cuda {

// A lane's share of a K-tile: pair[r][p] is operand columns 16t + 2p and the next, of row g + 8r.
struct Fragment {
    Half2 pair[2][8];
};

// weight = code * scale + offset, for rows g (low half) and g + 8.
struct Affine {
    Half2 scale, offset;
};

template <int N>
struct alignas(4 * N) Words {
    uint32_t word[N];
};

// A byte n ORed into the f16 1024 gives 1024 + n.
constexpr Half2 k1024 = both_halves(0x6400), kMinus1024 = both_halves(0xe400);

// Calls set(an element of `out`, its header, the index of its group and rows), for the panel's columns `first`,
// `first + stride` and so on. With several `Headers`, which lie one after the other, `out` has an equal share for each.
template <int Headers, int Count, class Set>
KERF_INLINE void for_each_group(const Format& format, const uint8_t* headers, int first, int stride, int lane,
                                Affine (&out)[Count], Set set) {
    constexpr int kEach = Count / Headers;
    KERF_UNROLL
    for (int i = 0; i < Count; ++i)
        set(out[i], headers + i / kEach * format.header_bytes,
            ((first + i % kEach * stride) >> format.group_shift) * 8 + lane / 4);
}

}  // namespace kerf::cuda
