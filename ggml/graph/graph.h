// A computation over shapes alone: a list of coarse ops in execution order. Model code builds it through ops.h.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ggml/graph/gating.h"
#include "ggml/graph/key_blocks.h"
#include "ggml/weights/weight.h"

namespace kerf {

// A value is an f32 matrix, dense and row-major, written by one op. It has a row for each token of the step, or for
// each token whose logits are wanted. Expert and token ids travel as f32 too, which holds them exactly.
using ValueId = int;
constexpr ValueId kNoValue = -1;

enum class Rows : uint8_t { tokens, outputs };

struct Value {
    Rows rows = Rows::tokens;
    int width = 0;
    bool external = false;  // the host writes or reads it, so it is never fused away and its memory is never shared
};

// What an op remembers of a sequence from step to step. A run that starts at position 0 begins with nothing (zeros).
using StateId = int;

struct State {
    enum Kind : uint8_t { keys_values, recurrent, block_keys };
    Kind kind = recurrent;
    int kv_heads = 0, head_dim = 0;
    int window = 0;      // keys_values: 0 keeps every token, in pages; otherwise each slot keeps a ring of recent ones
    int64_t floats = 0;  // recurrent: per slot

    // Recurrent. If `past_rows` is set, the state is that many of an input's latest rows, oldest first, and each draft
    // logs the row that it pushes out. A delta rule's drafts leave its state alone, and log what replaying them takes.
    int past_rows = 0;
    int64_t floats_per_draft = 0;

    // block_keys: a key of `head_dim` for each of these, in pages, and in `floats` the slot's ring (key_blocks.h).
    KeyBlocks blocks;
};

// x / sqrt(mean(x^2) + eps) * gain, over each run of gain->size columns: the whole row, or one head.
struct Norm {
    ConstantPtr gain;
    float eps = 0;
    explicit operator bool() const { return gain != nullptr; }
};

// (x - mean(x)) / sqrt(variance(x) + eps) * gain + bias, over the whole row.
struct AffineNorm {
    ConstantPtr gain, bias;
    float eps = 0;
};

// An adapter's addition to a projection: b (a x), with a [rank, inputs] and b [rows, rank].
struct LowRank {
    WeightPtr a, b;
};

struct Projection {
    WeightPtr weight;
    ConstantPtr bias;              // may be null
    std::vector<LowRank> updates;  // `linear` records ops of their own for these, so an op's projection has none
};

// With n = frequencies->size, turns elements (i, i + n) of each head, i < n, by position * frequencies[i], and
// multiplies them by `magnitude`.
struct Rotary {
    ConstantPtr frequencies;
    float magnitude = 1;
    std::vector<uint8_t> axes;  // for each pair, which of a token's positions (see Step) counts; if empty, the first

    int axis(int pair) const { return axes.empty() ? 0 : axes[pair]; }
    explicit operator bool() const { return frequencies != nullptr; }
};

// Per channel: silu(sum over j of taps[channel, j] * x[t - (length - 1) + j]). The state is the last length - 1 inputs.
struct Convolution {
    ConstantPtr taps;  // [channels, length]
    int length = 0;
    StateId state = -1;
    explicit operator bool() const { return taps != nullptr; }
};

// down(gating(gate(x), up(x)))
struct Mlp {
    Projection gate, up, down;
};

struct AttentionShape {
    int heads = 0, kv_heads = 0, head_dim = 0;  // query head h reads KV head h / (heads / kv_heads)
    float scale = 1;
    int window = 0;         // if set, token i sees the tokens j with 0 <= i - j < window
    ConstantPtr sinks;      // [heads] or null: an unscaled logit that joins the softmax and has no value
    float value_eps = 0;    // if set, each head of v is first divided by sqrt(mean(v^2) + value_eps)
    int first_key = 0;      // in a draft pass: the tokens before this one are not seen
    bool sees_run = false;  // in a draft pass: a token also sees the later ones of its run
    KeyBlocks blocks;       // of sparse attention, which has no window
};

struct DeltaShape {
    int key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0;
    bool tiled = false;  // value head j reads key head j % key_heads, not j / (value_heads / key_heads)
    ConstantPtr decay;   // [value_heads], negative: the state shrinks by exp(decay * softplus(a + time_bias))
    ConstantPtr time_bias;

