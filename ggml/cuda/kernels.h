// Every CUDA kernel's arguments and launcher. Launchers check nothing: the callers in the .cpp files do.
// Matrices of activations are f32, dense and row-major unless said otherwise.
#pragma once

#include <cuda_runtime_api.h>

#include "ggml/cuda/weights/format.h"
#include "ggml/graph/step.h"

namespace kerf::cuda {

struct Stream {
    cudaStream_t handle = nullptr;
    int device = 0;
    bool overlap = false;  // programmatic dependent launch: a kernel may start while the one before it finishes
    bool dry = false;      // launch nothing: the step is only being planned
};

// The most tokens that the decode kernels take: the columns of one tensor-core instruction.
constexpr int kDecodeTokens = 8;

// ---- The step, in device memory. It is written before a step's first kernel, so kernels may read it before they wait.

struct TokenInfo {
    int id, slot, position;
    int pages;     // where its run's page table begins in StepView::pages
    int place[3];  // its Position, for RoPE
};

struct RunInfo {
    int slot, start, length, first_token;
    int output;  // the row of its last output, or -1
    Sampling sampling;
};

struct StepView {
    const RunInfo* runs;
    const TokenInfo* tokens;
    const int* outputs;  // the token of each output row
    const int* pages;
};

// ---- Rows (rowwise.cu)

struct NormView {
    const float* gain;  // null: no norm
    int size;
    float eps;
};

// What a fused op multiplies by: gating(gate, norm(x)).
struct Input {
    const float* x;
    int width;
    NormView norm;
    const float* gate;  // null: no gate
    Gating gating;
};

constexpr int kAxisPairs = 128;

struct RotaryView {
    const float* frequencies;
    int pairs;  // 0: no rotation
    float magnitude;
    uint32_t axes[8];  // two bits for each of the first kAxisPairs pairs
};

// out = (norms[0](x[0]) + norms[1](x[1])) * *scale, with norms over the whole row.
struct SumArgs {
    const float* x[2];
    NormView norms[2];
    const float* scale;  // may be null
    int width;
    float* out;
};

// `out` may be the input or its gate.
void launch_evaluate(const Stream& stream, const Input& input, int rows, float* out);
void launch_add(const Stream& stream, const float* a, const float* b, int64_t count, float* out);
void launch_normalized_sum(const Stream& stream, const SumArgs& args, int rows);
void launch_pointwise(const Stream& stream, const float* x, int64_t count, Curve curve, float* out);
void launch_select_rows(const Stream& stream, const float* x, const int* rows, int count, int width, float* out);
void launch_rope(const Stream& stream, const float* x, const TokenInfo* tokens, int count, int width, int head_dim,
                 const RotaryView& rotary, float* out);

// ---- Vision (vision.cu)

void launch_layer_norm(const Stream& stream, const float* x, const NormView& norm, const float* bias, int rows,
                       float* out);

// ---- Convolution and the delta rule (recurrent.cu)

struct ConvView {
    const float* taps;  // [channels, length]; null: no convolution
    float* history;     // [slots, length - 1, channels]
    int length;
};

constexpr int kDeltaKeyDim = 128;  // shorter keys are padded to this

struct DeltaArgs {
    const float *qkv, *b, *a, *decay, *time_bias;
    float* state;  // [slots, value_heads, value_dim, kDeltaKeyDim]
    float* out;
    const RunInfo* runs;
    int key_heads, value_heads, key_dim, value_dim;
    bool tiled;
};

// `out` must not alias `x`.
void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunInfo* runs,
                        int run_count, int longest_run, float* out);
void launch_delta_rule(const Stream& stream, const DeltaArgs& args, int run_count, int longest_run);

// ---- Matrix-vector products, for up to kDecodeTokens tokens (linear_one_token.cu, linear_few_tokens.cu,
// experts_gemv.cu)

constexpr int kMatvecMaxWarps = 32, kMatvecMaxThreads = 32 * kMatvecMaxWarps, kMatvecMaxStages = 4;
constexpr int kMatvecMaxJobs = 16;  // matrices that one block multiplies by
constexpr int kSegmentSteps = 4, kSegmentCols = kSegmentSteps * kStepCols;
constexpr int kMatvecHeaderBytes = 1152, kStripEntryBytes = 144;

// 256 columns of one token, in f16 and in operand order. Its size puts neighbouring tokens in different banks.
struct Segment {
    uint4 values[32];
    float totals[8];       // of each 32 values
    float scale, squares;  // what to multiply products by; and of x, for a norm over the whole row
};
constexpr int kSegmentBytes = sizeof(Segment);

