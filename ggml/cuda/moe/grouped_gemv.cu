// Experts that get a few tokens each. Their products are bound by memory, so this kernel only has to keep it busy.
//
// A product is of one group and one matrix of its expert. The row tiles of all products form one list, of which each
// block takes an equal stretch, and its warps take turns. A warp sums a whole tile, so results depend neither on the
// card nor on the other groups. The block's tokens wait in shared memory. Any that find no room there are read where
// they are, which is slower, since such loads queue behind the weights.
#include "ggml/cuda/gemv/tile_stream.cuh"
#include "ggml/cuda/moe/kernels.h"

namespace kerf::cuda {
namespace {

struct alignas(16) GroupProduct {
    TokenGroup group;
    Matrix matrix;
    float* out;               // of the group's first row
    int x_rows[kGemvTokens];  // the last token's fills the rest
};
static_assert(sizeof(GroupProduct) == GroupedGemvArgs::kProductBytes);

// A block's stretch of the list. Its tiles are numbered from the first tile of its first product.
struct Stretch {
    int first, end;

    // By the whole block, which it leaves with its products in shared memory. Every thread asks for a group at once,
    // before it is known which are needed.
    __device__ __forceinline__ Stretch(const GroupedGemvArgs& args, GroupProduct* products) {
        const auto load_group = [&](int index) {
            const auto* groups = reinterpret_cast<const int4*>(args.sorted.groups);
            return __builtin_bit_cast(TokenGroup, __ldcg(groups + min(index, args.sorted.group_count - 1)));
        };
        TokenGroup group = load_group(threadIdx.x);
        const unsigned total = __ldcg(args.sorted.used_groups) * args.roles * args.tiles;
        const int first_of_all = blockIdx.x * total / gridDim.x, first_product = first_of_all / args.tiles;
        first = first_of_all - first_product * args.tiles;
        end = (blockIdx.x + 1) * total / gridDim.x - first_product * args.tiles;
#pragma unroll 1
        for (int index = threadIdx.x; (index * args.roles - first_product) * args.tiles < end; index += blockDim.x) {
            if (index != threadIdx.x) group = load_group(index);
#pragma unroll 1
            for (int role = 0; role < args.roles; ++role) {
                const int product = index * args.roles + role - first_product;
                if (product < 0 || product * args.tiles >= end) continue;
                const Matrix matrix =
                    args.matrices.of(group.expert, group.expert == args.shared_expert, args.first_role + role);
                GroupProduct own{group, matrix, args.out[role] + int64_t{group.first} * matrix.rows};
#pragma unroll
                for (int i = 0; i < kGemvTokens; ++i) {
                    const int row = group.first + min(i, group.count - 1);
                    own.x_rows[i] = args.x_rows ? __ldcg(args.x_rows + row) : row;
                }
                products[product] = own;
            }
        }
        __syncthreads();
    }
};

// The operand's rows for a block's sorted rows, of which the first `GroupedGemvArgs::held_rows` are in shared memory.
class BlockRows {
public:
    __device__ __forceinline__ BlockRows(const GroupedGemvArgs& args, const GroupProduct* products)
        : args_(args), products_(products), first_(products[0].group.first) {}

    // By the whole block. It is complete once the copies have been awaited, and a barrier passed.
    __device__ __forceinline__ void fetch(int product_count) const {
#pragma unroll 1
        for (int i = warp(); i < product_count * kGemvTokens; i += args_.block.warps) {
            const GroupProduct* product = products_ + i % product_count;
            const int token = i / product_count, place = product->group.first + token - first_;
            if (token >= product->group.count || place >= args_.held_rows) continue;
            if (product != products_ && product[-1].group.first == product->group.first) continue;
            const uint8_t* from = in_operand(*product, token);
#pragma unroll 4
            for (int at = 16 * lane(); at < args_.x.row_bytes(); at += 512) copy_async(held(place) + at, from + at);
        }
        commit_copies();
    }

