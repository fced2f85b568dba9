// op::Attention and op::FullAttention.
#include <algorithm>
#include <cmath>

#include "base/numeric.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {
namespace {

// Up to kGemvTokens sequences are each split as if alone, to fill the card with two blocks on each multiprocessor, so
// that their results do not depend on their company. More of them share that many splits.
void decode(Pass& pass, const AttentionArgs& args, float* partials) {
    const int blocks = args.cache.kv_heads * ceil_div(args.heads / args.cache.kv_heads, kDecodeHeads);
    const int context = pass.program.capacity().context, tokens = pass.shape().tokens;
    const int visible = args.window ? std::min(args.window, context) : context;
    const int alone = std::clamp(std::min(2 * pass.device().multiprocessors / blocks, visible / 128), 1, kMaxSplits);
    launch_decode_attention(pass.stream, args, tokens, std::clamp(alone * kGemvTokens / tokens, 1, alone), partials);
}

PrefillArgs prefill_args(Pass& pass, const AttentionArgs& common, const AttentionGeometry& geometry, CacheType type) {
    const StepShape& shape = pass.shape();
    const int dim = geometry.padded_dim;
    PrefillArgs args{common};
    args.schedule = pass.buffer.schedule(pass.storage.step(), geometry);
    args.token_count = shape.tokens;
    args.most_work = geometry.most_work(shape);
    args.most_pieces = geometry.most_pieces(shape);
    args.unmasked = geometry.unmasked;
    args.queries = pass.scratch<uint16_t>(int64_t{shape.tokens} * args.heads * dim);
    args.partials = pass.scratch<float>(int64_t{args.most_pieces} * tile_rows(dim) * partial_floats(dim));
    if (geometry.window || geometry.unmasked) {
        const CacheShape fresh({State::keys_values, geometry.kv_heads, dim}, ceil_div(shape.tokens, kPageTokens), type);
        args.fresh = fresh.view(pass.scratch<uint8_t>(fresh.bytes()));
    }
    return args;
}

}  // namespace

void run(Pass& pass, const op::Attention& op) {
    const Storage& storage = pass.storage;
    const AttentionShape& shape = op.shape;
    AttentionArgs common{.q = storage.value(op.q),
                         .k = storage.value(op.k),
                         .v = storage.value(op.v),
                         .out = storage.value(op.out),
                         .tokens = pass.view.tokens,
                         .pages = pass.view.pages,
                         .cache = storage.cache(op.state),
                         .q_norm = pass.norm(op.q_norm),
                         .k_norm = pass.norm(op.k_norm),
                         .rotary = pass.rotary(op.rotary),
                         .sinks = storage.constant(shape.sinks),
                         .heads = shape.heads,
                         .head_dim = shape.head_dim,
                         .window = shape.window,
                         .scale = shape.scale,
                         .value_eps = shape.value_eps,
                         .first_key = shape.first_key,
                         .sees_run = shape.sees_run};
    if (op.selected != kNoValue) return attend_to_selected(pass, op, common);
    // The host cannot schedule a draft pass, so each token of a block attends by itself once all are in the cache.
    if (op.q == kNoValue || (pass.drafts && pass.shape().longest_run > 1)) {
        PrefillArgs keys_alone{common};
        keys_alone.heads = 0;
        keys_alone.token_count = pass.shape().tokens;
        launch_append(pass.stream, keys_alone);
        if (op.q == kNoValue) return;
        common.k = common.v = nullptr;
    }
    const AttentionGeometry geometry = AttentionGeometry::of(op, pass.device());
    if (pass.drafts || !geometry.is_scheduled(pass.shape())) {
        const int64_t splits = std::min(pass.shape().tokens, kGemvTokens) * kMaxSplits;
        return decode(pass, common, pass.scratch<float>(splits * shape.heads * partial_floats(geometry.padded_dim)));
    }
    const PrefillArgs args = prefill_args(pass, common, geometry, pass.program.capacity().cache);
    launch_append(pass.stream, args);
    launch_prefill_attention(pass.stream, args);
    if (shape.window && !pass.program.graph().shares_cache_onward(op, pass.end)) launch_join_ring(pass.stream, args);
}

void run(Pass& pass, const op::FullAttention& op) {
    const Storage& storage = pass.storage;
    const AttentionGeometry geometry = AttentionGeometry::of(op, pass.program.graph(), pass.device());
    const AttentionArgs common{.q = storage.value(op.q),
                               .k = storage.value(op.k),
                               .v = storage.value(op.v),
                               .out = storage.value(op.out),
                               .tokens = pass.view.tokens,
                               .heads = geometry.kv_heads,
                               .head_dim = op.head_dim,
                               .scale = 1 / std::sqrt(static_cast<float>(op.head_dim))};
    PrefillArgs args = prefill_args(pass, common, geometry, CacheType::f16);
    args.cache = args.fresh;
    args.cache.ring_pages = 1;  // which spares it a page table: no key is ever read from it
    launch_append(pass.stream, args);
    launch_prefill_attention(pass.stream, args);
}

}  // namespace kerf::cuda
