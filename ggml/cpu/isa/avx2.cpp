// The kernels for AVX2 with FMA and F16C. simd/vector.h says what each primitive does.
#include "ggml/cpu/isa/avx2_primitives.h"

namespace kerf::cpu {
namespace {

constexpr int kRoundedTile = 4;
constexpr bool kSignedBytes = true;

// vpmaddubsw gives sums of two products in 16 bits. A run is how many of those add up without overflow; 0 stands for
// signed codes, as even one would overflow with unsigned codes of 8 bits.
constexpr int dot_run(int largest) {
    const int safe = 32767 / (2 * 127 * largest);
    return safe >= 8 ? 8 : safe >= 4 ? 4 : safe >= 2 ? 2 : safe;
}

template <int Run>
struct Dot {
    __m256i pairs, sum;

    KERF_INLINE void add(Words codes, Words activations, int index) {
        constexpr int kRun = Run ? Run : 1;
        const auto w = __m256i(codes), x = __m256i(activations);
        const __m256i products =
            Run ? _mm256_maddubs_epi16(w, x) : _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
        pairs = index % kRun == 0 ? products : _mm256_add_epi16(pairs, products);
        // Left alone, the compiler computes all products before it adds any, and runs out of registers.
        asm volatile("" : "+x"(pairs));
        if (index % kRun != kRun - 1) return;
        const __m256i wide = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
        sum = index < kRun ? wide : _mm256_add_epi32(sum, wide);
        asm volatile("" : "+x"(sum));
    }
    KERF_INLINE Ints total() const { return Ints(sum); }
};

// Broadcasts and blends, which outrun vpgatherdd on AMD cores, and on Intel's that have the microcode against Downfall.
template <class Index>
Words gather(const uint32_t* table, const uint8_t* words, int place) {
    const auto entry = [&](int lane) __attribute__((always_inline)) {
        return _mm256_set1_ps(load<float>(table + index_of_lane<Index>(words, place, lane)));
    };
    const auto two = [&](int lane) __attribute__((always_inline)) {
        return _mm256_blend_ps(entry(lane), entry(lane + 1), 0xaa);
    };
    return Words(_mm256_blend_ps(_mm256_blend_ps(two(0), two(2), 0xcc), _mm256_blend_ps(two(4), two(6), 0xcc), 0xf0));
}

}  // namespace
}  // namespace kerf::cpu

#include "ggml/cpu/simd/table.h"

constinit const kerf::cpu::Kernels kerf::cpu::kAvx2Kernels = kTable;
