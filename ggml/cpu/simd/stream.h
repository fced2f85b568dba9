// A matrix times one token, or a few. That is bound by memory, so weights are decoded as they arrive, and the strips
// are read side by side: a core gets up to a third more from memory with several streams than with one.
#pragma once

#include "ggml/cpu/simd/small_codes.h"
#include "ggml/cpu/simd/tile.h"

namespace kerf::cpu {
namespace {

constexpr int kChunkGroups = kSuperGroup / kMinGroup;

// A decoder's constants, for the kernels that several decoders share.
struct Coding {
    int block_bytes;
    float bias, midpoint, unit;
};

template <class Decoder>
KERF_INLINE Coding coding_of() {
    return {.block_bytes = Decoder::kBlockBytes,
            .bias = Decoder::kBias,
            .midpoint = Decoder::kMidpoint,
            .unit = Decoder::kUnit};
}

// Decodes up to kMostUnpacked blocks that lie `stride` bytes apart, into consecutive blocks for an UnpackedDecoder.
using UnpackBlocks = void(const Matrix& matrix, const uint8_t* block, size_t stride, int blocks, uint8_t* out);
constexpr int kMostUnpacked = 8;
static_assert(Product::kMaxStrips <= kMostUnpacked);
static_assert(kSuperGroup / kBlockCols <= kMostUnpacked);

template <class Decoder>
[[gnu::noinline]] void unpack_blocks(const Matrix& matrix, const uint8_t* block, size_t stride, int blocks,
                                     uint8_t* out) {
    BlockReader<Decoder> readers[kMostUnpacked];
    for (int i = 0; i < blocks; ++i) readers[i].prepare(block + i * stride);
    for (int i = 0; i < blocks; ++i) {
        const Decoder decoder = readers[i].decoder(matrix, block + i * stride);
        KERF_UNROLL
        for (int quad = 0; quad < kBlockQuads; ++quad) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v, out += sizeof(Words)) store(out, decoder.codes(quad, v));
        }
    }
}

// Where to prefetch while the strips are read at some offset. Past their end come the strips of the next product.
class Lookahead {
public:
    KERF_INLINE explicit Lookahead(const Product& product)
        : strip_bytes_(product.matrix->strip_bytes),
          distance_(least<size_t>(product.reads.bytes_in_flight / most(product.strips, 2), strip_bytes_)),
          to_next_(reinterpret_cast<uintptr_t>(product.next) - reinterpret_cast<uintptr_t>(strip_of(product, 0))) {}

    // What to add to the address that is being read.
    KERF_INLINE size_t from(size_t offset) const {
        return offset + distance_ < strip_bytes_ ? distance_ : distance_ + to_next_ - strip_bytes_;
    }

private:
    size_t strip_bytes_, distance_, to_next_;
};

// Some columns of one strip.
struct Segment {
    int strip, col;
    const uint8_t* codes;
    const GroupScales* scales;
    size_t ahead;  // how far beyond the codes to prefetch
};

// Goes through the strips `Cols` columns at a time. For each such step it calls prepare(the first strip's codes, the
// strips), and then add(segment, sums) for every strip.
template <int Cols, int Tokens, class Prepare, class Add>
KERF_INLINE void stream_together(const Product& product, Coding coding, Prepare prepare, Add add) {
    const int step_bytes = coding.block_bytes * Cols / kBlockCols;
    const Matrix& matrix = *product.matrix;
    const int strips = product.strips, group_shift = matrix.group_shift;
    const size_t stride = matrix.strip_bytes;
    const uint8_t* const first_strip = strip_of(product, 0);
    const Lookahead lookahead(product);
    GroupScales scales[Product::kMaxStrips][kChunkGroups];
    Sums<Tokens> sums[Product::kMaxStrips] = {};

    size_t at = kLineBytes, fetched = 0;  // in each strip
    for (int first = 0; first < matrix.cols; first += kSuperGroup) {
        const int cols = least(kSuperGroup, matrix.cols - first);
        const size_t chunk = at;
        for (int strip = 0; strip < strips; ++strip) {
            const uint8_t* start = first_strip + strip * stride;
            at = decode_scales(matrix, start + chunk, cols, coding.bias, coding.midpoint, scales[strip]) - start;
            for (size_t line = fetched; line < at; line += kLineBytes) prefetch(start + line, lookahead.from(line), 1);
        }
        for (int col = 0; col < cols; col += Cols, at += step_bytes) {
            const size_t ahead = lookahead.from(at);
            prepare(first_strip + at, strips);
            for (int strip = 0; strip < strips; ++strip) {
                const Segment segment{.strip = strip,
                                      .col = first + col,
                                      .codes = first_strip + strip * stride + at,
                                      .scales = scales[strip] + (col >> group_shift),
                                      .ahead = ahead};
                add(segment, sums[strip]);
            }
        }
        fetched = at;
    }
    for (int strip = 0; strip < strips; ++strip) {
        float* out = product.out + strip * kStripRows;
        sums[strip].write(out, product.out_stride);
        scale_rows(strip_of(product, strip), coding.unit, Tokens, out, product.out_stride);
    }
}