// A block's warps, their rings and its input. A header and the rings come first in its shared memory.
struct Teams {
    int blocks, warps;
    int team, team_inverse;  // warps for each job, and 2^16 over that, rounded up
    int stages, stage_bytes;
    int early;        // stages that are loaded before the input is
    int segments;     // of the input, or of a window of its columns
    bool own_inputs;  // each job stages an input of its own
    int segments_at, shared_bytes;
};

// For one token (one_token.cuh).
struct SoloBlock : Teams {
    int row_stride, quads;  // of the terms and the partial sums; and how many fours of those a row has
    int terms_at, partials_at;
    int extra_at;  // what the kernel asked for itself
};
constexpr int kSoloMaxTeam = 16, kSoloTermBytes = 16;
constexpr int kSoloTaps = 4, kSoloWindowBytes = 32;  // the only length of convolution that it takes

// For several tokens (few_tokens.cuh).
struct MatvecBlock : Teams {
    int tokens;
    int strips_at, partials_at;
};

// Weights that a later kernel reads, and how many bytes of them each block prefetches.
struct Upcoming {
    const uint8_t* first;
    int bytes, share;
};

struct LinearPart {
    Matrix matrix;
    float* out;
    ConvView conv;
    int first_block, tiles_per_block;
};

struct LinearParts {
    static constexpr int kMax = 4;
    int count;
    bool paired;  // all[0].out = pair(part 0, part 1), and each block takes the same tiles of both
    Gating pair;
    LinearPart all[kMax];

    KERF_HOST_DEVICE int index_of(int block) const {
        int index = 0;
        for (int i = 1; i < kMax; ++i) index += !paired && i < count && block >= all[i].first_block;
        return index;
    }
};

struct SoloLinearArgs {
    SoloBlock block;
    Input input;
    const float* residual;
    const TokenInfo* token;
    Upcoming upcoming;
    LinearParts parts;
};

struct LinearArgs {
    MatvecBlock block;
    Input input;
    Segment* staged;  // if set, a kernel of its own stages the input here, once for all blocks
    const float* residual;
    const TokenInfo* tokens;  // null unless a part has a convolution
    bool in_order;            // some tokens are of one sequence

    // An input too large for shared memory is cut into windows of columns, whose sums a second kernel adds.
    int patches, windows, strips;
    float* window_sums;  // [patches, windows, tokens, window_floats()]
    KERF_HOST_DEVICE int window_floats() const { return strips * kTileRows + 1; }

    LinearParts parts;
};

struct RouteArgs {
    const float* logits;
    int experts, count;
    bool renormalize;
    float *ids, *weights;

    KERF_HOST_DEVICE int choice_bytes() const { return 8 * (experts + count); }
};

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
    SoloBlock block;
    Input input;
    RouteArgs route;  // with logits, experts_up writes the ids and weights; without, it finds them there
    const float *shared_gate, *residual;
    int tokens, slots;  // slots counts the shared expert too
    int routed_hidden, shared_hidden, hidden_stride;
    Gating gating;
    float* hidden;  // [tokens, slots, hidden_stride]
    float* out;
    int tiles_per_block;
    Upcoming upcoming;  // for experts_down
    ExpertMatrices matrices;
};

void launch_linear_solo(const Stream& stream, const SoloLinearArgs& args);
void launch_linear_matvec(const Stream& stream, const LinearArgs& args);
void launch_experts_up(const Stream& stream, const ExpertArgs& args);
void launch_experts_down(const Stream& stream, const ExpertArgs& args);

// ---- Routers, for up to kDecodeTokens tokens (router_few_tokens.cu)

constexpr int kNarrowCols = 8192;

// One or two matrices with no order. The input has no gate and no norm over heads, and its width is a multiple of 4.
struct NarrowArgs {
    Input input;
    Matrix matrices[2];  // the second may have no rows
    float* out[2];
    int first_pairs;  // set by the launcher
};

void launch_narrow_linear(const Stream& stream, NarrowArgs args, int tokens);

// ---- Routing (routing.cu)

constexpr int kGemmTokens = 64;

struct TokenGroup {  // up to kGemmTokens consecutive rows that go to one expert
    int expert, first, count;
};

// The (token, slot) pairs, sorted by expert. The order within an expert varies from run to run; no result depends on
// it.
struct SortedPairs {
    int *token, *expert;  // by sorted row
    int* row;             // by pair
    int* cursors;         // [experts], scratch
    TokenGroup* groups;   // [group_count]; those left over are empty
    int group_count;
};

void launch_route(const Stream& stream, const RouteArgs& args, int tokens);
void launch_sort_pairs(const Stream& stream, const float* ids, int tokens, int chosen, int experts,
                       const SortedPairs& sorted);

// out = residual + the weighted sum of each token's rows of `results` + sigmoid(shared_gate) * shared
void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const int* row_of_pair, const float* results,
                            const float* shared);

