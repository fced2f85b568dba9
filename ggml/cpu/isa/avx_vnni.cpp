// The kernels for AVX2 with the 256-bit dot product of AVX-VNNI, which Intel's desktops have had since Alder Lake.
#include "ggml/cpu/isa/avx2_primitives.h"

namespace kerf::cpu {
namespace {

constexpr int kRoundedTile = 5;
constexpr bool kSignedBytes = false;

constexpr int dot_run(int /*largest*/) { return kBlockQuads; }

template <int Run>
struct Dot {
    __m256i sum{};

    // Given the intrinsic, GCC 12 copies the sums around. Without {vex} this would be AVX-512's instruction.
    KERF_INLINE void add(Words codes, Words activations, int /*index*/) {
        asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(activations));
    }
    KERF_INLINE Ints total() const { return Ints(sum); }
};

// These cores gather quickly, and need no microcode against Downfall.
template <class Index>
Words gather(const uint32_t* table, const uint8_t* words, int place) {
    const auto indices = __m256i(indices_of_lanes<Index>(words, place));
    return Words(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), indices, 4));
}

}  // namespace
}  // namespace kerf::cpu

#include "ggml/cpu/simd/table.h"

constinit const kerf::cpu::Kernels kerf::cpu::kAvxVnniKernels = kTable;
