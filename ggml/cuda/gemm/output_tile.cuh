// Where a warp of a GEMM finds its two row tiles and its tokens, and the epilogue that writes its results.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/kernels.h"

namespace kerf::cuda {

// One warp's share of an output tile. Its second row tile follows the first, or is the same one of the paired matrix.
struct WarpTile {
    const Matrix* matrices[2];
    int row_tiles[2];
    int rows;  // of the matrix
    int first_token, tokens;
    bool idle;       // its rows lie beyond the matrix
    bool read_once;  // no other block wants these weights
    float* out;

    // Dense tiles are numbered tokens first, so that blocks which run together read the same weights.
    __device__ __forceinline__ WarpTile(const GemmArgs& args, int tile, int warp_index) {
        int row_block = 0, part = 0;
        if (args.groups) {
            const TokenGroup group = __builtin_bit_cast(
                TokenGroup, __ldcg(reinterpret_cast<const int4*>(args.groups) + tile / args.row_blocks));
            row_block = tile % args.row_blocks;
            first_token = group.first;
            tokens = uniform(group.count);
            read_once = uniform(group.alone);
            matrices[0] = args.table + 3 * group.expert;
            matrices[1] = matrices[0] + args.paired;
        } else {
            row_block = tile / args.token_blocks;
            first_token = tile % args.token_blocks * args.block.tokens;
            tokens = min(args.block.tokens, args.tokens - first_token);
            read_once = args.token_blocks == 1;
            for (int i = 1; i < GemmArgs::kMaxParts; ++i)
                part += !args.paired && i < args.part_count && row_block >= args.parts[i].first_row_block;
            row_block -= args.parts[part].first_row_block;
            matrices[0] = &args.parts[part].matrix;
            matrices[1] = &args.parts[part + args.paired].matrix;
        }
        out = args.parts[part].out;
        const int index = row_block * args.block.warps + warp_index;
        row_tiles[0] = args.paired ? index : 2 * index;
        row_tiles[1] = args.paired ? index : 2 * index + 1;
        rows = uniform(matrices[0]->rows);
        idle = row_tiles[0] * kTileRows >= rows;
    }

    __device__ __forceinline__ int live_tokens() const { return idle ? 0 : tokens; }

    __device__ __forceinline__ Format format() const { return uniform(matrices[0]->format); }

    // A second row tile beyond the matrix repeats the last.
    __device__ __forceinline__ const uint8_t* first_panel(int i, int panel) const {
        return matrices[i]->panel(min(row_tiles[i], (rows - 1) / kTileRows), panel);
    }

    __device__ __forceinline__ uint32_t x_row(const GemmArgs& args, int token) const {
        return args.x_rows ? __ldcg(args.x_rows + first_token + token) : first_token + token;
    }
};

// A lane's share of one token's results: the same four neighbouring rows of each row tile.
struct Quads {
    float values[2][4];

    __device__ __forceinline__ static Quads load(const float* rows) {
        const float4 a = *reinterpret_cast<const float4*>(rows), b = *reinterpret_cast<const float4*>(rows + kTileRows);
        return {{{a.x, a.y, a.z, a.w}, {b.x, b.y, b.z, b.w}}};
    }
    __device__ __forceinline__ float4 quad(int i) const {
        return {values[i][0], values[i][1], values[i][2], values[i][3]};
    }
};

// Adds the bias, gates a pair, adds the residual and stores. Lane l has four rows from 4 * (l % 4) on, of `Count`
// tokens that lie eight apart.
class Epilogue {
public:
    __device__ __forceinline__ Epilogue(const GemmArgs& args, const WarpTile& tile, const Quads& biases)
        : args_(args), tile_(tile), rows_(tile.rows), biases_(biases) {}

    template <int Count>
    __device__ __forceinline__ void write(Quads (&results)[Count], int first) const {
#pragma unroll
        for (int i = 0; i < 8 * Count; ++i) results[i / 8].values[i / 4 % 2][i % 4] += biases_.values[i / 4 % 2][i % 4];
        if (args_.paired) gate(results);
        if (rows_ % 4)
            return for_each_quad(results, first, [&](float(&y)[4], int64_t at, int row) {
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    if (row + j < rows_)
                        tile_.out[at + j] = y[j] + (args_.residual ? __ldcg(args_.residual + at + j) : 0);
            });
        // All loads come before the first store, so that they are in flight together.
        if (args_.residual)
            for_each_quad(results, first, [&](float(&y)[4], int64_t at, int) {
                const float4 residual = __ldcg(reinterpret_cast<const float4*>(args_.residual + at));
                y[0] += residual.x;
                y[1] += residual.y;
                y[2] += residual.z;
                y[3] += residual.w;
            });
        for_each_quad(results, first, [&](float(&y)[4], int64_t at, int) {
            *reinterpret_cast<float4*>(tile_.out + at) = {y[0], y[1], y[2], y[3]};
        });
    }

private:
    template <int Count>
    __device__ __forceinline__ void gate(Quads (&results)[Count]) const {
        float gates[4 * Count], values[4 * Count];
#pragma unroll
        for (int i = 0; i < 4 * Count; ++i) {
            gates[i] = results[i / 4].values[0][i % 4];
            values[i] = results[i / 4].values[1][i % 4];
        }
        apply_any_gating(args_.pair, gates, values);
#pragma unroll
        for (int i = 0; i < 4 * Count; ++i) results[i / 4].values[0][i % 4] = values[i];
    }

    // Calls use(four values, their index in `out`, their first row) for those that exist.
    template <int Count, class Use>
    __device__ __forceinline__ void for_each_quad(Quads (&results)[Count], int first, Use use) const {
#pragma unroll
        for (int i = 0; i < 2 * Count; ++i) {
            const int token = first + i / 2 * 8, row = tile_.row_tiles[i % 2] * kTileRows + lane() % 4 * 4;
            if (token < tile_.tokens && row < rows_ && !(args_.paired && i % 2))
                use(results[i / 2].values[i % 2], int64_t{tile_.first_token + token} * rows_ + row, row);
        }
    }

    const GemmArgs& args_;
    const WarpTile& tile_;
    const int rows_;
    const Quads biases_;
};

// One warp's partial sums: [tokens, kWarpRows].
__device__ __forceinline__ float* partial_sums(const GemmArgs& args, int partial, int warp_index) {
    return args.partials + int64_t{partial * args.block.warps + warp_index} * args.block.tokens * kWarpRows;
}

}  // namespace kerf::cuda