// ---- Matrix products for many tokens (operands.cu, gemm.cu)

// Activations as the tensor cores take them: f16 in operand order, zero-padded, each row scaled to fit.
struct Operand {
    uint16_t* values;  // [rows, stride]
    float* scales;     // [rows]: what to multiply a row's results by
    int stride;        // a multiple of 64
};

// Row i of an operand comes from input row source[i] (null: i), reordered for table[3 * expert[i]] (null: for
// `matrix`).
struct OperandSource {
    Input input;  // a norm spans the whole row
    Matrix matrix;
    const Matrix* table;
    const int *source, *expert;
};

// out = (W x) + bias + residual. With `groups`, W is table[3 * expert], and row i of `out` uses row source[i] of x.
struct GemmArgs {
    Operand x;
    Matrix matrix;
    const Matrix* table;
    const TokenGroup* groups;
    const int* source;  // null: i
    const float* residual;
    float* out;
    int tokens;
    int warps, stages, tile_stage_bytes;  // a warp takes two tiles; a stage holds a header and a step of each
    bool paired;  // out = pair(W x + bias, the same of the next in the table), whose type and shape must be W's
    Gating pair;

    int row_blocks() const {
        const int tiles = paired ? warps : 2 * warps;
        return (matrix.tile_count() + tiles - 1) / tiles;
    }
    KERF_HOST_DEVICE int stage_bytes() const {
        return kGemmTokens * (2 * kStepCols + 16) + 2 * warps * tile_stage_bytes;
    }
};

constexpr int kGemmMaxWarps = 8, kGemmMaxStages = 4;

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out);
void launch_gemm(const Stream& stream, const GemmArgs& args, int group_count);

// For cuBLAS: tiles as f16 [tiles * 16, cols] in operand order, and then the scaling, bias and residual on its result.
void launch_unpack(const Stream& stream, const Matrix& matrix, int first_tile, int tiles, uint16_t* out);
void launch_finish_product(const Stream& stream, const Matrix& matrix, const float* token_scales, const float* residual,
                           int tokens, float* out);

// ---- Attention (decode.cu, prefill.cu)

constexpr int kMaxHeadDim = 512;
constexpr int kDecodeHeads = 8, kMaxSplits = 128;  // query heads in one block; blocks that share a context

// Keys and values are each [pages, kv_heads, kPageTokens, padded_dim], in f16, or in E4M3 with an f16 scale each.
struct CacheView {
    uint8_t *keys, *values;
    uint16_t* scales;          // [pages, kv_heads, kPageTokens, 2]; null for f16
    int kv_heads, padded_dim;  // 64, 128, 256 or 512
    int ring_pages;            // if set, slot s cycles through pages [s * ring_pages, (s + 1) * ring_pages)
    bool one_slot;             // a ring that serves whichever slot is being prefilled
};

struct AttentionArgs {
    const float *q, *k, *v;  // from the first of `tokens` on, like `out`
    float* out;
    const TokenInfo* tokens;
    const int* pages;
    CacheView cache;
    NormView q_norm, k_norm;
    RotaryView rotary;
    const float* sinks;
    int heads, head_dim, window;
    float scale;
    float value_eps;  // if set, values are normalized
    bool unmasked;    // prefill: every token sees what the last one does
};

// One new token for each of `tokens` sequences. `partials` is scratch: [tokens, heads, kMaxSplits, padded_dim + 4].
void launch_decode_attention(const Stream& stream, const AttentionArgs& args, int tokens, int splits, float* partials);

// `tokens` consecutive tokens of one sequence. `queries` is scratch: f16 [tokens, heads, padded_dim].
void launch_prefill_attention(const Stream& stream, const AttentionArgs& args, int tokens, uint16_t* queries);

// Positions [first, first + count) of one slot, between two rings.
void launch_copy_cache(const Stream& stream, const CacheView& from, const CacheView& to, int slot, int first,
                       int count);

// ---- Sampling (sample.cu)

constexpr int kSampleChunk = 256;

struct ChunkBest {
    float logit;
    int id;  // kNonFiniteLogits if the chunk holds one
};

struct SampleArgs {
    const float* logits;
    int vocabulary;
    const RunInfo* runs;
    uint16_t* history;  // [slots, vocabulary]
    float* adjusted;    // scratch [runs, vocabulary]
    ChunkBest* chunks;  // scratch [runs, chunks]
    float* out;
};

void launch_sample(const Stream& stream, const SampleArgs& args, int run_count);

// Writes the card's clock, in nanoseconds, once all earlier kernels have finished.
void launch_timestamp(const Stream& stream, uint64_t* out);

// The architecture that the current device's kernels were compiled for (86 for compute_86), or 0 if the build has none.
int kernel_architecture();

}  // namespace kerf::cuda
