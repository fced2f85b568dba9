// A GEMM block's software pipeline from global to shared memory. A stage is one or two K-tiles of weights and tokens.
// Each warp copies its own weights, and the first four warps copy the tokens.
//
// Two warps share a tensor core, and each must copy and dequantize before it can multiply. So that they take turns, the
// first four warps meet the stage's barrier before that work and the others after it:
//   leading warps    | copy, dequantize, multiply | copy, dequantize, multiply |
//   trailing warps   | multiply, copy, dequantize | multiply, copy, dequantize |
// The turns are even only while the copying is short, so it carries its addresses along and seldom branches.
#pragma once

#include "ggml/cuda/gemm/output_tile.cuh"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {

// What the start of shared memory holds.
struct alignas(16) TileTokens {
    float scales[kMostGemmTokens];
    // Of each token's row in the operand, in units of 16 bytes: [token % 16][token / 16].
    uint32_t offsets[16][kMostGemmTokens / 16];
};
struct WarpTerms {
    float factors[kWarpRows], biases[kWarpRows];
};
static_assert(kMostGemmTokens <= 32 * kLeadingWarps);
static_assert(sizeof(TileTokens) == kTileTokensBytes && sizeof(WarpTerms) == kWarpTermsBytes);

__device__ __forceinline__ TileTokens& tile_tokens() { return *shared_at<TileTokens>(0); }
__device__ __forceinline__ WarpTerms& warp_terms() { return shared_at<WarpTerms>(kTileTokensBytes)[warp()]; }

// Before a tile's pipeline starts. Its first barrier publishes the offsets, and its first copies bring the rest.
__device__ __forceinline__ void fetch_terms(const GemmArgs& args, const WarpTile& tile) {
    const bool second = lane() >= kTileRows;
    const Matrix& matrix = *(second ? tile.matrices[1] : tile.matrices[0]);
    const int row =
        min((second ? tile.row_tiles[1] : tile.row_tiles[0]) * kTileRows + lane() % kTileRows, matrix.rows - 1);
    copy_float_async(&warp_terms().factors[lane()], matrix.factor(row), true);
    copy_float_async(&warp_terms().biases[lane()], matrix.bias ? matrix.bias + row : matrix.factor(row), matrix.bias);
    if (const int token = threadIdx.x; token < tile.tokens)
        tile_tokens().offsets[token % 16][token / 16] = tile.x_row(args, token) * (args.x.row_bytes() / 16);
}

__device__ __forceinline__ void await_operand(const GemmArgs& args, const WarpTile& tile) {
    await_inputs();
    if (const int token = threadIdx.x; token < tile.tokens)
        copy_float_async(&tile_tokens().scales[token], args.x.scales + tile.x_row(args, token), true);
}

// Warps reach it from different places, which __syncthreads does not allow. A count that is no constant would take a
// register, and the widest kernels have none to spare.
template <int Warps>
__device__ __forceinline__ void stage_barrier() {
    asm volatile("bar.sync 1, %0;" ::"n"(32 * Warps) : "memory");
}

// The stage that a warp is to multiply. The second row tile's weights and header follow the first's.
struct Stage {
    const uint8_t *tokens, *weights, *headers;
    unsigned k_tile;  // the number of its first within the panel
    bool leads;

    // Once for each stage, as late as can be before `tokens` is read.
    __device__ __forceinline__ void await_tokens() const {
        if (!leads) stage_barrier<2 * kLeadingWarps>();
    }
};

// Brings K-tiles [first, end) of an output tile to shared memory, `KTiles` at a time. If the matrix ends inside a
// stage, the missing K-tile holds whatever follows the row tile in memory: finite codes, which meet zeros of the
// operand. A warp whose rows lie beyond the matrix gets no weights, and multiplies stale bytes.
// `KTileBytes` is the size of a K-tile of weights, or the largest if that is not a `FixedSize`.
template <int Tokens, int KTiles, int KTileBytes, bool Int8, bool FixedSize>
class GemmPipeline {
public:
    static constexpr int kTokenBytes = token_stage_bytes(KTiles, Int8);

