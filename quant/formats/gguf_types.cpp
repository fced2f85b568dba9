// Each type is a struct that lays out one block as the file does, and knows how to unpack it.
#include "quant/formats/gguf_types.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/weights/grids.h"

namespace kerf {
namespace {

// Where one block's fields go.
struct Fields {
    uint8_t* codes;
    float *scales, *minimums;
    int8_t* sub_scales;
    uint8_t* sub_minimums;
};

struct Half {
    uint8_t bytes[2];
    operator float() const { return from_f16(load_unaligned<uint16_t>(bytes)); }
};

// GGUF packs for vector loads. `in` is cut into runs of `Run` bytes; a run's lowest `Bits` bits are `Run` consecutive
// values, its next bits the following `Run`, and so on. With `Above`, they are added to `out` as its higher bits.
template <int Bits, int Run, int Above = 0, size_t Size>
void spread(const uint8_t (&in)[Size], uint8_t* __restrict out) {
    for (size_t run = 0; run < Size; run += Run) {
#pragma GCC unroll 8
        for (int shift = 0; shift < 8; shift += Bits, out += Run) {
#pragma GCC unroll 1
            for (int i = 0; i < Run; ++i) {
                const auto value = static_cast<uint8_t>(in[run + i] >> shift & ((1 << Bits) - 1));
                out[i] = Above ? out[i] | static_cast<uint8_t>(value << Above) : value;
            }
        }
    }
}

// Bit i of `high` becomes bit 4 of code i.
void add_fifth_bits(const uint8_t (&high)[4], uint8_t* codes) {
    for (int byte = 0; byte < 4; ++byte, codes += 8) {
        // Byte i of `bits` keeps bit i; adding 0x7f carries it to that byte's top.
        const uint64_t bits = high[byte] * 0x0101010101010101U & 0x8040201008040201U;
        const uint64_t eight =
            load_unaligned<uint64_t>(codes) | ((bits + 0x7f7f7f7f7f7f7f7fU) >> 3 & 0x1010101010101010U);
        std::memcpy(codes, &eight, sizeof eight);
    }
}

// Eight 6-bit scales and minimums. The first four of each are whole; the others' top bits ride on them.
void unpack_scales_and_minimums(const uint8_t (&in)[12], const Fields& out) {
    for (int i = 0; i < 4; ++i) {
        out.sub_scales[i] = static_cast<int8_t>(in[i] & 63);
        out.sub_minimums[i] = in[i + 4] & 63;
        out.sub_scales[i + 4] = static_cast<int8_t>((in[i + 8] & 15) | in[i] >> 6 << 4);
        out.sub_minimums[i + 4] = in[i + 8] >> 4 | in[i + 4] >> 6 << 4;
    }
}

// Six-bit scales that are stored plus 32.
template <size_t Size>
void center_scales(const uint8_t (&in)[Size], int8_t* out) {
    for (size_t i = 0; i < Size; ++i) out[i] = static_cast<int8_t>(in[i] - 32);
}

// Q4_0, and IQ4_NL, whose codes index a table.
struct BlockQ4 {
    Half scale;
    uint8_t codes[16];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        spread<4, 16>(codes, out.codes);
    }
};

struct BlockQ4Min {
    Half scale, minimum;
    uint8_t codes[16];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        *out.minimums = minimum;
        spread<4, 16>(codes, out.codes);
    }
};

struct BlockQ5 {
    Half scale;
    uint8_t high[4], low[16];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        spread<4, 16>(low, out.codes);
        add_fifth_bits(high, out.codes);
    }
};

struct BlockQ5Min {
    Half scale, minimum;
    uint8_t high[4], low[16];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        *out.minimums = minimum;
        spread<4, 16>(low, out.codes);
        add_fifth_bits(high, out.codes);
    }
};

struct BlockQ8 {
    Half scale;
    uint8_t codes[32];  // signed
    void unpack(const Fields& out) const {
        *out.scales = scale;
        uint8_t shifted[32];
        for (int i = 0; i < 32; ++i) shifted[i] = codes[i] ^ 0x80;
        std::memcpy(out.codes, shifted, sizeof shifted);
    }
};

