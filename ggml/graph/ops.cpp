#include "ggml/graph/ops.h"

#include <bit>
#include <numeric>

#include "base/error.h"
#include "ggml/graph/step.h"

namespace kerf {
namespace {

Tensor new_value(Graph& graph, Rows rows, int width) {
    graph.values.push_back({rows, width});
    return {&graph, static_cast<ValueId>(graph.values.size()) - 1};
}

Rows rows_of(Tensor x) { return x.graph->values[x.id].rows; }

// A value with the rows of `x`.
Tensor result(Tensor x, int width) { return new_value(*x.graph, rows_of(x), width); }

Tensor record(Tensor out, Op op) {
    out.graph->ops.push_back(std::move(op));
    return out;
}

StateId new_state(Tensor x, const State& state) {
    KERF_ASSERT(rows_of(x) == Rows::tokens);
    x.graph->states.push_back(state);
    return static_cast<StateId>(x.graph->states.size()) - 1;
}

StateId new_history(Tensor x, int rows) {
    return new_state(
        x, {.floats = int64_t{rows} * x.width(), .past_rows = rows, .floats_per_draft = rows ? x.width() : 0});
}

op::EndBlock with_candidates(Tensor logits, int count) {
    KERF_ASSERT(rows_of(logits) == Rows::outputs);
    const op::Candidates op{.logits = logits.id, .ids = result(logits, count).id, .scores = result(logits, count).id};
    record(logits, op);
    return {.ids = op.ids, .scores = op.scores, .out = result(logits, kMostAhead).id};
}

void expect_size(std::string_view op, std::string_view what, int size, int expected) {
    if (size != expected) throw Error(Status::invalid_argument, "{}: {} is {}, not {}", op, what, size, expected);
}

void expect_multiple(std::string_view op, std::string_view what, int size, int unit) {
    if (unit <= 0 || size <= 0 || size % unit != 0)
        throw Error(Status::invalid_argument, "{}: {} is {}, which is no multiple of {}", op, what, size, unit);
}

void expect_alike(std::string_view op, Tensor a, Tensor b) {
    KERF_ASSERT(rows_of(a) == rows_of(b));
    expect_size(op, "the second operand's width", b.width(), a.width());
}

void expect_shape(const Projection& projection, int rows, int inputs) {
    const Weight& weight = *projection.weight;
    expect_size(weight.name(), "the number of rows", weight.rows(), rows);
    expect_size(weight.name(), "the number of inputs", weight.inputs(), inputs);
    if (projection.bias) expect_size(weight.name(), "the size of the bias", projection.bias->size, rows);
}

StateId new_block_keys(Tensor k, const KeyBlocks& blocks) {
    static_assert(kLongestDraftedRun + KeyBlocks::kLargest <= kRingKept && kRingKept + kMostAhead <= kRingEntries);
    KERF_ASSERT(std::has_single_bit(static_cast<unsigned>(blocks.size)) && blocks.size <= KeyBlocks::kLargest);
    return new_state(k, {.kind = State::block_keys,
                         .head_dim = k.width(),
                         .floats = int64_t{kRingEntries} * ring_entry_floats(k.width()),
                         .blocks = blocks});
}

void record_selection(Tensor q, Tensor k, const BlockScoring& scoring, StateId keys, Tensor out) {
    for (const Norm& norm : {scoring.q_norm, scoring.k_norm})
        expect_size(norm.gain->name, "the size", norm.gain->size, k.width());
    if (2 * scoring.rotary.frequencies->size > k.width())
        throw Error(Status::invalid_argument, "select_blocks: {} pairs do not fit a head of {}",
                    scoring.rotary.frequencies->size, k.width());
    record(k, op::SelectBlocks{.q = q.id,
                               .k = k.id,
                               .blocks = scoring.blocks,
                               .q_norm = scoring.q_norm,
                               .k_norm = scoring.k_norm,
                               .rotary = scoring.rotary,
                               .state = keys,
                               .out = out.id});
}

void expect_stream_norm(const Norm& norm, Tensor x) {
    expect_size(norm.gain->name, "the size", norm.gain->size, x.width());
}

void expect_shape(const Mlp& mlp, int width, int hidden) {
    expect_shape(mlp.gate, hidden, width);
    expect_shape(mlp.up, hidden, width);
    expect_shape(mlp.down, width, hidden);
}

}  // namespace

Tensor input(Graph& graph, int width) { return output(new_value(graph, Rows::tokens, width)); }

Tensor output(Tensor x) {
    x.graph->values[x.id].external = true;
    return x;
}

Tensor embed(Graph& graph, const WeightPtr& table) { return embed(graph, table, 0, table->rows()); }

Tensor embed(Graph& graph, const WeightPtr& rows, int first, int vocabulary) {
    KERF_ASSERT(first >= 0 && first + rows->rows() <= vocabulary);
    const Tensor out = new_value(graph, Rows::tokens, rows->inputs());
    return record(out, op::Embed{rows, out.id, first, vocabulary});
}

Tensor lookup(Graph& graph, const WeightPtr& table) {
    const Tensor out = new_value(graph, Rows::tokens, table->inputs());
    return record(out, op::Lookup{table, out.id});
}

Tensor slice(Tensor x, int first, int width) {
    if (first < 0 || width < 1 || width > x.width() - first)
        throw Error(Status::invalid_argument, "slice: {} columns from {} on are not among {}", width, first, x.width());
    const Tensor out = result(x, width);
    return record(out, op::Slice{x.id, first, out.id});
}

Tensor rms_norm(Tensor x, const Norm& norm) {
    expect_multiple(norm.gain->name, "the input's width", x.width(), norm.gain->size);
    const Tensor out = result(x, x.width());
    return record(out, op::RmsNorm{x.id, norm, out.id});
}

Tensor linear(Tensor x, const Projection& projection) {
    expect_shape(projection, projection.weight->rows(), x.width());
    const Tensor out = result(x, projection.weight->rows());
    Tensor sum = record(out, op::Linear{x.id, {{{projection.weight, projection.bias}, out.id}}});
    for (const LowRank& update : projection.updates) sum = sum + linear(linear(x, {update.a}), {update.b});
    return sum;
}

Tensor rope(Tensor x, int head_dim, const Rotary& rotary) {
    KERF_ASSERT(rows_of(x) == Rows::tokens);
    expect_multiple("rope", "the input's width", x.width(), head_dim);
    if (2 * rotary.frequencies->size > head_dim)
        throw Error(Status::invalid_argument, "rope: {} pairs do not fit a head of {}", rotary.frequencies->size,
                    head_dim);
    const Tensor out = result(x, x.width());
    return record(out, op::Rope{x.id, head_dim, rotary, out.id});
}

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionShape& shape) {
    KERF_ASSERT(shape.first_key == 0 && !shape.sees_run);
    return attention(q, k, v, shape, new_cache(k, shape));
}

