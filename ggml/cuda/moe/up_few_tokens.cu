// The routing, the gates and the ups of op::Experts for 2 to 8 tokens, in one kernel, since each further one would
// leave the memory idle for about as long as five experts take.
//
// Every block routes all tokens, while its other warps prepare them. The tensor cores take eight tokens anyway, so each
// chosen expert is read once and multiplies them all, and only the results of those that chose it are kept.
// Two warps take a tile pair: one row tile of an expert's gate and of its up. Blocks take equal numbers of them.
#include "ggml/cuda/gemv/segments.cuh"
#include "ggml/cuda/gemv/tile_stream.cuh"
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

constexpr int kChosenWords = kMostRoutedInBlock / 32;

// It follows the prepared tokens in shared memory.
struct Routing {
    uint32_t chosen[kChosenWords];  // a bit for each expert
    int16_t experts[kGemvTokens][kGemvMaxMatrices];
    float4 gates[kMostUpWarps / 2][2][32];  // from a tile pair's first warp to its second, in even and in odd turns
};
static_assert(sizeof(Routing) == kFewTokensUpBytes);

__device__ __forceinline__ Entry* entries_of(const ExpertArgs& args, int token, Routing& routing) {
    return reinterpret_cast<Entry*>(reinterpret_cast<uint8_t*>(&routing + 1) + token * args.route.top_k_bytes());
}

// The barrier at which the first block's routing warps arrive, and its scout waits.
constexpr int kRoutedBarrier = 15;
static_assert(kRoutedBarrier > kMostUpWarps / 2);

// By the first block's scout, since the whole kernel would wait for a working warp that did this. experts_down reads
// the routing before its wait, so it starts only once that is in memory.
__device__ __forceinline__ void publish_routing(const ExpertArgs& args, Routing& routing) {
    asm volatile("bar.sync %0, %1;" ::"n"(kRoutedBarrier), "r"(32 * (args.tokens + 1)) : "memory");
#pragma unroll 1
    for (int token = 0; args.route.logits && token < args.tokens; ++token)
        publish_choices(args.route, token, entries_of(args, token, routing));
    __threadfence();
    __syncwarp();
    release_next_kernel();
}

// By a whole warp of each block: the start of a matrix, up to that many bytes. The memory is idle until the routing is
// known, but for such matrices as are known sooner.
__device__ __forceinline__ void prefetch_matrix(const Matrix& matrix, int most_bytes) {
    const int bytes = min(matrix.tile_count() * matrix.tile_bytes, most_bytes);
    const int share = 128 * (quotient(bytes >> 7, gridDim.x) + 1), first = blockIdx.x * share;
    if (first < bytes) prefetch_range(matrix.tiles + first, min(share, bytes - first));
}

// By a whole warp.
__device__ __forceinline__ void route_token(const ExpertArgs& args, int token, Routing& routing) {
    const int early_bytes = quotient(args.prefetch_bytes >> 7, 2 * args.tokens) << 7;
    await_inputs();
    int expert = 0;
    if (args.route.logits) {
        const WarpTopK top_k(args.route, token, entries_of(args, token, routing), [&](int best) {
            if (!args.matrices.regular) return;
#pragma unroll
            for (const int role : {kGate, kUp}) prefetch_matrix(args.matrices.of(best, false, role), early_bytes);
        });
        if (lane() < args.route.count) expert = top_k.expert(lane());
    } else if (lane() < args.route.count) {
        expert = static_cast<int>(__ldcg(args.route.ids + token * args.route.count + lane()));
    }
    if (lane() < args.route.count) atomicOr(&routing.chosen[expert / 32], 1U << expert % 32);
    if (lane() < kGemvMaxMatrices) routing.experts[token][lane()] = lane() < args.route.count ? expert : -1;
    if (blockIdx.x == 0)
        asm volatile("bar.arrive %0, %1;" ::"n"(kRoutedBarrier), "r"(32 * (args.tokens + 1)) : "memory");
}

// The list of tile pairs, as a warp holds it: the shared expert's, and then those of the chosen ones by their numbers.
class TilePairs {
public:
    struct TilePair {
        int expert, tile;
        bool is_shared;
    };

