// A GEMM block's software pipeline from global to shared memory. Each warp copies its own weights, and all share the
// copying of the tokens. A stage is one or two K-tiles of both.
//
// Only two warps share a tensor core, so every instruction here delays it. Addresses are therefore carried from stage
// to stage, and all that a warp agrees on has passed through `uniform`.
#pragma once

#include "ggml/cuda/gemm/output_tile.cuh"

namespace kerf::cuda {

// What the start of shared memory holds.
struct alignas(16) TokenTerms {
    float scales[kMostGemmTokens];
    uint32_t offsets[kMostGemmTokens];  // of each token's row in the operand, in units of 16 bytes
};
struct WarpTerms {
    float factors[kWarpRows], biases[kWarpRows];
};
static_assert(sizeof(TokenTerms) == kTokenTermsBytes && sizeof(WarpTerms) == kWarpTermsBytes);

__device__ __forceinline__ TokenTerms& token_terms() { return *shared_at<TokenTerms>(0); }
__device__ __forceinline__ WarpTerms& warp_terms() { return shared_at<WarpTerms>(kTokenTermsBytes)[warp()]; }

// Before a tile's pipeline starts. Its first barrier publishes the offsets, and its first copies bring the rest.
__device__ __forceinline__ void fetch_terms(const GemmArgs& args, const WarpTile& tile) {
    const bool second = lane() >= kTileRows;
    const Matrix& matrix = *(second ? tile.matrices[1] : tile.matrices[0]);
    const int row =
        min((second ? tile.row_tiles[1] : tile.row_tiles[0]) * kTileRows + lane() % kTileRows, matrix.rows - 1);
    copy_float_async(&warp_terms().factors[lane()], matrix.factor(row), true);
    copy_float_async(&warp_terms().biases[lane()], matrix.bias ? matrix.bias + row : matrix.factor(row), matrix.bias);
    // Tokens are copied in fours, so the last is repeated.
#pragma unroll 1
    for (int token = threadIdx.x; token < args.block.tokens; token += blockDim.x)
        token_terms().offsets[token] = tile.x_row(args, min(token, tile.tokens - 1)) * (args.x.row_bytes() / 16);
}

__device__ __forceinline__ void await_operand(const GemmArgs& args, const WarpTile& tile) {
    await_inputs();
#pragma unroll 1
    for (int token = threadIdx.x; token < tile.tokens; token += blockDim.x)
        copy_float_async(&token_terms().scales[token], args.x.scales + tile.x_row(args, token), true);
}

// The stage that a warp is to multiply. The second row tile's weights and header follow the first's.
struct Stage {
    const uint8_t *tokens, *weights, *headers;
    int k_tile;  // the number of its first within the panel
};

// Brings K-tiles [first, end) of an output tile to shared memory, `KTiles` at a time. If the matrix ends inside a
// stage, the missing K-tile holds whatever follows the row tile in memory: finite codes, which meet zeros of the
// operand.
// `KTileBytes` is the size of a K-tile of weights, or the largest if that is not a `FixedSize`.
template <int KTiles, int KTileBytes, bool Int8, bool FixedSize>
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
          header_buffers_(header_buffers(block_.stages, format.panel_k_tiles / KTiles)),
          policy_(tile.read_once ? read_once() : read_often()),
          idle_(tile.idle),
          weights_k_(idle_ ? end : first),
          weights_to_(shared_address(weights_of(0)) + 16 * lane()),
          tokens_from_(reinterpret_cast<const uint4*>(args.x.values) + first / KTiles * kPieces + lane() % 8) {
#pragma unroll
        for (int i = 0; i < 2; ++i) weights_from_[i] = tile.first_panel(i, first / format.panel_k_tiles) + 16 * lane();
        // The first weights are asked for while the previous kernel still runs, and the tokens once it has ended.
        early_ = kMayStartEarly ? block_.stages - 1 : 1;
#pragma unroll 1
        for (int stage = 0; stage < early_; ++stage) load_weights();
        await_operand(args, tile);
    }

    // Calls multiply(stage) for each stage, unless the warp's rows lie beyond the matrix.
    template <class Multiply>
    __device__ __forceinline__ void run(Multiply multiply) {
        // Two warps that share a tensor core take turns: while one issues its copies, the other multiplies.
        const int loading_turn = block_.stages > 2 ? warp_ / 4 % 2 : 0;
        const int ahead = (block_.stages - 1) * KTiles;
        int loading_at = 0, header = 0;
#pragma unroll 1
        for (int k_tile = first_ - ahead; k_tile < end_; k_tile += KTiles) {
            const int multiplying_at = next_stage(loading_at);
            await_stage();
            __syncthreads();
#pragma unroll 1
            for (int turn = 0; turn < 2; ++turn) {
                if (turn == loading_turn) {
                    if (--early_ < 0) load_weights();
                    if (k_tile + ahead < end_) load_tokens(loading_at);
                    commit_copies();
                } else if (k_tile >= first_ && !idle_) {
                    multiply(Stage{.tokens = tokens_of(multiplying_at),
                                   .weights = weights_of(multiplying_at),
                                   .headers = headers_of(header),
                                   .k_tile = within_panel(k_tile)});
                    if (within_panel(k_tile + KTiles) == 0 && ++header == header_buffers_) header = 0;
                }
            }
            loading_at = multiplying_at;
        }
    }

private:
    static constexpr int kPieces = kTokenBytes / 16 - 1;  // of 16 bytes, that a token has in a stage