StateId new_cache(Tensor k, const AttentionShape& shape) {
    return new_state(
        k,
        {.kind = State::keys_values, .kv_heads = shape.kv_heads, .head_dim = shape.head_dim, .window = shape.window});
}

StateId append(Tensor k, Tensor v, AttentionShape shape) {
    shape.window = 0;
    expect_size("attention", "the keys' width", k.width(), shape.kv_heads * shape.head_dim);
    expect_alike("attention", k, v);
    const StateId cache = new_cache(k, shape);
    record(k, op::Attention{.q = kNoValue, .k = k.id, .v = v.id, .shape = shape, .state = cache, .out = kNoValue});
    return cache;
}

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionShape& shape, StateId cache) {
    expect_multiple("attention", "the number of query heads", shape.heads, shape.kv_heads);
    expect_size("attention", "the queries' width", q.width(), shape.heads * shape.head_dim);
    expect_size("attention", "the keys' width", k.width(), shape.kv_heads * shape.head_dim);
    expect_alike("attention", k, v);
    if (shape.sinks) expect_size("attention", "the number of sinks", shape.sinks->size, shape.heads);
    const Tensor out = result(q, q.width());
    return record(out, op::Attention{q.id, k.id, v.id, shape, cache, out.id});
}

Tensor causal_conv(Tensor x, const ConstantPtr& taps) {
    expect_multiple(taps->name, "the number of taps", taps->size, x.width());
    const int length = taps->size / x.width();
    const StateId state = new_history(x, length - 1);
    const Tensor out = result(x, x.width());
    return record(out, op::CausalConv{x.id, {taps, length, state}, out.id});
}