// The same, ReadPattern::strips at a time.
template <int Cols, int Tokens, class Prepare, class Add>
KERF_INLINE void stream(const Product& product, Coding coding, Prepare prepare, Add add) {
    for (int first = 0; first < product.strips; first += product.reads.strips) {
        Product part = product;
        part.first_strip += first;
        part.strips = least(product.reads.strips, product.strips - first);
        part.out += first * kStripRows;
        if (first + part.strips < product.strips) part.next = strip_of(part, part.strips);
        stream_together<Cols, Tokens>(part, coding, prepare, add);
    }
}

template <class Decoder, int Quads>
void stream_rounded(const Product& product) {
    const void* const input = product.inputs[0];
    const size_t stride = product.matrix->strip_bytes;
    BlockReader<Decoder> readers[Product::kMaxStrips];
    const auto prepare = [&](const uint8_t* block, int strips) {
        for (int strip = 0; strip < strips; ++strip) readers[strip].prepare(block + strip * stride);
    };
    const auto add = [&](const Segment& block, Sums<1>& sums) {
        prefetch(block.codes, block.ahead, (Decoder::kBlockBytes - 1) / kLineBytes + 1);
        add_block<Quads>(readers[block.strip].decoder(*product.matrix, block.codes), block.scales, &input,
                         block.col / kBlockCols, sums);
    };
    stream<kBlockCols, 1>(product, coding_of<Decoder>(), prepare, add);
}

// Several tokens. Each step's codes pass through the first-level cache, so that all kinds of codes share this kernel.
template <int Run, int Quads, int Tokens>
[[gnu::noinline]] void stream_unpacked(const Product& product, Coding coding, UnpackBlocks* unpack) {
    using Decoder = UnpackedDecoder<Run>;
    const void* inputs[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) inputs[t] = product.inputs[t];
    alignas(kLineBytes) uint8_t unpacked[Product::kMaxStrips * Decoder::kBlockBytes];
    const auto prepare = [&](const uint8_t* block, int strips) {
        unpack(*product.matrix, block, product.matrix->strip_bytes, strips, unpacked);
    };
    const auto add = [&](const Segment& block, Sums<Tokens>& sums) {
        for (int at = 0; at < coding.block_bytes; at += kLineBytes) prefetch(block.codes, block.ahead + at, 1);
        add_block<Quads>(Decoder{unpacked + block.strip * Decoder::kBlockBytes}, block.scales, inputs,
                         block.col / kBlockCols, sums);
    };
    stream<kBlockCols, Tokens>(product, coding, prepare, add);
}

template <class Decoder, int Tokens>
[[gnu::noinline]] void stream_floats(const Product& product) {
    const float* inputs[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) inputs[t] = static_cast<const float*>(product.inputs[t]);
    const auto add = [&](const Segment& columns, Sums<Tokens>& sums) {
        const float* x[Tokens];
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            x[t] = inputs[t] + columns.col;
            // Keep the compiler from addressing this by base and index, which costs Intel cores a micro-op per product.
            asm("" : "+r"(x[t]));
        }
        Sums<Tokens> group{};  // short chains of additions, which overlap
        uintptr_t ahead = reinterpret_cast<uintptr_t>(columns.codes) + columns.ahead;
        KERF_UNROLL
        for (int i = 0; i < kMinGroup; ++i) {
            if (const int at = i * Decoder::kColumnBytes; at % kLineBytes == 0) {
                // Keeps each prefetch among the products. In a burst they would stall the loads behind them.
                asm("" : "+r"(ahead) : "X"(group.rows[0][0]));
                __builtin_prefetch(reinterpret_cast<const void*>(ahead + at));
            }
            add_columns<Decoder>(columns.codes, i, i + 1, x, group);
        }
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v)
                sums.rows[t][v] = multiply_add(group.rows[t][v], columns.scales->scale[v], sums.rows[t][v]);
        }
    };
    stream<kMinGroup, Tokens>(
        product, coding_of<Decoder>(), [](const uint8_t* /*columns*/, int /*strips*/) {}, add);
}

}  // namespace
}  // namespace kerf::cpu