    __device__ __forceinline__ GemmPipeline(const GemmArgs& args, const WarpTile& tile, const Format& format, int first,
                                            int end)
        : block_(args.block),
          format_(format),
          warp_(uniform(warp())),
          tokens_(tile.tokens),
          first_(first),
          end_(end),
          weights_end_(tile.idle ? first : end),
          header_ring_(2 * format.header_bytes * header_buffers(block_.stages, format.panel_k_tiles / KTiles)),
          policy_(tile.read_once ? read_once() : read_often()),
          weight_bytes_(KTiles * (FixedSize ? KTileBytes : format.k_tile_bytes)),
          weights_to_(per_lane(shared_address(weights_of(0)) + 16 * lane())),
          tokens_from_(reinterpret_cast<const uint4*>(args.x.values) + first / KTiles * kPieces + lane() % 8) {
        const uint8_t* const panel = tile.first_panel(0, first / format.panel_k_tiles);
        weights_from_ = panel + 16 * lane();
        to_second_ = uniform(tile.first_panel(1, first / format.panel_k_tiles) - panel);
        if (within_panel(first) && !tile.idle) load_header(within_panel(first));
            // The first weights are asked for while the previous kernel still runs, and the tokens once it has ended.
#pragma unroll 1
        for (int stage = 0; kMayStartEarly && stage < block_.stages - 1; ++stage) load_weights(first + stage * KTiles);
        await_operand(args, tile);
        __syncthreads();
#pragma unroll 1
        for (int stage = 0; stage < block_.stages - 1; ++stage) {
            if (!kMayStartEarly) load_weights(first + stage * KTiles);
            if (leads()) load_tokens(first + stage * KTiles, stage * block_.stage_bytes);
            commit_copies();
        }
    }

    // Calls multiply(stage) for each stage.
    template <class Multiply>
    __device__ __forceinline__ void run(Multiply multiply) {
        const int ahead = (block_.stages - 1) * KTiles;
        int k_tile = first_, loading_at = ring_bytes() - block_.stage_bytes, header_at = 0;
#pragma unroll 1
        do {
            const int at = wrapped(loading_at + block_.stage_bytes, ring_bytes());
            await_stage();
            if (leads()) {
                block_.warps == kLeadingWarps ? stage_barrier<kLeadingWarps>() : stage_barrier<2 * kLeadingWarps>();
                load_tokens(k_tile + ahead, loading_at);
            }
            __syncwarp();
            load_weights(k_tile + ahead);
            commit_copies();
            multiply(Stage{.tokens = tokens_of(at),
                           .weights = weights_of(at),
                           .headers = headers_of(header_at),
                           .k_tile = within_panel(k_tile),
                           .leads = leads()});
            if (within_panel(k_tile + KTiles) == 0) header_at = next_header(header_at);
            loading_at = at;
            k_tile += KTiles;
        } while (k_tile < end_);
    }

private:
    static constexpr int kPieces = kTokenBytes / 16 - 1;  // of 16 bytes, that a token has in a stage
    static constexpr int kSixteens = Tokens / 16;

    __device__ __forceinline__ bool leads() const { return warp_ < kLeadingWarps; }
    __device__ __forceinline__ unsigned within_panel(int k_tile) const { return k_tile & (format_.panel_k_tiles - 1); }

    // A stage, and a pair of headers, is known by its offset in a ring.
    static __device__ __forceinline__ int wrapped(int at, int ring) { return at == ring ? 0 : at; }
    __device__ __forceinline__ int ring_bytes() const { return block_.headers_at - block_.stages_at; }
    __device__ __forceinline__ int next_header(int at) const {
        return wrapped(at + 2 * format_.header_bytes, header_ring_);
    }
    __device__ __forceinline__ uint8_t* tokens_of(int at) const { return shared_at<uint8_t>(block_.stages_at + at); }
    __device__ __forceinline__ uint8_t* weights_of(int at) const {
        return tokens_of(at) + block_.token_bytes + warp_ * 2 * block_.weight_bytes;
    }
    __device__ __forceinline__ uint8_t* headers_of(int at) const {
        return shared_at<uint8_t>(block_.headers_at + warp_ * 2 * block_.header_bytes + at);
    }