    __device__ __forceinline__ TilePairs(const ExpertArgs& args, const Routing& routing)
        : tiles_(blocks_for(args.routed_hidden, kTileRows)), shared_tiles_(blocks_for(args.shared_hidden, kTileRows)) {
        word_ = lane() < kChosenWords ? routing.chosen[lane()] : 0;
        through_ = sum_through_lane<kChosenWords>(__popc(word_));
    }

    __device__ __forceinline__ int count() const {
        return shared_tiles_ + tiles_ * __shfl_sync(kWholeWarp, through_, kChosenWords - 1);
    }

    __device__ __forceinline__ TilePair operator[](int number) const {
        if (number < shared_tiles_) return {.tile = number, .is_shared = true};
        const int place = quotient(number - shared_tiles_, tiles_);
        const int holder = __ffs(__ballot_sync(kWholeWarp, through_ > place)) - 1;
        const uint32_t word = __shfl_sync(kWholeWarp, word_, holder);
        const int later = __shfl_sync(kWholeWarp, through_, holder) - 1 - place;  // chosen experts of that word
        const int bit = 31 - __clz(__ballot_sync(kWholeWarp, __popc(word >> lane()) > later));
        return {.expert = 32 * holder + bit, .tile = number - shared_tiles_ - place * tiles_};
    }

private:
    const int tiles_, shared_tiles_;
    uint32_t word_;
    int through_;  // the chosen experts in this lane's word and those before it
};

// Which of a token's choices the tile pair's expert is, or -1. Four lanes search for each token g.
__device__ __forceinline__ int choice_of(const ExpertArgs& args, const Routing& routing,
                                         const TilePairs::TilePair& tile_pair) {
    static_assert(kGemvMaxMatrices == 16);
    const int token = lane() / 4, first = lane() % 4 * 4;
    int choice = tile_pair.is_shared ? args.route.count : -1;
#pragma unroll
    for (int i = first; i < first + 4; ++i)
        if (!tile_pair.is_shared && routing.experts[token][i] == tile_pair.expert) choice = i;
    for (const int offset : {1, 2}) choice = max(choice, __shfl_xor_sync(kWholeWarp, choice, offset));
    return token < args.tokens ? choice : -1;
}

// By a warp that has read its last weights. experts_down's first blocks are already loading, and its last ones start
// only when this kernel has ended. So it asks for some of the last rows of its tile pair's down projection.
__device__ __forceinline__ void prefetch_down(const ExpertArgs& args, const TilePairs::TilePair& tile_pair, int role,
                                              int warps) {
    const Matrix matrix = args.matrices.of(tile_pair.expert, tile_pair.is_shared, kDown);
    const int share = 128 * quotient(args.prefetch_bytes / 128, warps * gridDim.x);
    const int first = matrix.tile_count() * matrix.tile_bytes - (2 * tile_pair.tile + role + 1) * share;
    if (first >= 0 && share > 0) prefetch_range(matrix.tiles + first, share);
}

