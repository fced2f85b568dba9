// What AVX2 has in common with AVX-VNNI: every primitive of simd/vector.h but the dot product and the gather.
#pragma once

#include <immintrin.h>

#define KERF_VECTOR_BYTES 32
#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

constexpr int kFloatTile = 6;
constexpr bool kLookUpMasks = true;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline float sum_lanes(Floats x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

inline float max_lanes(Floats x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return most(half[0], half[1]);
}

inline Ints widen_u8(const uint8_t* from) { return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
inline Ints widen_i8(const uint8_t* from) { return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
inline Ints widen_u16(const uint8_t* from) { return Ints(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
inline Floats widen_f16(const uint8_t* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

inline Floats widen_e4m3(const uint8_t* from) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);  // with the sign twice
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(~0x4000));
}

// As a float: on AMD cores the integer broadcast takes a vector unit as well as a load.
KERF_INLINE Words broadcast_quad(const int8_t* from) { return Words(_mm256_set1_ps(load<float>(from))); }

inline void narrow_i8(Ints x, int8_t* to) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
    _mm_storeu_si64(to, _mm_packs_epi16(shorts, shorts));
}

inline Words look_up(const uint8_t* table, Words nibbles) {
    return Words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(nibbles)));
}

template <int Count>
inline Words repeat_words(const uint8_t* from) {
    return Words(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}

}  // namespace
}  // namespace kerf::cpu
