// What model code calls. Each function checks its shapes and records one op; graph.h gives the formulas.
#pragma once

#include "ggml/graph/graph.h"

namespace kerf {

// A value of a graph that is being built: [tokens, width], with heads side by side in a row.
struct Tensor {
    Graph* graph = nullptr;
    ValueId id = kNoValue;

    int width() const { return graph->values[id].width; }
};

struct Routing {
    Tensor ids, weights;  // [tokens, chosen]
};

// A value that the host writes before a step, and one that it reads afterwards.
Tensor input(Graph& graph, int width);
Tensor output(Tensor x);

Tensor embed(Graph& graph, const WeightPtr& table);
Tensor lookup(Graph& graph, const WeightPtr& table);
Tensor slice(Tensor x, int first, int width);
Tensor rms_norm(Tensor x, const Norm& norm);
Tensor linear(Tensor x, const Projection& projection);
Tensor rope(Tensor x, int head_dim, const Rotary& rotary);
Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionShape& shape);
Tensor causal_conv(Tensor x, const ConstantPtr& taps);
Tensor gated_delta(Tensor qkv, Tensor b, Tensor a, const DeltaShape& shape);
Routing route(Tensor logits, int count, bool renormalize);
Tensor experts(Tensor x, const Routing& routing, std::vector<Mlp> routed, Gating gating);
Tensor experts(Tensor x, const Routing& routing, std::vector<Mlp> routed, Gating gating, Mlp shared,
               Tensor shared_gate);
Tensor operator+(Tensor a, Tensor b);
Tensor scaled_sum(Tensor a, Tensor b, const ConstantPtr& scale);  // (a + b) * scale, which may be null
Tensor pointwise(Tensor x, Curve curve);
Tensor gated(Gating gating, Tensor gate, Tensor x);
Tensor select_outputs(Tensor x);
Tensor sample(Tensor logits);

// For layers that share keys and values: each gives the same ones to `attention`, with this cache.
StateId new_cache(Tensor k, const AttentionShape& shape);

// For a head that drafts. In the step itself it fills a cache with `append`, and in the draft pass it attends over it.
Tensor previous_row(Tensor x);
StateId append(Tensor k, Tensor v, AttentionShape shape);
Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionShape& shape, StateId cache);
Tensor begin_draft(Tensor hidden, Tensor sampled);
Tensor end_draft(Tensor logits, Tensor hidden, Tensor carried);  // [runs that draft, kMostAhead]

// For one that drafts a block at once. The two forms of `end_block` are as op::EndBlock without and with a selector.
struct Selector {
    WeightPtr predecessors, successors;  // [vocabulary, rank]
    int candidates = 1;
};
void begin_block(Tensor sampled, int mask_token);
Tensor block_conv(Tensor x, Tensor gates, const ConstantPtr& base, int side);
Tensor end_block(Tensor logits);
Tensor end_block(Tensor logits, Tensor queries, const Selector& selector);

// For sparse attention. `select_blocks` has keys of its own, unless it is given those that `append_blocks` has made.
struct BlockScoring {
    KeyBlocks blocks;
    Norm q_norm, k_norm;
    Rotary rotary;
};
StateId append_blocks(Tensor k, const BlockScoring& scoring);
Tensor select_blocks(Tensor q, Tensor k, const BlockScoring& scoring, std::optional<StateId> keys = {});
Tensor restricted(Tensor attention, Tensor selected, const KeyBlocks& blocks);  // the `attention` just recorded

// For a residual of several streams.
struct StreamReading {
    Tensor x, gates;  // [tokens, width of a stream], [tokens, streams]
};
struct GatedStreams {
    Tensor sum, normalized;
};
Tensor repeat_streams(Tensor x, int streams);
StreamReading read_streams(Tensor x, const StreamMixer& mixer);
Tensor write_streams(Tensor x, Tensor branch, Tensor gates = {});
Tensor project_streams(Tensor x, const Norm& norm, const Projection& projection);
GatedStreams gate_streams(Tensor x, Tensor keys, Tensor value, const Norm& query_norm, const Norm& key_norm,
                          const Norm& norm);
Tensor embed_ngrams(Graph& graph, const std::shared_ptr<const NgramTable>& table);

// For vision towers.
Tensor layer_norm(Tensor x, const AffineNorm& norm);
Tensor full_attention(Tensor q, Tensor k, Tensor v, int head_dim);
Tensor join_rows(Tensor x, int count);

// For the ranks of a tensor split. An empty Tensor stands for an empty share, or for no residual.
Tensor embed(Graph& graph, const WeightPtr& rows, int first, int vocabulary);
Tensor all_reduce(const Rank& rank, Tensor x, Tensor residual = {});
Tensor all_reduce_like(const Rank& rank, Tensor x, Tensor like);     // no residual: `like` gives only the shape
Tensor gather(const Rank& rank, Tensor x, std::vector<int> widths);  // empty but on rank 0

// Has the routed experts of the `experts` just recorded run by a mailbox's server, whose graph `serve_experts` builds.
Tensor by_mail(Tensor experts, const Ticket& ticket);
void serve_experts(Graph& graph, const Ticket& ticket, std::vector<Mlp> routed, int chosen, Gating gating);

}  // namespace kerf
