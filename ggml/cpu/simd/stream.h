// A matrix times one token, or a few. That is bound by memory, so weights are decoded on their way through the
// registers, and the strips are read side by side: a core gets up to a third more from memory with eight streams than
// with one.
#pragma once

#include "ggml/cpu/simd/small_codes.h"
#include "ggml/cpu/simd/tile.h"

namespace kerf::cpu {
namespace {

constexpr int kChunkGroups = kSuperGroup / kMinGroup;
constexpr size_t kBytesInFlight = 6144;  // how far all streams together are prefetched

// Where to prefetch while the strips are read at some offset. Past their end come the strips of the next product.
class Lookahead {
public:
    KERF_INLINE explicit Lookahead(const Product& product)
        : strip_bytes_(product.matrix->strip_bytes),
          distance_(least(kBytesInFlight / most(product.strips, 2), strip_bytes_)),
          to_next_(reinterpret_cast<uintptr_t>(product.next) - reinterpret_cast<uintptr_t>(strip_of(product, 0))) {}

    // What to add to the address that is being read.
    KERF_INLINE size_t from(size_t offset) const {
        return offset + distance_ < strip_bytes_ ? distance_ : distance_ + to_next_ - strip_bytes_;
    }

private:
    size_t strip_bytes_, distance_, to_next_;
};

// Calls add(reader, codes, scales, first column, sums) for every `Cols` columns of every strip.
template <class Decoder, int Cols, int Tokens, class Add>
KERF_INLINE void stream(const Product& product, Add add) {
    constexpr int kStepBytes = Decoder::kBlockBytes * Cols / kBlockCols, kStepLines = (kStepBytes - 1) / kLineBytes + 1;
    const Matrix& matrix = *product.matrix;
    const int strips = product.strips, group_shift = matrix.group_shift;
    const size_t stride = matrix.strip_bytes;
    const uint8_t* const first_strip = strip_of(product, 0);
    const Lookahead lookahead(product);
    GroupScales scales[Product::kMaxStrips][kChunkGroups];
    Sums<Tokens> sums[Product::kMaxStrips] = {};
    BlockReader<Decoder> readers[Product::kMaxStrips];

    size_t at = kLineBytes, fetched = 0;  // in each strip
    for (int first = 0; first < matrix.cols; first += kSuperGroup) {
        const int cols = least(kSuperGroup, matrix.cols - first);
        const size_t chunk = at;
        for (int strip = 0; strip < strips; ++strip) {
            const uint8_t* start = first_strip + strip * stride;
            at = decode_scales(matrix, start + chunk, cols, Decoder::kBias, Decoder::kMidpoint, scales[strip]) - start;
            for (size_t line = fetched; line < at; line += kLineBytes) prefetch(start + line, lookahead.from(line), 1);
        }
        for (int col = 0; col < cols; col += Cols, at += kStepBytes) {
            const size_t ahead = lookahead.from(at);
            for (int strip = 0; strip < strips; ++strip) readers[strip].prepare(first_strip + strip * stride + at);
            for (int strip = 0; strip < strips; ++strip) {
                const uint8_t* codes = first_strip + strip * stride + at;
                prefetch(codes, ahead, kStepLines);
                add(readers[strip], codes, scales[strip] + (col >> group_shift), first + col, sums[strip]);
            }
        }
        fetched = at;
    }
    for (int strip = 0; strip < strips; ++strip) {
        float* out = product.out + strip * kStripRows;
        sums[strip].write(out, product.out_stride);
        scale_rows(strip_of(product, strip), Decoder::kUnit, Tokens, out, product.out_stride);
    }
}

template <class Decoder, int Quads>
void stream_rounded(const Product& product) {
    const void* const input = product.inputs[0];
    stream<Decoder, kBlockCols, 1>(product, [&](const BlockReader<Decoder>& reader, const uint8_t* block,
                                                const GroupScales* scales, int col, Sums<1>& sums) {
        add_block<Quads>(reader.decoder(*product.matrix, block), scales, &input, col / kBlockCols, sums);
    });
}

template <class Decoder, int Tokens>
[[gnu::noinline]] void stream_floats(const Product& product) {
    const float* inputs[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) inputs[t] = static_cast<const float*>(product.inputs[t]);
    const auto add = [&](const auto& /*reader*/, const uint8_t* columns, const GroupScales* scales, int col,
                         Sums<Tokens>& sums) {
        const float* x[Tokens];
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) x[t] = inputs[t] + col;
        Sums<Tokens> group{};  // short chains of additions, which overlap
        add_columns<Decoder>(columns, 0, kMinGroup, x, group);
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v)
                sums.rows[t][v] = multiply_add(group.rows[t][v], scales->scale[v], sums.rows[t][v]);
        }
    };
    stream<Decoder, kMinGroup, Tokens>(product, add);
}

}  // namespace
}  // namespace kerf::cpu
