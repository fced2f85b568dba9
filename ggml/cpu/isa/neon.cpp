// The kernels for NEON with the dot-product extension. simd/vector.h says what each primitive does.
#include <arm_neon.h>

#define KERF_VECTOR_BYTES 16
#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

constexpr int kRoundedTile = 4, kFloatTile = 4;
constexpr bool kSignedBytes = true;
constexpr bool kLookUpMasks = false;

constexpr int dot_run(int /*largest*/) { return kBlockQuads; }

template <int Run>
struct Dot {
    int32x4_t sum{};

    KERF_INLINE void add(Words codes, Words activations, int /*index*/) {
        sum = vdotq_s32(sum, int8x16_t(codes), int8x16_t(activations));
    }
    KERF_INLINE Ints total() const { return sum; }
};

KERF_INLINE uint8x8_t load_four(const uint8_t* from) { return vcreate_u8(load<uint32_t>(from)); }
KERF_INLINE int16x4_t load_four_signed(const uint8_t* from) {
    return vget_low_s16(vmovl_s8(int8x8_t(load_four(from))));
}

Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
float sum_lanes(Floats x) { return vaddvq_f32(x); }
float max_lanes(Floats x) { return vmaxvq_f32(x); }

Ints widen_u8(const uint8_t* from) { return Ints(vmovl_u16(vget_low_u16(vmovl_u8(load_four(from))))); }
Ints widen_i8(const uint8_t* from) { return vmovl_s16(load_four_signed(from)); }
Ints widen_u16(const uint8_t* from) { return Ints(vmovl_u16(load<uint16x4_t>(from))); }
Floats widen_f16(const uint8_t* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }

Floats widen_e4m3(const uint8_t* from) {
    const int16x4_t shifted = vshl_n_s16(load_four_signed(from), 7);  // with the sign twice
    return vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(shifted, vdup_n_s16(0x4000))));
}

KERF_INLINE Words broadcast_quad(const int8_t* from) { return Words{} + load<uint32_t>(from); }

void narrow_i8(Ints x, int8_t* to) {
    const int16x4_t shorts = vmovn_s32(x);
    store(to, vget_lane_s32(int32x2_t(vmovn_s16(vcombine_s16(shorts, shorts))), 0));
}

Words look_up(const uint8_t* table, Words nibbles) { return Words(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(nibbles))); }

template <class Index>
Words gather(const uint32_t* table, const uint8_t* words, int place) {
    return gather_by_lanes<Index>(table, words, place);
}

}  // namespace
}  // namespace kerf::cpu

#include "ggml/cpu/simd/table.h"

constinit const kerf::cpu::Kernels kerf::cpu::kNeonKernels = kTable;