    int key_head(int value_head) const {
        return tiled ? value_head % key_heads : value_head / (value_heads / key_heads);
    }
};

// A residual of several streams has them side by side in a row. A norm over it takes each stream by itself, and has a
// gain for every column.
//
// With N = norm(x) and C streams, a block reads the mean over the streams of N * sigmoid(up(silu(down(N) / C))). Its
// result is added to each stream times a gate: 2 * sigmoid(inject(N) / C).
struct StreamMixer {
    int streams = 0;
    Norm norm;
    Projection down, up;
    Projection inject;  // it has no weight if nothing is written back
    explicit operator bool() const { return streams > 0; }
};

// Embeddings of the last 2, 3, ... n tokens, where n is the number of multipliers. Each length has as many of the
// heads, shortest first. With y[j] the id of the token j before, a head of length g reads row
//   offset + (the XOR over j < g of y[j] * multipliers[j]) mod size.
// No n-gram reaches past a `boundary` token before its last, or past the start: from there back, y[j] is `boundary`.
struct NgramTable {
    struct Head {
        int64_t offset, size;
    };
    std::vector<WeightPtr> shards;  // consecutive rows; they are read on demand, and are among no op's weights
    std::vector<int64_t> multipliers;
    std::vector<Head> heads;
    int boundary = 0;
    int image_token = 0;  // the id of a token that has an embedding of its own
};

class Link;
class Mailbox;

// One of the devices of a tensor split (link.h). All of them meet the ops that exchange values in the same order.
struct Rank {
    std::shared_ptr<Link> link;
    int index = 0;
    explicit operator bool() const { return link != nullptr; }
};

// One use of a mailbox (mailbox.h).
struct Ticket {
    std::shared_ptr<Mailbox> mailbox;
    uint32_t number = 0;
    explicit operator bool() const { return mailbox != nullptr; }
};

// Fields marked "fused" are set by the fusion pass alone. The scalar kernels run graphs that have none.
namespace op {

// Token t gives row t - first of the table, or zeros if there is no such row: a rank holds part of the vocabulary.
// Where the step has an embedding for the token, that takes the row's place.
struct Embed {
    WeightPtr table;
    ValueId out;
    int first, vocabulary;
    ValueId ids = kNoValue;  // if set, these take the tokens' place, and their rows lie side by side
};

// Token t gives row t of a table that is never loaded: the host reads the rows of each step from the table's file. So
// the table is not among the op's weights. Not for a draft pass, whose tokens the host does not know.
struct Lookup {
    WeightPtr table;
    ValueId out;
};

// The columns of x from `first` on, as many as `out` has.
struct Slice {
    ValueId x;
    int first;
    ValueId out;
};

struct RmsNorm {
    ValueId x;
    Norm norm;
    ValueId out;
};

// For each part: out = conv(W x' + bias), where x' = input_gating(input_gate, norm(x)).
struct Linear {
    static constexpr int kMaxParts = 4;
    struct Part {
        Projection projection;
        ValueId out;
        Convolution conv;  // fused
    };
    ValueId x;
    std::vector<Part> parts;        // fused: more than one
    Norm norm;                      // fused
    ValueId input_gate = kNoValue;  // fused: as wide as x
    Gating input_gating;
    std::optional<Gating> pair;   // fused: two parts, gate and value, with one result: in parts[0].out
    ValueId residual = kNoValue;  // fused: added to the result of the only part
    bool routes = false;          // fused: a part's result is the logits of a Route
};

struct Rope {
    ValueId x;
    int head_dim;
    Rotary rotary;
    ValueId out;
};

// Appends k and v to the cache, then attends causally over it. If `q` and `out` are kNoValue it only appends, for an
// op of the draft pass that has the same state. That state keeps every token, even if the second op has a window.
//
// Layers that share keys and values are ops with one state and equal k and v. Each appends them anew, and a ring takes
// them for good only from the last, so that all find in it what the first found.
struct Attention {
    ValueId q, k, v;
    AttentionShape shape;
    StateId state;
    ValueId out;
    Norm q_norm, k_norm;  // fused: per head
    Rotary rotary;        // fused: after the norms