    __device__ __forceinline__ int within_panel(int k_tile) const { return k_tile & (format_.panel_k_tiles - 1); }

    // A stage is known by its offset from the first.
    __device__ __forceinline__ int next_stage(int at) const {
        return at + block_.stage_bytes == block_.headers_at - block_.stages_at ? 0 : at + block_.stage_bytes;
    }
    __device__ __forceinline__ uint8_t* tokens_of(int at) const { return shared_at<uint8_t>(block_.stages_at + at); }
    __device__ __forceinline__ uint8_t* weights_of(int at) const {
        return tokens_of(at) + block_.token_bytes + warp_ * 2 * block_.weight_bytes;
    }
    __device__ __forceinline__ uint8_t* headers_of(int buffer) const {
        return shared_at<uint8_t>(block_.headers_at +
                                  2 * (warp_ * block_.header_bytes + buffer * format_.header_bytes));
    }

    // Eight lanes copy four tokens.
    __device__ __forceinline__ void load_tokens(int at) {
#pragma unroll 1
        for (int first = 16 * warp_; first < tokens_; first += 16 * block_.warps) {
            const int token = first + lane() / 8 * 4;
            if (token >= tokens_) continue;
            const uint4 four = *reinterpret_cast<const uint4*>(token_terms().offsets + token);
            const uint32_t offsets[4] = {four.x, four.y, four.z, four.w};
            auto* const to = reinterpret_cast<uint4*>(tokens_of(at) + token * kTokenBytes) + lane() % 8;
#pragma unroll
            for (int piece = 0; piece < kPieces; piece += 8) {
                if (piece + 8 > kPieces && piece + lane() % 8 >= kPieces) continue;
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    copy_async(to + i * kTokenBytes / 16 + piece, tokens_from_ + offsets[i] + piece);
            }
        }
        tokens_from_ += kPieces;
    }

    __device__ __forceinline__ void load_weights() {
        if (weights_k_ >= end_) return;
        const int within = within_panel(weights_k_), bytes = KTiles * (FixedSize ? KTileBytes : format_.k_tile_bytes);
        if (within == 0 || weights_k_ == first_) {
            const uint32_t header = shared_address(headers_of(loading_header_)) + 16 * lane();
#pragma unroll 1
            for (int at = 0; at < format_.header_bytes; at += 512) {
                const uint32_t first = per_lane(header + at), second = per_lane(header + at + format_.header_bytes);
                if (at + 16 * lane() >= format_.header_bytes) continue;
                copy_async(first, weights_from_[0] + at, policy_);
                copy_async(second, weights_from_[1] + at, policy_);
            }
            if (++loading_header_ == header_buffers_) loading_header_ = 0;
            for (const uint8_t*& from : weights_from_) from += format_.header_bytes + within * format_.k_tile_bytes;
        }
        const uint32_t to = per_lane(weights_to_), second = FixedSize ? to + bytes : per_lane(to + bytes);
#pragma unroll
        for (int at = 0; at < KTiles * KTileBytes; at += 512) {
            if (at + 16 * lane() >= bytes) continue;
            copy_async(to + at, weights_from_[0] + at, policy_);
            copy_async(second + at, weights_from_[1] + at, policy_);
        }
        for (const uint8_t*& from : weights_from_) from += bytes;
        weights_k_ += KTiles;
        weights_to_ += block_.stage_bytes;
        if (weights_to_ >= shared_address(shared_at<uint8_t>(block_.headers_at)))
            weights_to_ -= block_.headers_at - block_.stages_at;
    }

    __device__ __forceinline__ void await_stage() const {
        static_assert(kMostGemmStages == 4);
        await_copies<2>();
        if (block_.stages < 4) await_copies<1>();
        if (block_.stages < 3) await_copies<0>();
    }

    const GemmBlock& block_;
    const Format format_;
    const int warp_, tokens_, first_, end_, header_buffers_;
    const uint64_t policy_;
    const bool idle_;

    // Where loading stands. The addresses are this lane's.
    int weights_k_, loading_header_ = 0;
    int early_;  // stages whose weights are already on their way
    uint32_t weights_to_;
    const uint8_t* weights_from_[2];
    const uint4* tokens_from_;
};

}  // namespace kerf::cuda