struct BlockQ2K {
    uint8_t scales_and_minimums[16], codes[64];
    Half scale, minimum;
    void unpack(const Fields& out) const {
        *out.scales = scale;
        *out.minimums = minimum;
        uint8_t halves[32];
        spread<4, 16>(scales_and_minimums, halves);
        std::memcpy(out.sub_scales, halves, 16);
        std::memcpy(out.sub_minimums, halves + 16, 16);
        spread<2, 32>(codes, out.codes);
    }
};

struct BlockQ3K {
    uint8_t high[32], low[64], scales_low[8], scales_high[4];
    Half scale;
    void unpack(const Fields& out) const {
        *out.scales = scale;
        uint8_t scales[16];
        spread<4, 8>(scales_low, scales);
        spread<2, 4, 4>(scales_high, scales);
        center_scales(scales, out.sub_scales);
        spread<2, 32>(low, out.codes);
        spread<1, 32, 2>(high, out.codes);
    }
};

struct BlockQ4K {
    Half scale, minimum;
    uint8_t scales_and_minimums[12], codes[128];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        *out.minimums = minimum;
        unpack_scales_and_minimums(scales_and_minimums, out);
        spread<4, 32>(codes, out.codes);
    }
};

struct BlockQ5K {
    Half scale, minimum;
    uint8_t scales_and_minimums[12], high[32], low[128];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        *out.minimums = minimum;
        unpack_scales_and_minimums(scales_and_minimums, out);
        spread<4, 32>(low, out.codes);
        spread<1, 32, 4>(high, out.codes);
    }
};

struct BlockQ6K {
    uint8_t low[128], high[64];
    int8_t scales[16];
    Half scale;
    void unpack(const Fields& out) const {
        *out.scales = scale;
        std::memcpy(out.sub_scales, scales, sizeof scales);
        spread<4, 64>(low, out.codes);
        spread<2, 32, 4>(high, out.codes);
    }
};

struct BlockIq4Xs {
    Half scale;
    uint8_t scales_high[2], scales_low[4], codes[128];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        uint8_t scales[8];
        spread<4, 1>(scales_low, scales);
        spread<2, 1, 4>(scales_high, scales);
        center_scales(scales, out.sub_scales);
        spread<4, 16>(codes, out.codes);
    }
};

struct BlockMxfp4 {
    uint8_t scale, codes[16];
    void unpack(const Fields& out) const {
        *out.scales = from_e8m0(scale);
        spread<4, 16>(codes, out.codes);
    }
};

struct BlockNvfp4 {
    uint8_t scales[4], codes[32];
    void unpack(const Fields& out) const {
        // The scales have no sign, and the pattern that would be NaN stands for zero.
        for (int i = 0; i < 4; ++i) out.scales[i] = scales[i] == 0x7f ? 0 : from_e4m3(scales[i] & 0x7f);
        spread<4, 8>(codes, out.codes);
    }
};

// Q2_0 and TQ2_0 mean d * (q - 1). That is -d * ((3 - q) - 2), which needs no zero point.
template <int Bytes, int Run>
void unpack_two_bits(const uint8_t (&codes)[Bytes], float scale, const Fields& out) {
    *out.scales = -scale;
    spread<2, Run>(codes, out.codes);
    for (int i = 0; i < 4 * Bytes; ++i) out.codes[i] ^= 3;
}

struct BlockQ2 {
    Half scale;
    uint8_t codes[16];
    void unpack(const Fields& out) const { unpack_two_bits<16, 1>(codes, scale, out); }
};

struct BlockTq2 {
    uint8_t codes[64];
    Half scale;
    void unpack(const Fields& out) const { unpack_two_bits<64, 32>(codes, scale, out); }
};

struct BlockQ1 {
    Half scale;
    uint8_t codes[16];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        spread<1, 1>(codes, out.codes);
    }
};

// A byte is a fraction of 256, whose digits in base 3 are codes. The first digits of `in` come first, as in `spread`.
template <int Digits, size_t Size>
void spread_ternary(const uint8_t (&in)[Size], uint8_t* __restrict out) {
    for (int digit = 0, power = 1; digit < Digits; ++digit, power *= 3, out += Size)
        for (size_t i = 0; i < Size; ++i) out[i] = static_cast<uint8_t>(in[i] * power) * 3 >> 8;
}