    ValueId selected = kNoValue;  // if the shape has blocks: those that each token sees
};

// The indexer of sparse attention. A block's key is rope(k_norm(the mean of its tokens' k)), at the position of its
// first token. Its score is the sum over the heads of q of max(0, rope(q_norm(head)) . key). A row of `out` begins with
// the blocks.taken() best complete blocks, ties to the earlier, in rising order. The rest of the row is undefined.
// If `q` and `out` are kNoValue it only stores keys, as op::Attention can.
struct SelectBlocks {
    ValueId q, k;
    KeyBlocks blocks;
    Norm q_norm, k_norm;
    Rotary rotary;
    StateId state;
    ValueId out;
};

// Stream s of `out` is that of x plus gates[s] * branch. Without x it counts as zeros, and without gates they are 1.
struct WriteStreams {
    ValueId x, branch, gates, out;
};

// See StreamMixer. `gates` is kNoValue if that has no `inject`.
struct ReadStreams {
    ValueId x;
    StreamMixer mixer;
    ValueId out, gates;
    std::optional<WriteStreams> write;  // fused: runs first, and writes `x`
};

// Each stream of norm(x) goes through the same square projection.
struct ProjectStreams {
    ValueId x;
    Norm norm;
    Projection projection;
    ValueId out;
};

// For each stream, a = query_norm(x) . key_norm(keys) / sqrt(its width), and
//   g = sigmoid(sign(a) * sqrt(max(|a|, 1e-6))) * value;  out = x + g;  normalized = norm(g)
struct GateStreams {
    ValueId x, keys, value;
    Norm query_norm, key_norm, norm;
    ValueId out, normalized;
};

// The rows that the table's heads read, side by side. The host reads them, on any device, and remembers each slot's
// latest tokens for that (ngram_reader.h).
struct EmbedNgrams {
    std::shared_ptr<const NgramTable> table;
    ValueId out;
};

struct CausalConv {
    ValueId x;
    Convolution conv;
    ValueId out;
};

// qkv holds all query heads, all key heads, then all value heads; b and a have a column per value head. With q and k
// divided by sqrt(their sum of squares + 1e-6), and q by sqrt(key_dim) too, each value head's state S [key, value]
// does:
//   S *= exp(decay * softplus(a + time_bias));  S += k (sigmoid(b) * (v - S^T k))^T;  out = S^T q
struct GatedDelta {
    ValueId qkv, b, a;
    DeltaShape shape;
    StateId state;
    ValueId out;
};

// The `count` largest logits, largest first and ties to the lower id. Their weights are a softmax over the chosen ones
// if `renormalize`, else over all.
struct Route {
    ValueId logits;
    int count;
    bool renormalize;
    ValueId ids, weights;
};

// The sum over a token's slots of weights[slot] * experts[ids[slot]](x), plus sigmoid(shared_gate) * shared(x).
// Routed experts have one shape, but each matrix may have its own type and order.
// With a ticket they stay in RAM, and their sum comes by mail. They are then not among the op's weights and constants.
struct Experts {
    ValueId x, ids, weights;
    std::vector<Mlp> experts;
    Gating gating;
    std::optional<Mlp> shared;
    ValueId shared_gate;  // one column; kNoValue without a shared expert
    ValueId out;
    Norm norm;                    // fused: of x
    ValueId residual = kNoValue;  // fused
    Ticket ticket;
    std::optional<Route> route;  // fused: runs first, and writes `ids` and `weights`
};

// out = (a_norm(a) + b_norm(b)) * scale
struct Add {
    ValueId a, b, out;
    ConstantPtr scale;    // one number, or null
    Norm a_norm, b_norm;  // fused: over the whole row