    __device__ __forceinline__ const uint4* of(const GroupProduct& product, int token) const {
        const int place = product.group.first + token - first_;
        return reinterpret_cast<const uint4*>(place < args_.held_rows ? held(place) : in_operand(product, token));
    }

private:
    __device__ __forceinline__ uint8_t* held(int place) const {
        return shared_at<uint8_t>(args_.rows_at + place * args_.held_row_bytes());
    }
    __device__ __forceinline__ const uint8_t* in_operand(const GroupProduct& product, int token) const {
        return args_.x.values + int64_t{product.x_rows[token]} * args_.x.row_bytes();
    }

    const GroupedGemvArgs& args_;
    const GroupProduct* products_;
    const int first_;
};

// A lane's 16 columns of each K-tile of a panel, for its token. A lane without one, and a missing K-tile, have zeros.
template <int KTiles>
struct PanelInput {
    uint4 values[KTiles][2];

    __device__ __forceinline__ PanelInput(const uint4* x, int k_tiles) {
#pragma unroll
        for (int i = 0; i < 2 * KTiles; ++i) values[i / 2][i % 2] = i / 2 < k_tiles ? x[i / 2 * 8 + i % 2] : uint4{};
    }
};

__global__ void __launch_bounds__(32 * kMostWarpsPerMatrix, 1)
    grouped_gemv(const __grid_constant__ GroupedGemvArgs args) {
    fetch_arguments(args);
    const PanelPipeline pipeline = make_pipeline(args.block);
    GroupProduct* const products = shared_at<GroupProduct>(args.block.segments_at);
    const Stretch stretch(args, products);
    const int own_warp = uniform(warp()), warps = even_workers(stretch.end - stretch.first, args.block.warps);
    const int first = uniform(stretch.first) + own_warp, end = own_warp < warps ? uniform(stretch.end) : 0;
    TileStream stream(args.block, pipeline, [&, number = first - warps]() mutable {
        if ((number += warps) >= end) return TileSource{};
        const int index = quotient(number, args.tiles);
        return TileSource::of(products[index].matrix, number - index * args.tiles, !products[index].group.alone);
    });
    const BlockRows block_rows(args, products);
    if (kMayStartEarly) stream.start();
    await_inputs();
    release_next_kernel();
    block_rows.fetch(stretch.first < stretch.end ? quotient(stretch.end - 1, args.tiles) + 1 : 0);
    await_copies<0>();
    if (!kMayStartEarly) stream.start();
    __syncthreads();

    const int g = lane() / 4, t = lane() % 4;
#pragma unroll 1
    for (int number = first; number < end; number += warps) {
        const int index = quotient(number, args.tiles), row = (number - index * args.tiles) * kTileRows + g;
        const GroupProduct& product = products[index];
        const Format format = uniform(product.matrix.format);
        const int k_tiles = uniform(product.matrix.k_tiles), rows = product.matrix.rows, tokens = product.group.count;
        const uint4* x = block_rows.of(product, min(g, tokens - 1)) + 2 * t;
        const float scale = load_if(true, args.x.scales + product.x_rows[g]);
        float biases[2];
        for (int r = 0; r < 2; ++r)
            biases[r] = load_if(product.matrix.bias && row + 8 * r < rows, product.matrix.bias + row + 8 * r);

        Chains chains;
        const int own_k_tiles = g < tokens ? k_tiles : 0;
        const float2 factors = stream.multiply_tile(
            format, k_tiles, [&]<class D>(const D& dequantizer, int panel, auto await) KERF_INLINE_LAMBDA {
                const int k_tile = panel * D::kPanelKTiles;
                const PanelInput<D::kPanelKTiles> input(x + 8 * k_tile, own_k_tiles - k_tile);
                chains.add_panel(dequantizer, format, await(), input.values[0], 2);
            });
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = 2 * t + i % 2, r = i / 2;
            const float y = (chains.low[i] + chains.high[i]) * (r ? factors.y : factors.x) *
                            __shfl_sync(kWholeWarp, scale, 4 * token);
            if (token < tokens && row + 8 * r < rows) product.out[token * rows + row + 8 * r] = y + biases[r];
        }
    }
}

}  // namespace

void launch_grouped_gemv(const Stream& stream, const GroupedGemvArgs& args) {
    launch<grouped_gemv>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