struct BlockTq1 {
    uint8_t first[32], second[16], third[4];
    Half scale;
    void unpack(const Fields& out) const {
        *out.scales = scale;
        spread_ternary<5>(first, out.codes);
        spread_ternary<5>(second, out.codes + 160);
        spread_ternary<4>(third, out.codes + 240);
    }
};

// The grid types have 32 octets of columns in a block.
constexpr int kOctets = kSuperGroup / kOctetCols;

void put_octet(const Fields& out, int octet, uint32_t signs, uint32_t index, uint32_t second_index = 0) {
    const GridOctet fields{.indices = {static_cast<uint16_t>(index), static_cast<uint16_t>(second_index)},
                           .signs = signs};
    std::memcpy(out.codes + octet * kOctetCols, &fields, sizeof fields);
}

// Seven signs are stored. The eighth makes the number of negative columns even.
uint32_t with_eighth_sign(uint32_t stored) { return (stored & 127) | (std::popcount(stored & 127) & 1) << 7; }

int8_t odd_scale(uint32_t stored) { return static_cast<int8_t>(2 * stored + 1); }

template <size_t Size>
void unpack_odd_scales(const uint8_t (&nibbles)[Size], int8_t* out) {
    for (size_t i = 0; i < 2 * Size; ++i) out[i] = odd_scale(nibbles[i / 2] >> i % 2 * 4 & 15);
}

// Of 32 columns: four times seven signs, and a scale.
struct SignsAndScale {
    uint8_t bytes[4];
    uint32_t signs(int octet) const { return with_eighth_sign(load_unaligned<uint32_t>(bytes) >> 7 * octet); }
    int8_t scale() const { return odd_scale(bytes[3] >> 4); }
};

struct BlockIq2Xxs {
    Half scale;
    struct {
        uint8_t indices[4];
        SignsAndScale rest;
    } groups[8];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        for (int i = 0; i < 8; ++i) out.sub_scales[i] = groups[i].rest.scale();
        for (int i = 0; i < kOctets; ++i)
            put_octet(out, i, groups[i / 4].rest.signs(i % 4), groups[i / 4].indices[i % 4]);
    }
};

struct BlockIq2Xs {
    Half scale;
    uint8_t octets[kOctets][2], scales[8];  // an octet has an index of 9 bits, and then its signs
    void unpack(const Fields& out) const {
        *out.scales = scale;
        unpack_odd_scales(scales, out.sub_scales);
        for (int i = 0; i < kOctets; ++i) {
            const auto octet = load_unaligned<uint16_t>(octets[i]);
            put_octet(out, i, with_eighth_sign(octet >> 9), octet & 511);
        }
    }
};

struct BlockIq2S {
    Half scale;
    uint8_t low[kOctets], signs[kOctets], high[8], scales[8];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        unpack_odd_scales(scales, out.sub_scales);
        for (int i = 0; i < kOctets; ++i) put_octet(out, i, signs[i], low[i] | (high[i / 4] >> i % 4 * 2 & 3) << 8);
    }
};

struct BlockIq3Xxs {
    Half scale;
    uint8_t indices[kOctets][2];
    SignsAndScale groups[8];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        for (int i = 0; i < 8; ++i) out.sub_scales[i] = groups[i].scale();
        for (int i = 0; i < kOctets; ++i) put_octet(out, i, groups[i / 4].signs(i % 4), indices[i][0], indices[i][1]);
    }
};

struct BlockIq3S {
    Half scale;
    uint8_t low[2 * kOctets], high[8], signs[kOctets], scales[4];
    void unpack(const Fields& out) const {
        *out.scales = scale;
        unpack_odd_scales(scales, out.sub_scales);
        const auto index = [&](int i) { return low[i] | (high[i / 8] >> i % 8 & 1) << 8; };
        for (int i = 0; i < kOctets; ++i) put_octet(out, i, signs[i], index(2 * i), index(2 * i + 1));
    }
};

// The sign of IQ1's shift becomes the top bit of the index (grids.h). Here it is shared by 32 columns.
struct BlockIq1S {
    Half scale;
    uint8_t low[kOctets], groups[8][2];  // four times three high bits of an index, a scale of three, and the sign
    void unpack(const Fields& out) const {
        *out.scales = scale;
        for (int i = 0; i < kOctets; ++i) {
            const auto group = load_unaligned<uint16_t>(groups[i / 4]);
            out.sub_scales[i / 4] = odd_scale(group >> 12 & 7);
            put_octet(out, i, 0, low[i] | (group >> i % 4 * 3 & 7) << 8 | group >> 15 << 11);
        }
    }
};

