// Vector types and helpers, as wide as the including file's KERF_VECTOR_BYTES says.
//
// Each file in isa/ is compiled with its own flags: it defines the primitives that are declared here, and instantiates
// every kernel of this folder. All of it has internal linkage and calls no inline function from outside, not even
// std::min, because the linker could hand that copy to code which runs on any CPU.
#pragma once

#include "ggml/cpu/kernels.h"

#define KERF_INLINE [[gnu::always_inline]] inline
#define KERF_UNROLL _Pragma("GCC unroll 16")

namespace kerf::cpu {
namespace {

using Floats [[gnu::vector_size(KERF_VECTOR_BYTES)]] = float;
using Ints [[gnu::vector_size(KERF_VECTOR_BYTES)]] = int32_t;
using Words [[gnu::vector_size(KERF_VECTOR_BYTES)]] = uint32_t;  // also four byte codes in each lane

constexpr int kLanes = KERF_VECTOR_BYTES / 4;
constexpr int kStripVectors = kStripRows / kLanes;

// The primitives. An instruction set also defines:
//   kRoundedTile, kFloatTile   the tokens that share one load of weights, as many as its registers allow
//   dot_run(largest)           the variant of Dot for unsigned codes up to `largest`
//   kSignedBytes               whether codes that need all 8 bits reach Dot as signed bytes, or with 128 added
//   kLookUpMasks               whether look_up takes no notice of bits 4 to 6 of a byte
//   broadcast_quad(from)       four activations for every lane, in whatever form Dot takes them
//   Dot<Run>                   add(codes, activations, index) sums the four products in each lane; total() ends it
KERF_INLINE Floats multiply_add(Floats a, Floats b, Floats c);
KERF_INLINE float sum_lanes(Floats x);
KERF_INLINE float max_lanes(Floats x);           // of numbers
KERF_INLINE Ints widen_u8(const uint8_t* from);  // these read a value per lane
KERF_INLINE Ints widen_i8(const uint8_t* from);
KERF_INLINE Ints widen_u16(const uint8_t* from);
KERF_INLINE Floats widen_f16(const uint8_t* from);
KERF_INLINE Floats widen_e4m3(const uint8_t* from);              // divided by kE4m3Unit; NaN reads as a number
KERF_INLINE void narrow_i8(Ints x, int8_t* to);                  // of values that fit
KERF_INLINE Words look_up(const uint8_t* table, Words nibbles);  // each byte in a table of 16
// Each lane has a word in memory, which holds several indices. This gives the table's entry for the one at `place`.
template <class Index>
KERF_INLINE Words gather(const uint32_t* table, const uint8_t* words, int place);
template <int Count>
KERF_INLINE Words repeat_words(const uint8_t* from);  // only for counts above 2 and below kLanes

constexpr float kE4m3Unit = 256;  // E4M3's bits, moved into an f16, read this much too small

template <class T>
KERF_INLINE T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
KERF_INLINE void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof value);
}

// The first `lanes` lanes; the others read as zero.
KERF_INLINE Floats load_floats(const float* from, int lanes = kLanes) {
    if (lanes == kLanes) return load<Floats>(from);
    Floats value{};
    __builtin_memcpy(&value, from, lanes * sizeof(float));
    return value;
}

KERF_INLINE void store_floats(float* to, Floats value, int lanes = kLanes) {
    if (lanes == kLanes) return store(to, value);
    const Floats copy = value;
    __builtin_memcpy(to, &copy, lanes * sizeof(float));
}

constexpr int kStreamAhead = 2048;  // bytes; hardware prefetchers alone stop at each page and fall behind

// The address may lie past the data, which a prefetch allows and pointer arithmetic does not.
KERF_INLINE void prefetch(const void* base, size_t offset, int lines) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset;
    KERF_UNROLL
    for (int line = 0; line < lines; ++line)
        __builtin_prefetch(reinterpret_cast<const void*>(address + line * kLineBytes));
}