Tensor gated_delta(Tensor qkv, Tensor b, Tensor a, const DeltaShape& shape) {
    const int values = shape.value_heads * shape.value_dim;
    expect_multiple("gated_delta", "the number of value heads", shape.value_heads, shape.key_heads);
    expect_size("gated_delta", "the input's width", qkv.width(), 2 * shape.key_heads * shape.key_dim + values);
    for (const int size : {b.width(), a.width(), shape.decay->size, shape.time_bias->size})
        expect_size("gated_delta", "the number of gates", size, shape.value_heads);
    const StateId state = new_state(
        qkv, {.floats = int64_t{values} * shape.key_dim, .floats_per_draft = qkv.width() + 2 * shape.value_heads});
    const Tensor out = result(qkv, values);
    return record(out, op::GatedDelta{qkv.id, b.id, a.id, shape, state, out.id});
}

Routing route(Tensor logits, int count, bool renormalize) {
    if (count < 1 || count > logits.width())
        throw Error(Status::invalid_argument, "route: cannot choose {} of {} experts", count, logits.width());
    const Routing routing{result(logits, count), result(logits, count)};
    record(logits, op::Route{logits.id, count, renormalize, routing.ids.id, routing.weights.id});
    return routing;
}

Tensor experts(Tensor x, const Routing& routing, std::vector<Mlp> routed, Gating gating) {
    KERF_ASSERT(!routed.empty());
    expect_alike("experts", routing.ids, routing.weights);
    for (const Mlp& mlp : routed) expect_shape(mlp, x.width(), routed[0].gate.weight->rows());
    const Tensor out = result(x, x.width());
    return record(
        out, op::Experts{x.id, routing.ids.id, routing.weights.id, std::move(routed), gating, {}, kNoValue, out.id});
}

Tensor experts(Tensor x, const Routing& routing, std::vector<Mlp> routed, Gating gating, Mlp shared,
               Tensor shared_gate) {
    expect_shape(shared, x.width(), shared.gate.weight->rows());
    expect_size("experts", "the shared gate's width", shared_gate.width(), 1);
    const Tensor out = experts(x, routing, std::move(routed), gating);
    auto& recorded = std::get<op::Experts>(x.graph->ops.back());
    recorded.shared = std::move(shared);
    recorded.shared_gate = shared_gate.id;
    return out;
}

Tensor operator+(Tensor a, Tensor b) { return scaled_sum(a, b, nullptr); }

Tensor scaled_sum(Tensor a, Tensor b, const ConstantPtr& scale) {
    expect_alike("add", a, b);
    if (scale) expect_size(scale->name, "the size", scale->size, 1);
    const Tensor out = result(a, a.width());
    return record(out, op::Add{a.id, b.id, out.id, scale});
}

Tensor pointwise(Tensor x, Curve curve) {
    const Tensor out = result(x, x.width());
    return record(out, op::Pointwise{x.id, curve, out.id});
}

Tensor gated(Gating gating, Tensor gate, Tensor x) {
    expect_alike("gated", gate, x);
    const Tensor out = result(x, x.width());
    return record(out, op::Gate{gate.id, x.id, gating, out.id});
}

Tensor select_outputs(Tensor x) {
    KERF_ASSERT(rows_of(x) == Rows::tokens);
    const Tensor out = new_value(*x.graph, Rows::outputs, x.width());
    return record(out, op::SelectOutputs{x.id, out.id});
}

Tensor sample(Tensor logits) {
    KERF_ASSERT(rows_of(logits) == Rows::outputs);
    const Tensor out = result(logits, 1);
    return record(out, op::Sample{logits.id, out.id});
}

Tensor previous_row(Tensor x) {
    const Tensor out = result(x, x.width());
    return record(out, op::PreviousRow{.x = x.id, .state = new_history(x, 1), .out = out.id});
}

Tensor begin_draft(Tensor hidden, Tensor sampled) {
    KERF_ASSERT(rows_of(hidden) == Rows::tokens && rows_of(sampled) == Rows::outputs);
    const Tensor out = result(hidden, hidden.width());
    return record(out, op::BeginDraft{.hidden = hidden.id, .sampled = sampled.id, .out = out.id});
}

Tensor end_draft(Tensor logits, Tensor hidden, Tensor carried) {
    KERF_ASSERT(rows_of(logits) == Rows::outputs);
    expect_size("end_draft", "the hidden state's width", hidden.width(), carried.width());
    const Tensor out = result(logits, kMostAhead);
    return record(out, op::EndDraft{.logits = logits.id, .hidden = hidden.id, .carried = carried.id, .out = out.id});
}

