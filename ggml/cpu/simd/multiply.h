// Matrix products. Many tokens are bound by arithmetic: a piece of a strip is unpacked once into the first-level cache,
// and all tokens pass over it. A few go to stream.h.
#pragma once

#include "ggml/cpu/simd/small_codes.h"
#include "ggml/cpu/simd/stream.h"

namespace kerf::cpu {
namespace {

constexpr int kPieceBytes = 16384;  // half of the smallest first-level cache

// Some columns of a strip, unpacked.
struct Piece {
    static constexpr int kRoundedCols = kPieceBytes / kStripRows, kFloatCols = kRoundedCols / sizeof(float);
    static constexpr int kRoundedAhead = 3, kFloatAhead = 8;  // lines that a tile may fetch per block

    alignas(kLineBytes) uint8_t weights[kPieceBytes];
    GroupScales scales[kRoundedCols / kMinGroup];
    int first, cols, group_shift;
    // The next piece is fetched from memory while this one is multiplied, a little with each block.
    const uint8_t* strip;
    size_t ahead, ahead_step;
};

template <class Decoder>
void unpack_bytes(const Matrix& matrix, const uint8_t* block, int first, int cols, Piece& piece) {
    unpack_blocks<Decoder>(matrix, block, Decoder::kBlockBytes, cols / kBlockCols, piece.weights + first * kStripRows);
}

template <class Decoder>
void unpack_floats(const Matrix& matrix, const uint8_t* columns, int first, int cols, Piece& piece) {
    uint8_t* out = piece.weights + first * kStripRows * sizeof(float);
    const int group_shift = matrix.group_shift;
    for (int col = 0; col < cols; col += kMinGroup, columns += kMinGroup * Decoder::kColumnBytes) {
        const GroupScales group = piece.scales[(first + col) >> group_shift];
        KERF_UNROLL
        for (int i = 0; i < kMinGroup; ++i) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v, out += sizeof(Floats))
                store(out, Decoder::column(columns, i, v) * group.scale[v]);
        }
    }
}

template <int Run, int Quads, int Tokens>
[[gnu::noinline]] void add_rounded_tile(Piece& piece, const void* const* inputs, float* out, int stride) {
    using Decoder = UnpackedDecoder<Run>;
    const void* x[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) x[t] = static_cast<const RoundedBlock*>(inputs[t]) + piece.first / kBlockCols;
    Sums<Tokens> sums;
    sums.read(out, stride);
    const int blocks = piece.cols / kBlockCols;
    for (int block = 0; block < blocks; ++block) {
        prefetch(piece.strip, piece.ahead += piece.ahead_step, Piece::kRoundedAhead);
        add_block<Quads>(Decoder{piece.weights + block * Decoder::kBlockBytes},
                         piece.scales + (block * kBlockCols >> piece.group_shift), x, block, sums);
    }
    sums.write(out, stride);
}

template <int Tokens>
[[gnu::noinline]] void add_float_tile(Piece& piece, const void* const* inputs, float* out, int stride) {
    const float* x[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) x[t] = static_cast<const float*>(inputs[t]) + piece.first;
    Sums<Tokens> sums;
    sums.read(out, stride);
    for (int col = 0; col < piece.cols; col += kBlockCols) {
        prefetch(piece.strip, piece.ahead += piece.ahead_step, Piece::kFloatAhead);
        add_columns<FloatDecoder<Codes::f32>>(piece.weights, col, col + kBlockCols, x, sums);
    }
    sums.write(out, stride);
}

template <int Run, int Quads>
void add_rounded_piece(Piece& piece, const Product& product, float* out) {
    for_tiles<kRoundedTile>(product.tokens, [&]<class Tile>(Tile, int token) {
        add_rounded_tile<Run, Quads, Tile::kValue>(piece, product.inputs + token, out + token * product.out_stride,
                                                   product.out_stride);
    });
}

inline void add_float_piece(Piece& piece, const Product& product, float* out) {
    for_tiles<kFloatTile>(product.tokens, [&]<class Tile>(Tile, int token) {
        add_float_tile<Tile::kValue>(piece, product.inputs + token, out + token * product.out_stride,
                                     product.out_stride);
    });
}

// What sets one kind of weights apart, when there are several tokens.
struct Blocking {
    int piece_cols, tile, lines_ahead;
    Coding coding;
    void (*unpack)(const Matrix& matrix, const uint8_t* blocks, int first, int cols, Piece& piece);
    void (*add_piece)(Piece& piece, const Product& product, float* out);
};