// Calls body(first, lanes) to cover `count` floats.
template <class Body>
KERF_INLINE void for_vectors(int count, Body body) {
    int first = 0;
    for (; first + kLanes <= count; first += kLanes) body(first, kLanes);
    if (first < count) body(first, (count - first) % kLanes);
}

template <class T>
KERF_INLINE T least(T a, T b) {
    return b < a ? b : a;  // a NaN in `a` stays
}

template <class T>
KERF_INLINE T most(T a, T b) {
    return b > a ? b : a;
}

KERF_INLINE Floats splat(float value) { return value - Floats{}; }
KERF_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
KERF_INLINE Floats widen_bf16(const uint8_t* from) { return Floats(Words(widen_u16(from)) << 16); }

// The index at `place` in the word of one lane, and in those of all.
template <class Index>
KERF_INLINE Index index_of_lane(const uint8_t* words, int place, int lane) {
    return load<Index>(words + lane * sizeof(uint32_t) + place * sizeof(Index));
}

template <class Index>
KERF_INLINE Words indices_of_lanes(const uint8_t* words, int place) {
    constexpr int kBits = 8 * sizeof(Index);
    const Words shifted = load<Words>(words) >> place * kBits;
    return (place + 1) * kBits == 32 ? shifted : shifted & ((1U << kBits) - 1);
}

// `gather` where no instruction helps.
template <class Index>
KERF_INLINE Words gather_by_lanes(const uint32_t* table, const uint8_t* words, int place) {
    Words entries{};
    KERF_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) entries[lane] = table[index_of_lane<Index>(words, place, lane)];
    return entries;
}

// Adding this to a float below 2^22 rounds it to the nearest integer, which is left in the sum's low bits.
constexpr float kRounder = 0x1.8p23F;

// Within 3e-7 of e^x. Gives infinity above 88.4 and keeps NaN. Below -69 it gives zero, which keeps products of its
// results from turning subnormal and slow.
KERF_INLINE Floats exponential(Floats x) {
    const Floats bounded = least(most(x, splat(-69)), splat(89));
    const Floats shifted = multiply_add(bounded, splat(1.44269504F), splat(kRounder)), n = shifted - kRounder;
    // r = x - n ln 2, with ln 2 in two parts of which the first multiplies exactly.
    const Floats r = multiply_add(n, splat(-1.42860677e-6F), multiply_add(n, splat(-0.693145752F), bounded));
    constexpr float kTaylor[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 1 / 2.0F, 1, 1};
    Floats series = splat(1 / 720.0F);
    KERF_UNROLL
    for (const float coefficient : kTaylor) series = multiply_add(series, r, splat(coefficient));
    return x < -69 ? Floats{} : series * Floats((Words(shifted) + 127) << 23);
}

KERF_INLINE Floats logistic(Floats x) { return 1 / (1 + exponential(-x)); }

inline float dot_product(const float* a, const float* b, int count) {
    Floats sums[4] = {};
    int done = 0;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
        KERF_UNROLL
        for (int i = 0; i < 4; ++i)
            sums[i] = multiply_add(load_floats(a + done + i * kLanes), load_floats(b + done + i * kLanes), sums[i]);
    }
    for_vectors(count - done, [&](int i, int lanes) {
        sums[0] = multiply_add(load_floats(a + done + i, lanes), load_floats(b + done + i, lanes), sums[0]);
    });
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <int Value>
struct Count {
    static constexpr int kValue = Value;
};

// Covers `count` items with calls of body(Count<size>, first). The last two tiles share what is left evenly, since a
// small tile has too few sums in flight to keep the arithmetic units busy.
template <int Tile, class Body>
KERF_INLINE void for_tiles(int count, Body body, int first = 0) {
    for (; count - first >= 2 * Tile - 1; first += Tile) body(Count<Tile>{}, first);
    if (count - first == Tile) return body(Count<Tile>{}, first);
    if constexpr (Tile > 1)
        if (first < count) for_tiles<Tile - 1>(count, body, first);
}

}  // namespace
}  // namespace kerf::cpu
