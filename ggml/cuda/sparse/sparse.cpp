// op::SelectBlocks, and op::Attention over the blocks that it has chosen.
#include <algorithm>

#include "base/numeric.h"
#include "base/setting.h"
#include "ggml/cuda/pass.h"
#include "ggml/cuda/sparse/kernels.h"

namespace kerf::cuda {
namespace {

// The scores of a long step at a long context would take gigabytes, so its tokens go in batches.
constexpr int64_t kScoreBytes = 32 << 20;

// Tokens whose queries share a reading of the keys, and the shared memory for them.
constexpr int kMostGroupTokens = 32, kGroupBytes = 48 << 10;

constexpr int kMostSeenKeys = 1 << 14;  // a block lists them in shared memory

void require_at_most(int size, int limit, const char* what) {
    if (size > limit)
        throw Error(Status::unsupported, "the GPU's sparse attention takes up to {} {}, not {}; use {}", limit, what,
                    size, setting(Setting::devices, "cpu"));
}

}  // namespace

void run(Pass& pass, const op::SelectBlocks& op) {
    const Storage& storage = pass.storage;
    const int tokens = pass.shape().tokens, dim = pass.width(op.k);
    require_at_most(dim, kMaxSparseDim, "elements in a head");
    IndexerArgs args{.q = storage.value(op.q),
                     .k = storage.value(op.k),
                     .tokens = pass.view.tokens,
                     .pages = pass.view.pages,
                     .blocks = op.blocks,
                     .q_norm = pass.norm(op.q_norm),
                     .k_norm = pass.norm(op.k_norm),
                     .rotary = pass.rotary(op.rotary),
                     .heads = op.q == kNoValue ? 0 : pass.width(op.q) / dim,
                     .dim = dim,
                     .padded_dim = padded_head_dim(dim),
                     .rings = storage.recurrent_state(op.state),
                     .keys = storage.block_keys(op.state),
                     .out = storage.value(op.out)};
    args.queries = pass.scratch<uint16_t>(int64_t{tokens} * args.heads * args.padded_dim);
    launch_index_keys(pass.stream, args, tokens);
    if (op.q == kNoValue) return;

    require_at_most(args.heads * args.padded_dim, kGroupBytes / 4, "elements in the indexer's heads");
    const int fitting = kGroupBytes / (args.query_stride() * static_cast<int>(sizeof(uint4)));
    const int group = std::min({kMostGroupTokens, fitting, pass.shape().longest_run});
    args.score_stride = round_up(ceil_div(pass.program.capacity().context, op.blocks.size), 4);
    const auto most = static_cast<int>(std::clamp<int64_t>(kScoreBytes / (int64_t{4} * args.score_stride), 1, tokens));
    args.scores = pass.scratch<float>(int64_t{most} * args.score_stride);
    for (; args.first_token < tokens; args.first_token += most) {
        args.batch = std::min(most, tokens - args.first_token);
        launch_score_blocks(pass.stream, args, group);
        launch_select_blocks(pass.stream, args);
    }
}

// Up to kGemvTokens tokens are each split as if alone, so that their results do not depend on their company. More of
// them share that many splits.
void attend_to_selected(Pass& pass, const op::Attention& op, const AttentionArgs& common) {
    const int tokens = pass.shape().tokens, dim = common.cache.padded_dim, round = sparse_round(dim);
    const KeyBlocks& blocks = op.shape.blocks;
    require_at_most(op.shape.head_dim, kMaxSparseDim, "elements in a head");
    require_at_most(blocks.chosen * blocks.size, kMostSeenKeys, "keys for a token");
    PrefillArgs appended{common};
    appended.token_count = tokens;
    appended.queries = pass.scratch<uint16_t>(int64_t{tokens} * common.heads * dim);
    launch_append(pass.stream, appended);

    SparseArgs args{common, appended.queries, pass.storage.value(op.selected), blocks};
    const int rounds = ceil_div(blocks.most_seen(), round), alone = std::min(rounds, kMaxSplits);
    const int each = ceil_div(rounds, std::clamp(alone * kGemvTokens / tokens, 1, alone));
    args.splits = ceil_div(rounds, each);
    args.split_keys = each * round;
    args.partials =
        pass.scratch<float>(int64_t{std::min(tokens, kGemvTokens)} * alone * common.heads * partial_floats(dim));
    launch_sparse_attention(pass.stream, args, tokens);
}

}  // namespace kerf::cuda