// The block's stretch of the list.
__device__ __forceinline__ void multiply_units(const ExpertArgs& args, const GemvLayout& block,
                                               const PanelPipeline& pipeline, Routing& routing) {
    const Segment* const segments = shared_at<Segment>(block.segments_at);
    const bool scouts = is_scout(block);
    const int own_warp = scouts ? kUp : uniform(warp());
    const TilePairs tile_pairs(args, routing);
    const unsigned total = scouts ? gridDim.x : tile_pairs.count();  // the scout takes one tile pair
    const int block_first = blockIdx.x * total / gridDim.x, end = (blockIdx.x + 1) * total / gridDim.x;
    const int role = own_warp % 2, pair = own_warp / 2, pairs = even_workers(end - block_first, block.warps / 2);
    if (pair >= pairs) return;
    const auto matrix_of = [&](const TilePairs::TilePair& tile_pair) {
        return args.matrices.of(tile_pair.expert, tile_pair.is_shared, role);
    };
    TileStream stream(
        block, pipeline,
        [&, number = block_first + pair - pairs]() mutable KERF_INLINE_LAMBDA {
            if ((number += pairs) >= end) return TileSource{};
            const TilePairs::TilePair tile_pair = tile_pairs[number];
            return TileSource::of(matrix_of(tile_pair), tile_pair.tile);
        },
        scouts);
    stream.start();

    const int g = lane() / 4, t = lane() % 4;
    float squares = 0;
    for (int i = t; args.input.norm.gain && i < block.segments; i += 4)
        squares += segments[i * args.tokens + min(g, args.tokens - 1)].squares;
    const float norm = norm_scale(args.input, warp_sum<4>(squares));
#pragma unroll 1
    for (int number = block_first + pair, turn = 0; number < end; number += pairs, turn ^= 1) {
        TilePairs::TilePair tile_pair = tile_pairs[number];
        if (scouts) tile_pair = {};
        const Matrix matrix = matrix_of(tile_pair);
        const Format format = uniform(matrix.format);
        const int row = tile_pair.tile * kTileRows + g, rows = matrix.rows;
        float biases[2], sums[4] = {};
        for (int r = 0; r < 2; ++r) biases[r] = load_if(matrix.bias && row + 8 * r < rows, matrix.bias + row + 8 * r);
        const float2 factors =
            stream.multiply_tile(format, scouts ? 1 : uniform(matrix.k_tiles),
                                 [&]<class D>(const D& dequantizer, int panel, auto await) KERF_INLINE_LAMBDA {
                                     ByTokens<D>{dequantizer, segments, args.tokens}.add(format, await(), panel, sums);
                                 });
        if (!scouts && number + pairs >= end) prefetch_down(args, tile_pair, role, 2 * pairs);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sums[i] = sums[i] * (i / 2 ? factors.y : factors.x) * __shfl_sync(kWholeWarp, norm, 4 * (2 * t + i % 2)) +
                      biases[i / 2];
        float4& posted = routing.gates[pair][turn][lane()];
        if (role == kGate) posted = {sums[0], sums[1], sums[2], sums[3]};
        const int choices = choice_of(args, routing, tile_pair);
        if (!scouts) asm volatile("bar.sync %0, 64;" ::"r"(1 + pair) : "memory");
        if (role == kGate) continue;
        const float gates[4] = {posted.x, posted.y, posted.z, posted.w};
        apply_any_gating(args.gating, gates, sums);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = 2 * t + i % 2, choice = __shfl_sync(kWholeWarp, choices, 4 * token),
                      own_row = row + i / 2 * 8;
            store_if(!scouts && choice >= 0 && own_row < rows,
                     args.hidden + (token * args.choices + choice) * args.hidden_stride + own_row, sums[i]);
        }
    }
}

// hidden[token, choice] = gating(gate x, up x)
__global__ void __launch_bounds__(kGemvMaxThreads, 1)
    few_tokens_experts_up(const __grid_constant__ ExpertArgs args, const __grid_constant__ GemvLayout block) {
    if (blockIdx.x > 0) release_next_kernel();
    fetch_arguments(args);
    const PanelPipeline pipeline = make_pipeline(block);
    Segment* const segments = shared_at<Segment>(block.segments_at);
    Routing& routing = *reinterpret_cast<Routing*>(segments + block.segments * args.tokens);
    const bool scouts = is_scout(block);
    const int own_warp = uniform(warp());
    if (threadIdx.x < kChosenWords) routing.chosen[threadIdx.x] = 0;
    __syncthreads();
    if (scouts && blockIdx.x == 0) return publish_routing(args, routing);
    if (!scouts) {
        if (own_warp < args.tokens) {
            route_token(args, own_warp, routing);
        } else {
            if (const int role = block.warps - 1 - own_warp; args.shared_hidden > 0 && role <= kDown)
                prefetch_matrix(args.matrices.shared[role], args.prefetch_bytes);
            InputPreparer(args.input, args.matrices.first[kGate], 0, block.segments, args.tokens)
                .run(args.input.x, own_warp - args.tokens, block.warps - args.tokens, segments, [] {});
        }
        block_barrier(block);
    }
    multiply_units(args, block, pipeline, routing);
}

}  // namespace

void launch_few_tokens_experts_up(const Stream& stream, const ExpertArgs& args, const GemvLayout& block) {
    launch<few_tokens_experts_up>(stream, block.blocks, block.threads(), block.shared_bytes, args, block);
}

}  // namespace kerf::cuda