struct BlockIq1M {
    uint8_t low[kOctets], high[16], scales[4][2];  // four scales of three bits, and a quarter of the block's f16
    void unpack(const Fields& out) const {
        uint16_t scale = 0;
        for (int quarter = 0; quarter < 4; ++quarter) {
            const auto word = load_unaligned<uint16_t>(scales[quarter]);
            scale |= word >> 12 << 4 * quarter;
            for (int i = 0; i < 4; ++i) out.sub_scales[4 * quarter + i] = odd_scale(word >> 3 * i & 7);
        }
        *out.scales = from_f16(scale);
        for (int i = 0; i < kOctets; ++i) put_octet(out, i, 0, low[i] | (high[i / 2] >> i % 2 * 4 & 15) << 8);
    }
};

void copy_codes(const uint8_t* codes, WeightRows& out) { std::copy_n(codes, out.codes.size(), out.codes.data()); }

// Rows hold whole blocks, so the blocks and every plane of `out` simply run on from row to row.
template <class Block, int Weights>
KERF_VECTORIZED void decode_blocks(const uint8_t* blocks, WeightRows& out) {
    const size_t count = out.codes.size() / Weights;
    const size_t scales = out.scales.size() / count, minimums = out.minimums.size() / count;
    const size_t sub_scales = out.sub_scales.size() / count, sub_minimums = out.sub_minimums.size() / count;
    const Fields start{out.codes.data(), out.scales.data(), out.minimums.data(), out.sub_scales.data(),
                       out.sub_minimums.data()};
    for (size_t i = 0; i < count; ++i)
        reinterpret_cast<const Block*>(blocks)[i].unpack(
            {start.codes + i * Weights, start.scales + i * scales, start.minimums + i * minimums,
             start.sub_scales + i * sub_scales, start.sub_minimums + i * sub_minimums});
}

template <class Block, int Weights>
constexpr GgufType blocks_of(uint32_t id, std::string_view name, WeightType decoded, float unit = 1) {
    static_assert(alignof(Block) == 1);
    return {id, name, Weights, sizeof(Block), decoded, decode_blocks<Block, Weights>, unit};
}

