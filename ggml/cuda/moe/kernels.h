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
    Upcoming upcoming;  // for experts_down
    ExpertMatrices matrices;
};

void launch_experts_up(const Stream& stream, const ExpertArgs& args);
void launch_experts_down(const Stream& stream, const ExpertArgs& args);

// The router for a few tokens.
constexpr int kMostRouterCols = 8192;

// One or two matrices with no order. The input has no gate and no norm over heads, and its width is a multiple of 4.
struct FewTokensRouterArgs {
    Input input;
    Matrix matrices[2];  // the second may have no rows
    float* out[2];
    int first_pairs;  // set by the launcher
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
    int group_count;
    int group_tokens;  // the most in a group, a multiple of 16
};

void launch_route(const Stream& stream, const RouteArgs& args, int tokens);

// `choices` is route.count, or one more for a last choice of the shared expert.
void launch_sort_pairs(const Stream& stream, const RouteArgs& route, int tokens, const StepHeader* step, int choices,
                       const SortedPairs& sorted);

struct ExpertResults {
    const int* row_of_pair;
    int choices;
    const float* routed;  // by sorted row
    bool bf16;            // see GemmArgs::bf16_out
    const float* shared;  // by token; null if there is no shared expert, or if it is among the choices
};

// out = residual + the weighted sum of each token's routed results + sigmoid(shared_gate) * its shared one
void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const ExpertResults& results);

}  // namespace kerf::cuda
