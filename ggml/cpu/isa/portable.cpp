// The kernels for any CPU, in the compiler's own vectors. simd/vector.h says what each primitive does.
#define KERF_VECTOR_BYTES 16
#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

using Shorts [[gnu::vector_size(KERF_VECTOR_BYTES)]] = int16_t;
using Halves [[gnu::vector_size(KERF_VECTOR_BYTES)]] = uint16_t;

constexpr int kRoundedTile = 1, kFloatTile = 2;
constexpr bool kSignedBytes = false;
constexpr bool kLookUpMasks = false;

constexpr int dot_run(int /*largest*/) { return kBlockQuads; }

template <int Run>
struct Dot {
    Ints sum{};

    // The product of an unsigned and a signed byte fits 16 bits.
    KERF_INLINE void add(Words codes, Words activations, int /*index*/) {
        add_pairs(Shorts(Halves(codes) & 255) * (Shorts(Halves(activations) << 8) >> 8));
        add_pairs(Shorts(Halves(codes) >> 8) * (Shorts(activations) >> 8));
    }
    KERF_INLINE void add_pairs(Shorts products) { sum += (Ints(Words(products) << 16) >> 16) + (Ints(products) >> 16); }
    KERF_INLINE Ints total() const { return sum; }
};

template <class T>
KERF_INLINE Ints widen(const uint8_t* from) {
    return Ints{load<T>(from), load<T>(from + sizeof(T)), load<T>(from + 2 * sizeof(T)), load<T>(from + 3 * sizeof(T))};
}

KERF_INLINE Floats decode_f16(Ints bits) {
    const Ints magnitude = bits & 0x7fff;
    const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & (112 << 23));
    const Ints size = magnitude < 0x400 ? Ints(to_floats(magnitude) * 0x1p-24F) : normal;
    return Floats(Words(size) | Words(bits & 0x8000) << 16);
}

Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
float sum_lanes(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }
float max_lanes(Floats x) { return most(most(x[0], x[1]), most(x[2], x[3])); }

Ints widen_u8(const uint8_t* from) { return widen<uint8_t>(from); }
Ints widen_i8(const uint8_t* from) { return widen<int8_t>(from); }
Ints widen_u16(const uint8_t* from) { return widen<uint16_t>(from); }
Floats widen_f16(const uint8_t* from) { return decode_f16(widen_u16(from)); }
Floats widen_e4m3(const uint8_t* from) { return decode_f16(Ints(Words(widen_i8(from)) << 7) & 0xbfff); }

KERF_INLINE Words broadcast_quad(const int8_t* from) { return Words{} + load<uint32_t>(from); }

void narrow_i8(Ints x, int8_t* to) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<int8_t>(x[lane]);
}

// Not inlined: it has no short form here, and would swell every kernel that uses it.
[[gnu::noinline]] Words look_up_bytes(const uint8_t* table, Words nibbles) {
    uint8_t bytes[sizeof nibbles];
    store(bytes, nibbles);
    for (uint8_t& byte : bytes) byte = table[byte];
    return load<Words>(bytes);
}

Words look_up(const uint8_t* table, Words nibbles) { return look_up_bytes(table, nibbles); }

template <class Index>
Words gather(const uint32_t* table, const uint8_t* words, int place) {
    return gather_by_lanes<Index>(table, words, place);
}

}  // namespace
}  // namespace kerf::cpu

#include "ggml/cpu/simd/table.h"

constinit const kerf::cpu::Kernels kerf::cpu::kPortableKernels = kTable;
