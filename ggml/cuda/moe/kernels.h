// The kernels of a mixture of experts: routers, top-k, and the experts themselves.
#pragma once

#include "ggml/cuda/gemm/kernels.h"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

struct RouteArgs {
    const float* logits;
    int experts, count;
    bool renormalize;
    float *ids, *weights;

    KERF_HOST_DEVICE int top_k_bytes() const { return 8 * (experts + count); }
};

enum Role : uint8_t { kGate, kUp, kDown };

// The gates, ups and downs of an Experts op. Where all routed experts are alike and evenly spaced, as they are in most
// checkpoints, finding one takes no load.
struct ExpertMatrices {
    const Matrix* table;  // [experts + 1][3], the shared expert last
    bool regular;
    int64_t tile_stride, bias_stride;
    Matrix first[3], shared[3];

    KERF_HOST_DEVICE Matrix of(int expert, bool is_shared, int role) const {
        if (is_shared) return shared[role];
        if (!regular) return table[3 * expert + role];
        Matrix matrix = first[role];
        matrix.tiles += expert * tile_stride;
        if (matrix.bias) matrix.bias += expert * bias_stride;
        return matrix;
    }
};

// A block of gates and ups has this many warps, unless it routes more experts than that gives it threads.
constexpr int kUpWarps = 12, kMostRoutedInBlock = 512;

struct ExpertArgs {
    OneTokenLayout block;
    Input input;
    RouteArgs route;  // with logits, experts_up writes the ids and weights; without, it finds them there
    const float *shared_gate, *residual;
    int tokens, choices;  // choices counts the shared expert too
    int routed_hidden, shared_hidden, hidden_stride;
    Gating gating;
    float* hidden;  // [tokens, choices, hidden_stride]
    float* out;
    int tiles_per_block;
    int prefetch_bytes;  // for several tokens: what the memory reads in one of its pauses; a multiple of 128
    Upcoming upcoming;   // for experts_down
    ExpertMatrices matrices;
};

// The kernel for a few tokens has a barrier for each two warps. Its shared memory holds the prepared tokens, then this
// many bytes, and then RouteArgs::top_k_bytes() for each token.
constexpr int kMostUpWarps = 28, kFewTokensUpBytes = 320 + 512 * kMostUpWarps;

// The first is for one token. The second takes no matrix with an order, and needs more warps than tokens.
void launch_experts_up(const Stream& stream, const ExpertArgs& args);
void launch_few_tokens_experts_up(const Stream& stream, const ExpertArgs& args, const GemvLayout& block);
void launch_experts_down(const Stream& stream, const ExpertArgs& args);

// The router for a few tokens. A row's bits do not depend on the other rows.
constexpr int kMostRouterCols = 8192;

// One or two matrices with no order. The input has no gate and no norm over heads, and its width is a multiple of 4.
struct FewTokensRouterArgs {
    Input input;
    Matrix matrices[2];  // the second may have no rows
    float* out[2];
    int first_blocks;  // of the first matrix; set by the launcher
};

void launch_few_tokens_router(const Stream& stream, FewTokensRouterArgs args, int tokens);

struct SplitRouterArgs {
    struct Part {
        Matrix matrix;
        float* out;
    };
    Input input;  // has no gate, and a norm spans the whole row
    int tokens, part_count;
    Part parts[LinearParts::kMax];
};

// out = W norm(x) + bias for each part, with bits that depend neither on the card nor on the other parts and tokens.
void launch_split_router(const Stream& stream, const SplitRouterArgs& args);

// The (token, choice) pairs, sorted by expert. The order within an expert varies from run to run; no result depends on
// it.
struct SortedPairs {
    int *token, *expert;  // by sorted row
    int* row;             // by pair
    TokenGroup* groups;   // [group_count]; those left over are empty
    int* used_groups;
    int group_count;
    int group_tokens;  // the most in a group: kGemvTokens, or a multiple of 16
};

// With a `step`, tokens that only pad it are not routed.
void launch_route(const Stream& stream, const RouteArgs& args, int tokens, const StepHeader* step = nullptr);

// `choices` is route.count, or one more for a last choice of the shared expert. With logits, it routes first.
void launch_sort_pairs(const Stream& stream, RouteArgs route, int tokens, const StepHeader* step, int choices,
                       const SortedPairs& sorted);

// For each group and each of `roles` matrices from `first_role` on: out[role] = W x + bias.
struct GroupedGemvArgs {
    static constexpr int kProductBytes = 128;  // of shared memory, for each group and matrix that a block meets

    GemvLayout block;
    ExpertMatrices matrices;
    SortedPairs sorted;  // in groups of up to kGemvTokens
    int shared_expert;   // its number
    int first_role, roles, tiles;
    Operand x;          // in f16
    const int* x_rows;  // the row of x for each sorted row; null: the same
    float* out[2];      // by sorted row

    // Shared memory for the block's rows of x. The padding puts neighbouring rows in different banks.
    int rows_at, held_rows;
    KERF_HOST_DEVICE int held_row_bytes() const { return x.row_bytes() + 16; }
};

void launch_grouped_gemv(const Stream& stream, const GroupedGemvArgs& args);

// The grouped GEMM of the downs, for an f16 operand of up to this many columns.
constexpr int kNarrowCols = 256;

struct NarrowDownsArgs {
    static constexpr int kResidentWarps = 12;  // that a multiprocessor's registers hold
    // Shared memory has the tokens' scales, their rows, and two row tiles for each warp. The padding of a row puts
    // its neighbours in different banks.
    static constexpr int kScaleBytes = 4 * kMostGemmTokens, kTokenBytes = 2 * kNarrowCols + 16;

    const TokenGroup* groups;
    const Matrix* table;  // both as in GemmArgs
    int group_count, group_tokens;
    int ranges, warps;  // blocks for each group, and of a block
    int tile_bytes;     // the most of any expert
    Operand x;          // by sorted row
    float* out;         // PackedQuads, by sorted row

    KERF_HOST_DEVICE int weights_at() const { return kScaleBytes + group_tokens * kTokenBytes; }
    int shared_bytes() const { return weights_at() + warps * 2 * tile_bytes; }
};

void launch_narrow_downs(const Stream& stream, const NarrowDownsArgs& args);

struct ExpertResults {
    const int* row_of_pair;
    int choices;
    const float* routed;  // by sorted row
    bool packed;          // whether those are PackedQuads
    const float* shared;  // by token; null if there is no shared expert, or if it is among the choices
};

// out = residual + the weighted sum of each token's routed results + sigmoid(shared_gate) * its shared one
void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const ExpertResults& results);

}  // namespace kerf::cuda