    // Eight lanes copy every sixteenth token.
    __device__ __forceinline__ void load_tokens(int k_tile, int at) {
        static_assert(kLeadingWarps * 32 == 16 * 8);
        constexpr int kAtOnce = kSixteens < 4 ? kSixteens : 4;
        static_assert(kPieces < 8 || kPieces % 8 == 0);
        const int own = threadIdx.x / 8, tokens = k_tile < end_ && threadIdx.x % 8 < kPieces ? tokens_ - own : 0;
        uint32_t to = shared_address(tokens_of(at)) + own * kTokenBytes + lane() % 8 * 16;
        asm("" : "+r"(to));  // so that the constants below become the copies' own offsets
#pragma unroll
        for (int first = 0; first < kSixteens; first += kAtOnce) {
            const auto offsets = *reinterpret_cast<const Words<kAtOnce>*>(tile_tokens().offsets[own] + first);
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
                for (int piece = 0; piece < kPieces; piece += 8)
                    copy_async_if(16 * (first + i) < tokens, to + 16 * ((first + i) * kTokenBytes + piece),
                                  tokens_from_ + offsets.word[i] + piece);
            }
        }
        tokens_from_ += kPieces;
    }

    // Leaves the addresses at that K-tile of the panel.
    __device__ __forceinline__ void load_header(int k_tile) {
        const int bytes = format_.header_bytes;
        const uint32_t to = shared_address(headers_of(loading_header_)) + 16 * lane();
#pragma unroll 1
        for (int at = 0; at < bytes; at += 512) {
#pragma unroll
            for (int i = 0; i < 2; ++i)
                copy_async_if(at + 16 * lane() < bytes, per_lane(to + i * bytes + at),
                              weights_from_ + i * to_second_ + at, policy_);
        }
        loading_header_ = next_header(loading_header_);
        weights_from_ += format_.header_bytes + k_tile * format_.k_tile_bytes;
    }

    __device__ __forceinline__ void load_weights(int k_tile) {
        const bool wanted = k_tile < weights_end_;
        if (wanted && within_panel(k_tile) == 0) load_header(0);
        const uint32_t second = weights_to_ + weight_bytes_,
                       to[2] = {weights_to_, FixedSize ? second : per_lane(second)};
#pragma unroll
        for (int at = 0; at < KTiles * KTileBytes; at += 512) {
#pragma unroll
            for (int i = 0; i < 2; ++i)
                copy_async_if(wanted && at + 16 * lane() < weight_bytes_, to[i] + at,
                              weights_from_ + i * to_second_ + at, policy_);
        }
        weights_from_ += weight_bytes_;
        weights_to_ += block_.stage_bytes;
        if (weights_to_ >= shared_address(shared_at<uint8_t>(block_.headers_at))) weights_to_ -= ring_bytes();
    }

    __device__ __forceinline__ void await_stage() const {
        static_assert(kMostGemmStages == 4);
        await_copies<2>();
        if (block_.stages < 4) await_copies<1>();
        if (block_.stages < 3) await_copies<0>();
    }

    const GemmBlock& block_;
    const Format format_;
    const int warp_, tokens_, first_, end_, weights_end_, header_ring_;
    const uint64_t policy_;
    const uint32_t weight_bytes_;  // of one row tile, in a stage

    // Where loading stands. The addresses are this lane's.
    int loading_header_ = 0;
    uint32_t weights_to_;
    const uint8_t* weights_from_;
    ptrdiff_t to_second_;  // row tile
    const uint4* tokens_from_;
};

}  // namespace kerf::cuda
