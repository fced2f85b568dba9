#include "quant/formats/packing.h"

#include "quant/decoding.h"

namespace kerf {
namespace {

// For widths that divide a byte.
template <int Bits>
void split_bytes(const uint8_t* __restrict in, size_t count, uint8_t* __restrict out) {
    constexpr size_t per_byte = 8 / Bits;
    constexpr int mask = (1 << Bits) - 1;
    const size_t whole = count / per_byte;
    for (size_t byte = 0; byte < whole; ++byte)
        for (size_t i = 0; i < per_byte; ++i) out[byte * per_byte + i] = in[byte] >> (i * Bits) & mask;
    for (size_t i = 0; i < count % per_byte; ++i) out[whole * per_byte + i] = in[whole] >> (i * Bits) & mask;
}

// For other widths: eight codes fill `bits` bytes, and are moved apart by halves. Returns how many it has unpacked.
size_t split_octets(const uint8_t* in, size_t row_bytes, int bits, size_t count, uint8_t* out) {
    const uint64_t four = (uint64_t{1} << 4 * bits) - 1, two = ((uint64_t{1} << 2 * bits) - 1) * 0x0000000100000001U;
    const uint64_t one = ((uint64_t{1} << bits) - 1) * 0x0001000100010001U;
    size_t done = 0;
    for (size_t at = 0; done + 8 <= count && at + 8 <= row_bytes; at += bits, done += 8) {
        auto codes = load_unaligned<uint64_t>(in + at);
        codes = (codes & four) | (codes >> 4 * bits & four) << 32;
        codes = (codes & two) | (codes >> 2 * bits & two) << 16;
        codes = (codes & one) | (codes >> bits & one) << 8;
        std::memcpy(out + done, &codes, sizeof codes);
    }
    return done;
}

KERF_VECTORIZED void unpack_row(Packing packing, const uint8_t* in, size_t row_bytes, size_t count, uint8_t* out) {
    if (packing.bits == 8) return split_bytes<8>(in, count, out);
    if (packing.bits == 4) return split_bytes<4>(in, count, out);
    if (packing.bits == 2) return split_bytes<2>(in, count, out);
    const auto word = [=](size_t index) { return word_at({in, row_bytes}, index); };
    for (size_t i = packing.padded ? 0 : split_octets(in, row_bytes, packing.bits, count, out); i < count; ++i)
        out[i] = packing.code(i, word);
}

}  // namespace

void Packing::unpack(const uint8_t* in, size_t row_bytes, size_t rows, size_t count, uint8_t* out) const {
    for (size_t row = 0; row < rows; ++row)
        unpack_row(*this, in + row * row_bytes, row_bytes, count, out + row * count);
}

}  // namespace kerf
