// The kernels for AVX-512 (F, BW, DQ and VL) with VNNI. simd/vector.h says what each primitive does.

// GCC 12 takes the deliberately undefined vectors inside its own intrinsics for mistakes.
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>

#define KERF_VECTOR_BYTES 64
#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

constexpr int kRoundedTile = 8, kFloatTile = 8;
constexpr bool kSignedBytes = false;
constexpr bool kLookUpMasks = true;

constexpr int dot_run(int /*largest*/) { return kBlockQuads; }

using Quad = int8_t[kQuadCols];

KERF_INLINE const Quad* broadcast_quad(const int8_t* from) { return reinterpret_cast<const Quad*>(from); }

template <int Run>
struct Dot {
    __m512i sum{};

    // Given the intrinsic, GCC 12 broadcasts in an instruction of its own, and copies the sums around.
    KERF_INLINE void add(Words codes, const Quad* activations, int /*index*/) {
        asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(codes), "m"(*activations));
    }
    KERF_INLINE Ints total() const { return Ints(sum); }
};

Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
float sum_lanes(Floats x) { return _mm512_reduce_add_ps(x); }
float max_lanes(Floats x) { return _mm512_reduce_max_ps(x); }

Ints widen_u8(const uint8_t* from) { return Ints(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
Ints widen_i8(const uint8_t* from) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
Ints widen_u16(const uint8_t* from) { return Ints(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
Floats widen_f16(const uint8_t* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

Floats widen_e4m3(const uint8_t* from) {
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load<__m128i>(from)), 7);  // with the sign twice
    return _mm512_cvtph_ps(shifted & _mm256_set1_epi16(~0x4000));
}

void narrow_i8(Ints x, int8_t* to) { store(to, _mm512_cvtepi32_epi8(__m512i(x))); }

Words look_up(const uint8_t* table, Words nibbles) {
    return Words(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), __m512i(nibbles)));
}

template <class Index>
Words gather(const uint32_t* table, const uint8_t* words, int place) {
    return Words(_mm512_i32gather_epi32(__m512i(indices_of_lanes<Index>(words, place)), table, 4));
}

template <int Count>
Words repeat_words(const uint8_t* from) {
    if constexpr (Count == 4) return Words(_mm512_broadcast_i32x4(load<__m128i>(from)));
    return Words(_mm512_broadcast_i32x8(load<__m256i>(from)));
}

}  // namespace
}  // namespace kerf::cpu

#include "ggml/cpu/simd/table.h"

constinit const kerf::cpu::Kernels kerf::cpu::kAvx512Kernels = kTable;
