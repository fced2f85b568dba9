// Writing a step's keys and values, for the prefill kernel.
#include "ggml/cuda/attention/kv_cache.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// Prepares the queries, and appends the keys and values. A warp takes a head. Grid: (token, heads).
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(kThreads) append(const __grid_constant__ PrefillArgs args) {
    __shared__ HeadFactors<Dim> factors;
    release_next_kernel();
    const int token = blockIdx.x, kv_heads = args.cache.kv_heads;
    const TokenInfo info = args.tokens[token];
    factors.fill(args, info);
    await_inputs();
    if (info.slot == kNoSlot) return;
    for (int i = blockIdx.y * kThreads / 32 + warp(); i < args.heads + 2 * kv_heads; i += gridDim.y * kThreads / 32) {
        const int past = i - args.heads, index = past < 0 ? i : past % kv_heads;
        const HeadKind kind = past < 0 ? HeadKind::query : past < kv_heads ? HeadKind::key : HeadKind::value;
        WarpHead<Dim> head;
        head.load(args, token, kind, index);
        head.prepare(args, factors, kind);
        if (kind == HeadKind::query) {
            head.store_f16(args.queries + (int64_t{token} * args.heads + index) * Dim);
        } else if (args.fresh.keys) {
            head.template store<Fp8>(args.fresh, kind == HeadKind::value, fresh_entry(args.fresh, index, token));
        } else {
            const HeadCache cache{args.cache, args.pages + info.pages, info.slot, index};
            head.template store<Fp8>(args.cache, kind == HeadKind::value, cache.entry(info.position));
        }
    }
}

// Copies the tokens that end each run, as many as fit, to its slot's ring. Grid: (token).
__global__ void __launch_bounds__(kThreads) join_ring(const __grid_constant__ PrefillArgs args) {
    release_next_kernel();
    const TokenInfo info = args.tokens[blockIdx.x];
    await_inputs();
    if (info.slot == kNoSlot || info.later >= args.cache.ring_pages * kPageTokens) return;
    const CacheView &from = args.fresh, &to = args.cache;
    const int pieces = to.padded_dim / (to.scales ? 16 : 8);
    for (int i = threadIdx.x; i < to.kv_heads * pieces; i += kThreads) {
        const int head = i / pieces, piece = i % pieces;
        const int64_t source = fresh_entry(from, head, blockIdx.x);
        const int64_t target = HeadCache{to, nullptr, info.slot, head}.entry(info.position);
        const uint4 key = reinterpret_cast<const uint4*>(from.keys)[source * pieces + piece];
        const uint4 value = reinterpret_cast<const uint4*>(from.values)[source * pieces + piece];
        reinterpret_cast<uint4*>(to.keys)[target * pieces + piece] = key;
        reinterpret_cast<uint4*>(to.values)[target * pieces + piece] = value;
        if (to.scales && piece < 2) to.scales[2 * target + piece] = from.scales[2 * source + piece];
    }
}

}  // namespace

void launch_append(const Stream& stream, const PrefillArgs& args) {
    // With few tokens only latency counts, so every head gets a warp of its own.
    const int heads = args.heads + 2 * args.cache.kv_heads;
    const dim3 grid(args.token_count, args.token_count <= 128 ? blocks_for(heads, kThreads / 32) : 1);
    with_cache_type(args.cache,
                    [&](auto dim, auto fp8) { launch<append<dim(), fp8()>>(stream, grid, kThreads, 0, args); });
}

void launch_join_ring(const Stream& stream, const PrefillArgs& args) {
    launch<join_ring>(stream, args.token_count, kThreads, 0, args);
}

}  // namespace kerf::cuda