constexpr GgufType kTypes[] = {
    {0, "F32", 1, 4, {Codes::f32}, nullptr},
    {1, "F16", 1, 2, {Codes::f16}, nullptr},
    {30, "BF16", 1, 2, {Codes::bf16}, nullptr},
    blocks_of<BlockQ4, 32>(2, "Q4_0", {Codes::int4, Scales::f16, Offsets::none, 32}),
    blocks_of<BlockQ4Min, 32>(3, "Q4_1", {Codes::int4, Scales::f16, Offsets::minimum, 32}),
    blocks_of<BlockQ5, 32>(6, "Q5_0", {Codes::int5, Scales::f16, Offsets::none, 32}),
    blocks_of<BlockQ5Min, 32>(7, "Q5_1", {Codes::int5, Scales::f16, Offsets::minimum, 32}),
    blocks_of<BlockQ8, 32>(8, "Q8_0", {Codes::int8, Scales::f16, Offsets::none, 32}),
    blocks_of<BlockQ2K, 256>(10, "Q2_K", {Codes::int2, Scales::two_level, Offsets::minimum, 16}),
    blocks_of<BlockQ3K, 256>(11, "Q3_K", {Codes::int3, Scales::two_level, Offsets::none, 16}),
    blocks_of<BlockQ4K, 256>(12, "Q4_K", {Codes::int4, Scales::two_level, Offsets::minimum, 32}),
    blocks_of<BlockQ5K, 256>(13, "Q5_K", {Codes::int5, Scales::two_level, Offsets::minimum, 32}),
    blocks_of<BlockQ6K, 256>(14, "Q6_K", {Codes::int6, Scales::two_level, Offsets::none, 16}),
    blocks_of<BlockQ4, 32>(20, "IQ4_NL", {Codes::iq4, Scales::f16, Offsets::none, 32}),
    blocks_of<BlockIq4Xs, 256>(23, "IQ4_XS", {Codes::iq4, Scales::two_level, Offsets::none, 32}),
    blocks_of<BlockMxfp4, 32>(39, "MXFP4", {Codes::e2m1, Scales::e8m0, Offsets::none, 32}),
    blocks_of<BlockNvfp4, 64>(40, "NVFP4", {Codes::e2m1, Scales::e4m3, Offsets::none, 16}),
    blocks_of<BlockIq1S, 256>(19, "IQ1_S", {Codes::iq1, Scales::two_level, Offsets::none, 32}, 0.125F),
    blocks_of<BlockIq1M, 256>(29, "IQ1_M", {Codes::iq1, Scales::two_level, Offsets::none, 16}, 0.125F),
    blocks_of<BlockIq2Xxs, 256>(16, "IQ2_XXS", {Codes::iq2_xxs, Scales::two_level, Offsets::none, 32}, 0.125F),
    blocks_of<BlockIq2Xs, 256>(17, "IQ2_XS", {Codes::iq2_xs, Scales::two_level, Offsets::none, 16}, 0.125F),
    blocks_of<BlockIq2S, 256>(22, "IQ2_S", {Codes::iq2_s, Scales::two_level, Offsets::none, 16}, 0.125F),
    blocks_of<BlockIq3Xxs, 256>(18, "IQ3_XXS", {Codes::iq3_xxs, Scales::two_level, Offsets::none, 32}, 0.25F),
    blocks_of<BlockIq3S, 256>(21, "IQ3_S", {Codes::iq3_s, Scales::two_level, Offsets::none, 32}),
    blocks_of<BlockTq1, 256>(34, "TQ1_0", {Codes::ternary, Scales::f16, Offsets::none, 256}),
    blocks_of<BlockTq2, 256>(35, "TQ2_0", {Codes::int2, Scales::f16, Offsets::none, 256}),
    blocks_of<BlockQ1, 128>(41, "Q1_0", {Codes::binary, Scales::f16, Offsets::none, 128}),
    blocks_of<BlockQ2, 64>(42, "Q2_0", {Codes::int2, Scales::f16, Offsets::none, 64}),
    {43, "F8_E4M3", 1, 1, {Codes::e4m3}, copy_codes},
};

// No weights are stored in these.
constexpr std::pair<uint32_t, const char*> kRefusedTypes[] = {
    {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"}, {25, "I16"}, {26, "I32"}, {27, "I64"}, {28, "F64"},
};

}  // namespace

const GgufType& gguf_type(uint32_t id, std::string_view tensor) {
    if (const GgufType* type = std::ranges::find(kTypes, id, &GgufType::id); type != std::end(kTypes)) return *type;
    std::string name = text("number {}", id);
    for (const auto& refused : kRefusedTypes)
        if (refused.first == id) name = refused.second;
    throw Error(Status::unsupported,
                "{} has type {}, which kerf does not run; choose another file of the model, such as Q4_K_M or Q8_0",
                tensor, name);
}

WeightPtr gguf_matrix(const LinearModule& module, const StoredTensor& tensor,
                      const std::optional<StoredTensor>& factor) {
    const GgufType* type = std::ranges::find(kTypes, tensor.dtype, &GgufType::name);
    KERF_ASSERT(type != std::end(kTypes) && type->decode);
    tensor.expect_shape({module.rows, module.inputs});
    if (tensor.shape.back() != module.inputs)  // the comparison above lets [1, n] pass for [n, 1]
        throw Error(Status::bad_file, "tensor {} is transposed", tensor.name);
    const size_t row_bytes = tensor.size / module.rows;
    const auto decode = [=](int first, WeightRows& out) {
        const std::span<const uint8_t> part = tensor.bytes(first * row_bytes, out.rows * row_bytes);
        type->decode(part.data(), out);
        tensor.release(part);
        expect_finite_scales(out.scales, tensor);
        expect_finite_scales(out.minimums, tensor);
        if (out.type.codes == Codes::e4m3) expect_no_e4m3_nan(out.codes, tensor);
        std::ranges::fill(out.row_scales, type->unit * (factor ? float_at(*factor, 0) : 1));
        if (factor) expect_finite_scales(out.row_scales, *factor);
    };
    return decoded_weight(module.name, type->decoded, {module.rows, module.inputs, module.inputs},
                          releasing({tensor}, module.rows, decode));
}

}  // namespace kerf