void begin_block(Tensor sampled, int mask_token) {
    record(sampled,
           op::BeginDraft{.hidden = kNoValue, .sampled = sampled.id, .out = kNoValue, .mask_token = mask_token});
}

Tensor block_conv(Tensor x, Tensor gates, const ConstantPtr& base, int side) {
    expect_multiple(base->name, "the number of taps", base->size, 2 * x.width());
    expect_multiple(base->name, "the number of taps", base->size, gates.width());
    const Tensor out = result(x, x.width());
    return record(out, op::BlockConv{.x = x.id,
                                     .gates = gates.id,
                                     .base = base,
                                     .taps = base->size / (2 * x.width()),
                                     .group = base->size / gates.width(),
                                     .side = side,
                                     .out = out.id});
}

Tensor end_block(Tensor logits) {
    const op::EndBlock op = with_candidates(logits, 1);
    return record({logits.graph, op.out}, op);
}

Tensor end_block(Tensor logits, Tensor queries, const Selector& selector) {
    op::EndBlock op = with_candidates(logits, selector.candidates);
    const auto rows_for_candidates = [&](const WeightPtr& table) {
        expect_size(table->name(), "the selector's rank", table->inputs(), queries.width());
        const Tensor out = result(logits, selector.candidates * table->inputs());
        return record(out, op::Embed{table, out.id, 0, table->rows(), op.ids}).id;
    };
    op.queries = queries.id;
    op.anchors = embed(*logits.graph, selector.predecessors).id;
    op.predecessors = rows_for_candidates(selector.predecessors);
    op.successors = rows_for_candidates(selector.successors);
    return record({logits.graph, op.out}, op);
}

StateId append_blocks(Tensor k, const BlockScoring& scoring) {
    const StateId keys = new_block_keys(k, scoring.blocks);
    record_selection({}, k, scoring, keys, {});
    return keys;
}

Tensor select_blocks(Tensor q, Tensor k, const BlockScoring& scoring, std::optional<StateId> keys) {
    expect_multiple("select_blocks", "the queries' width", q.width(), k.width());
    KERF_ASSERT(scoring.blocks.chosen > 0 && (keys || scoring.blocks.first == 0));
    const Tensor out = result(q, scoring.blocks.chosen);
    record_selection(q, k, scoring, keys ? *keys : new_block_keys(k, scoring.blocks), out);
    return out;
}

Tensor restricted(Tensor attention, Tensor selected, const KeyBlocks& blocks) {
    auto& recorded = std::get<op::Attention>(attention.graph->ops.back());
    AttentionShape& shape = recorded.shape;
    KERF_ASSERT(recorded.out == attention.id && selected.width() == blocks.chosen);
    KERF_ASSERT(shape.window == 0 && !shape.sees_run && shape.first_key == blocks.first);
    recorded.selected = selected.id;
    shape.blocks = blocks;
    return attention;
}

Tensor repeat_streams(Tensor x, int streams) {
    const Tensor out = result(x, streams * x.width());
    return record(out, op::WriteStreams{.x = kNoValue, .branch = x.id, .gates = kNoValue, .out = out.id});
}

StreamReading read_streams(Tensor x, const StreamMixer& mixer) {
    const int rank = mixer.down.weight->rows();
    expect_multiple("read_streams", "the input's width", x.width(), mixer.streams);
    expect_stream_norm(mixer.norm, x);
    expect_shape(mixer.down, rank, x.width());
    expect_shape(mixer.up, x.width(), rank);
    if (mixer.inject.weight) expect_shape(mixer.inject, mixer.streams, x.width());
    const StreamReading reading{.x = result(x, x.width() / mixer.streams),
                                .gates = mixer.inject.weight ? result(x, mixer.streams) : Tensor{}};
    record(x, op::ReadStreams{.x = x.id, .mixer = mixer, .out = reading.x.id, .gates = reading.gates.id});
    return reading;
}

Tensor write_streams(Tensor x, Tensor branch, Tensor gates) {
    expect_multiple("write_streams", "the residual's width", x.width(), branch.width());
    if (gates.graph) expect_size("write_streams", "the number of gates", gates.width(), x.width() / branch.width());
    const Tensor out = result(x, x.width());
    return record(out, op::WriteStreams{.x = x.id, .branch = branch.id, .gates = gates.id, .out = out.id});
}