// Strips are the inner loop, so that the inputs' columns under one piece stay in the second-level cache.
inline void multiply_pieces(const Product& product, const Blocking& blocking) {
    const Matrix& matrix = *product.matrix;
    for (int token = 0; token < product.tokens; ++token)
        __builtin_memset(product.out + token * product.out_stride, 0, sizeof(float) * product.strips * kStripRows);

    Piece piece;
    piece.group_shift = matrix.group_shift;
    const int tiles = (product.tokens + blocking.tile - 1) / blocking.tile;
    size_t begin = kLineBytes, end = 0;  // of the piece, in its strip
    for (piece.first = 0; piece.first < matrix.cols; piece.first += piece.cols, begin = end) {
        piece.cols = least(blocking.piece_cols, matrix.cols - piece.first);
        const bool last_piece = piece.first + piece.cols == matrix.cols;
        for (int strip = 0; strip < product.strips; ++strip) {
            const uint8_t *start = strip_of(product, strip), *chunk = start + begin;
            for (int col = 0; col < piece.cols; col += kSuperGroup) {
                const int cols = least(kSuperGroup, piece.cols - col);
                const uint8_t* blocks =
                    decode_scales(matrix, chunk, cols, blocking.coding.bias, blocking.coding.midpoint,
                                  piece.scales + (col >> matrix.group_shift));
                blocking.unpack(matrix, blocks, col, cols, piece);
                chunk = blocks + cols / kBlockCols * matrix.block_bytes;
            }
            end = chunk - start;

            const bool last_strip = strip + 1 == product.strips;
            piece.strip = !last_strip ? strip_of(product, strip + 1) : last_piece ? product.next : strip_of(product, 0);
            piece.ahead_step = least<size_t>((end - begin) / (tiles * (piece.cols / kBlockCols)) + 1,
                                             blocking.lines_ahead * kLineBytes);
            piece.ahead = (!last_strip ? begin : last_piece ? 0 : end) - piece.ahead_step;
            float* out = product.out + strip * kStripRows;
            blocking.add_piece(piece, product, out);
            if (last_piece) scale_rows(start, blocking.coding.unit, product.tokens, out, product.out_stride);
        }
    }
}

template <class Decoder, int Quads>
void multiply_groups(const Product& product) {
    if (product.tokens == 1) return stream_rounded<Decoder, Quads>(product);
    constexpr int kRun = Decoder::kRun < Quads ? Decoder::kRun : Quads;
    if (product.tokens <= kRoundedTile && !product.matrix->grid)  // grids are bound by their look-ups, not by memory
        return for_tiles<kRoundedTile>(product.tokens, [&]<class Tile>(Tile, int /*token*/) {
            if constexpr (Tile::kValue > 1)
                stream_unpacked<kRun, Quads, Tile::kValue>(product, coding_of<Decoder>(), unpack_blocks<Decoder>);
        });
    multiply_pieces(product, {Piece::kRoundedCols, kRoundedTile, Piece::kRoundedAhead, coding_of<Decoder>(),
                              unpack_bytes<Decoder>, add_rounded_piece<kRun, Quads>});
}

template <class Decoder>
void multiply_rounded(const Product& product) {
    if (product.matrix->type.group < kBlockCols) return multiply_groups<Decoder, kBlockQuads / 2>(product);
    multiply_groups<Decoder, kBlockQuads>(product);
}

template <Codes Kind>
void multiply_floats(const Product& product) {
    using Decoder = FloatDecoder<Kind>;
    if (product.tokens <= 2 * kFloatTile)  // a second tile finds the strips in the second-level cache
        return for_tiles<kFloatTile>(product.tokens, [&]<class Tile>(Tile, int token) {
            Product tile = product;
            tile.inputs += token;
            tile.out += token * product.out_stride;
            stream_floats<Decoder, Tile::kValue>(tile);
        });
    multiply_pieces(product, {Piece::kFloatCols, kFloatTile, Piece::kFloatAhead, coding_of<Decoder>(),
                              unpack_floats<Decoder>, add_float_piece});
}

inline void multiply(const Product& product) {
    switch (product.matrix->type.codes) {
        case Codes::f32: return multiply_floats<Codes::f32>(product);
        case Codes::f16: return multiply_floats<Codes::f16>(product);
        case Codes::bf16: return multiply_floats<Codes::bf16>(product);
        case Codes::e4m3: return multiply_floats<Codes::e4m3>(product);
        case Codes::int2: return multiply_rounded<ByteDecoder<Codes::int2>>(product);
        case Codes::int3: return multiply_rounded<ByteDecoder<Codes::int3>>(product);
        case Codes::int4: return multiply_rounded<ByteDecoder<Codes::int4>>(product);
        case Codes::int5: return multiply_rounded<ByteDecoder<Codes::int5>>(product);
        case Codes::int6: return multiply_rounded<ByteDecoder<Codes::int6>>(product);
        case Codes::int8: return multiply_rounded<ByteDecoder<Codes::int8>>(product);
        case Codes::e2m1: return multiply_rounded<ByteDecoder<Codes::e2m1>>(product);
        case Codes::iq4: return multiply_rounded<ByteDecoder<Codes::iq4>>(product);
        case Codes::binary: return multiply_rounded<ByteDecoder<Codes::binary>>(product);
        case Codes::ternary: return multiply_rounded<TernaryDecoder>(product);
        case Codes::iq1: return multiply_rounded<GridDecoder<Codes::iq1>>(product);
        case Codes::iq2_xxs: return multiply_groups<GridDecoder<Codes::iq2_xxs>, kBlockQuads>(product);
        case Codes::iq2_xs: return multiply_groups<GridDecoder<Codes::iq2_xs>, kBlockQuads / 2>(product);
        case Codes::iq2_s: return multiply_groups<GridDecoder<Codes::iq2_s>, kBlockQuads / 2>(product);
        case Codes::iq3_xxs: return multiply_groups<GridDecoder<Codes::iq3_xxs>, kBlockQuads>(product);
        case Codes::iq3_s: return multiply_groups<GridDecoder<Codes::iq3_s>, kBlockQuads>(product);
    }
}

}  // namespace
}  // namespace kerf::cpu