    bool plain() const { return !scale && !a_norm && !b_norm; }
};

struct Gate {
    ValueId gate, x;
    Gating gating;
    ValueId out;
};

// Keeps the rows whose logits are wanted.
struct SelectOutputs {
    ValueId x, out;
};

// Draws a token (see step.h) from each of a run's last `Run::draws` outputs, into that row of `out`. The draws count
// for the penalties up to the first that differs from the run's next token. The rows after that one are undefined.
struct Sample {
    ValueId logits, out;
};

// out = ((x of rank 0 + x of rank 1) + ...) + residual, added in that order, so that every rank gets the same bits.
struct AllReduce {
    ValueId x;         // kNoValue, on a rank whose share is empty, counts as zeros
    ValueId residual;  // may be kNoValue; it is the same on every rank
    Rank rank;
    ValueId out;
};

// Gives rank 0 the x of all ranks, side by side in each row.
struct Gather {
    ValueId x;
    std::vector<int> widths;  // of each rank's x
    Rank rank;
    ValueId out;  // kNoValue on the other ranks
};

// A mailbox's server waits for a request with the first of these, and sends back x with the second.
struct Collect {
    Ticket ticket;
    ValueId x, ids, weights;
};

struct Answer {
    ValueId x;
    Ticket ticket;
};

struct LayerNorm {
    ValueId x;
    AffineNorm norm;
    ValueId out;
};

struct Pointwise {
    ValueId x;
    Curve curve;
    ValueId out;
};

// softmax(q k^T / sqrt(head_dim)) v for each head, over all tokens of the step's only run. It remembers nothing.
struct FullAttention {
    ValueId q, k, v;
    int head_dim;
    ValueId out;
};

// Puts consecutive tokens side by side, in a row for each output. The step's outputs must divide its tokens so.
struct JoinRows {
    ValueId x, out;
};

// Gives each token the row of the one before it in its sequence, and the first token zeros.
struct PreviousRow {
    ValueId x;
    StateId state;
    ValueId out;
};

// The ops after this one are the draft pass, which `EndDraft` closes. It runs Run::ahead times, each on a step with one
// token, and one output, for every run that asks for drafts. That token is first the run's last draw that counts, and
// `out` the row of `hidden` from which that was drawn.
//
// With a `mask_token` there is no `hidden` or `out`, and `EndBlock` closes the pass. It runs once, on a block for each
// run: that same token, and then Run::ahead mask tokens, which are the outputs.
struct BeginDraft {
    ValueId hidden, sampled, out;
    int mask_token = -1;
};

// Draws a token, which the penalties do not record, into the next column of `out`. The next pass takes that token, one
// position on, and `hidden` as the value of `carried`, which is BeginDraft's result.
struct EndDraft {
    ValueId logits, hidden, carried, out;
};

// Within a block: out[i, c] = the sum over j < taps, j <= i, of (base[side, j, c] + gates[i, side, j, c / group]) *
// x[i - j, c]. Both `base` and `gates` have two sides.
struct BlockConv {
    ValueId x, gates;
    ConstantPtr base;
    int taps, group, side;
    ValueId out;
};

// The largest logits of each output among the ids that its run may draw, in falling order, ties to the lower id. Where
// there are too few, the rest have the score -infinity and the id 0.
struct Candidates {
    ValueId logits, ids, scores;
};

// Picks a candidate for each output of a block, into a column of `out` each. Without `queries` that is the first.
// Otherwise it is drawn with the run's temperature and noise from scores + sum(before * queries * successors), where
// `before` is the row of `predecessors` for the pick before, and for the first pick the block's first row of `anchors`.
struct EndBlock {
    ValueId ids, scores;
    ValueId queries = kNoValue, anchors = kNoValue;          // [outputs, rank], [tokens, rank]
    ValueId predecessors = kNoValue, successors = kNoValue;  // [outputs, candidates * rank]
    ValueId out = kNoValue;
};

}  // namespace op

using Op = std::variant<op::Embed, op::RmsNorm, op::Linear, op::Rope, op::Attention, op::CausalConv, op::GatedDelta,
                        op::Route, op::Experts, op::Add, op::Gate, op::SelectOutputs, op::Sample, op::AllReduce,
                        op::Gather, op::Collect, op::Answer, op::LayerNorm, op::Pointwise, op::FullAttention,
                        op::JoinRows, op::PreviousRow, op::BeginDraft, op::EndDraft, op::BlockConv, op::Candidates,
                        op::EndBlock, op::Lookup, op::Slice, op::SelectBlocks, op::WriteStreams, op::ReadStreams,
                        op::ProjectStreams, op::GateStreams, op::EmbedNgrams>;

std::vector<ValueId> inputs_of(const Op& op);
std::vector<ValueId> outputs_of(const Op& op);
std::vector<WeightPtr> weights_of(const Op& op);
std::vector<ConstantPtr> constants_of(const Op& op);

struct Graph {
    std::vector<Value> values;
    std::vector<State> states;
    std::vector<Op> ops;

    // How many ops run once in a step: all, or those before BeginDraft.
    size_t trunk_ops() const;
    bool drafts_blocks() const { return !ops.empty() && std::holds_alternative<op::EndBlock>(ops.back()); }

    // How many ops a step runs for tokens that need no outputs. That is the trunk, unless its last layers share the
    // keys and values of earlier ones and so remember nothing.
    size_t remembering_ops() const;

    // Whether an op between this one of the graph's and op number `end` has the same cache.
    bool shares_cache_onward(const op::Attention& op, size_t end) const;

    // Each once, in order of first use: a tied embedding is stored once.
    std::vector<WeightPtr> weights() const;
    std::vector<ConstantPtr> constants() const;
};

}  // namespace kerf