Tensor project_streams(Tensor x, const Norm& norm, const Projection& projection) {
    const int width = projection.weight->rows();
    expect_multiple("project_streams", "the input's width", x.width(), width);
    expect_stream_norm(norm, x);
    expect_shape(projection, width, width);
    const Tensor out = result(x, x.width());
    return record(out, op::ProjectStreams{.x = x.id, .norm = norm, .projection = projection, .out = out.id});
}

GatedStreams gate_streams(Tensor x, Tensor keys, Tensor value, const Norm& query_norm, const Norm& key_norm,
                          const Norm& norm) {
    expect_alike("gate_streams", x, keys);
    expect_multiple("gate_streams", "the residual's width", x.width(), value.width());
    for (const Norm& each : {query_norm, key_norm, norm}) expect_stream_norm(each, x);
    const GatedStreams gated{.sum = result(x, x.width()), .normalized = result(x, x.width())};
    record(x, op::GateStreams{.x = x.id,
                              .keys = keys.id,
                              .value = value.id,
                              .query_norm = query_norm,
                              .key_norm = key_norm,
                              .norm = norm,
                              .out = gated.sum.id,
                              .normalized = gated.normalized.id});
    return gated;
}

Tensor embed_ngrams(Graph& graph, const std::shared_ptr<const NgramTable>& table) {
    const auto heads = static_cast<int>(table->heads.size()), lengths = static_cast<int>(table->multipliers.size()) - 1;
    expect_multiple("embed_ngrams", "the number of heads", heads, lengths);
    const Tensor out = new_value(graph, Rows::tokens, heads * table->shards.at(0)->inputs());
    return record(out, op::EmbedNgrams{table, out.id});
}

Tensor all_reduce(const Rank& rank, Tensor x, Tensor residual) {
    const Tensor like = x.graph ? x : residual;
    KERF_ASSERT(rank && like.graph != nullptr);
    if (residual.graph) expect_alike("all_reduce", like, residual);
    const Tensor out = result(like, like.width());
    return record(out, op::AllReduce{x.id, residual.id, rank, out.id});
}

Tensor all_reduce_like(const Rank& rank, Tensor x, Tensor like) {
    KERF_ASSERT(rank);
    if (x.graph) expect_alike("all_reduce", like, x);
    const Tensor out = result(like, like.width());
    return record(out, op::AllReduce{x.id, kNoValue, rank, out.id});
}

Tensor gather(const Rank& rank, Tensor x, std::vector<int> widths) {
    expect_size("gather", "the input's width", x.width(), widths.at(rank.index));
    const Tensor out = rank.index == 0 ? result(x, std::accumulate(widths.begin(), widths.end(), 0)) : Tensor{};
    record(x, op::Gather{x.id, std::move(widths), rank, out.id});
    return out;
}

Tensor by_mail(Tensor experts, const Ticket& ticket) {
    auto& recorded = std::get<op::Experts>(experts.graph->ops.back());
    KERF_ASSERT(recorded.out == experts.id);
    recorded.ticket = ticket;
    return experts;
}

void serve_experts(Graph& graph, const Ticket& ticket, std::vector<Mlp> routed, int chosen, Gating gating) {
    const Tensor x = new_value(graph, Rows::tokens, routed.at(0).gate.weight->inputs());
    const Routing routing{result(x, chosen), result(x, chosen)};
    record(x, op::Collect{ticket, x.id, routing.ids.id, routing.weights.id});
    const Tensor sum = experts(x, routing, std::move(routed), gating);
    record(sum, op::Answer{sum.id, ticket});
}

Tensor layer_norm(Tensor x, const AffineNorm& norm) {
    for (const ConstantPtr& part : {norm.gain, norm.bias}) expect_size(part->name, "the size", part->size, x.width());
    const Tensor out = result(x, x.width());
    return record(out, op::LayerNorm{x.id, norm, out.id});
}

Tensor full_attention(Tensor q, Tensor k, Tensor v, int head_dim) {
    KERF_ASSERT(rows_of(q) == Rows::tokens);
    expect_multiple("full_attention", "the queries' width", q.width(), head_dim);
    for (const Tensor other : {k, v}) expect_alike("full_attention", q, other);
    const Tensor out = result(q, q.width());
    return record(out, op::FullAttention{q.id, k.id, v.id, head_dim, out.id});
}

Tensor join_rows(Tensor x, int count) {
    KERF_ASSERT(rows_of(x) == Rows::tokens);
    const Tensor out = new_value(*x.graph, Rows::outputs, count * x.width());
    return record(out, op::JoinRows{x.id, out.id});
}

}  // namespace kerf
