// Taking drafts back, and the ops around a draft pass.
#include "ggml/cuda/draft_block.h"
#include "ggml/cuda/draft_pass.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {
namespace {

DraftArgs draft_args(const Pass& pass, ValueId hidden, ValueId carried) {
    return {.runs = const_cast<RunInfo*>(pass.view.runs),
            .tokens = const_cast<TokenInfo*>(pass.view.tokens),
            .count = pass.shape().runs,
            .hidden = pass.storage.value(hidden),
            .carried = pass.storage.value(carried),
            .width = hidden == kNoValue ? 0 : pass.width(hidden)};
}

std::vector<KeepArgs::Recurrent> recurrent_states(const Graph& graph, const Storage& storage) {
    std::vector<KeepArgs::Recurrent> all;
    for (StateId id = 0; id < std::ssize(graph.states); ++id)
        if (const State& state = graph.states[id]; state.past_rows > 0)
            all.push_back({.state = storage.recurrent_state(id),
                           .log = storage.draft_log(id),
                           .rows = state.past_rows,
                           .width = static_cast<int>(state.floats_per_draft),
                           .is_history = true});
    for (const Op& op : graph.ops)
        if (const auto* delta = std::get_if<op::GatedDelta>(&op))
            all.push_back({.state = storage.recurrent_state(delta->state),
                           .log = storage.draft_log(delta->state),
                           .rows = delta->shape.value_heads,
                           .width = delta->shape.value_dim});
    return all;
}

}  // namespace

void run(Pass& pass, const op::BeginDraft& op) {
    launch_begin_draft(pass.stream, draft_args(pass, op.hidden, op.out), pass.trunk, pass.storage.value(op.sampled));
}

void run(Pass& pass, const op::EndDraft& op) {
    auto* const drawn = pass.scratch<float>(pass.shape().outputs);
    sample(pass, op.logits, drawn, false);
    launch_end_draft(pass.stream, draft_args(pass, op.hidden, op.carried), drawn, pass.storage.value(op.out));
}

void run(Pass& pass, const op::BlockConv& op) {
    const BlockConvArgs args{.x = pass.storage.value(op.x),
                             .gates = pass.storage.value(op.gates),
                             .base = pass.storage.constant(op.base),
                             .tokens = pass.view.tokens,
                             .channels = pass.width(op.x),
                             .taps = op.taps,
                             .group = op.group,
                             .side = op.side,
                             .out = pass.storage.value(op.out)};
    launch_block_conv(pass.stream, args, pass.rows(op.x));
}

void run(Pass& pass, const op::Candidates& op) {
    const CandidatesArgs args{.logits = pass.storage.value(op.logits),
                              .vocabulary = pass.width(op.logits),
                              .count = pass.width(op.ids),
                              .step = pass.view,
                              .ids = pass.storage.value(op.ids),
                              .scores = pass.storage.value(op.scores)};
    launch_candidates(pass.stream, args, pass.rows(op.logits));
}

void run(Pass& pass, const op::EndBlock& op) {
    const Storage& storage = pass.storage;
    KERF_ASSERT(pass.width(op.ids) <= kMostCandidates);
    const EndBlockArgs args{.ids = storage.value(op.ids),
                            .scores = storage.value(op.scores),
                            .queries = storage.value(op.queries),
                            .anchors = storage.value(op.anchors),
                            .predecessors = storage.value(op.predecessors),
                            .successors = storage.value(op.successors),
                            .count = pass.width(op.ids),
                            .rank = op.queries == kNoValue ? 0 : pass.width(op.queries),
                            .runs = pass.view.runs,
                            .out = storage.value(op.out)};
    launch_end_block(pass.stream, args, pass.shape().runs);
}

// Keys and values need nothing: a ring has room beyond its window, and no token sees a later position.
void keep_drafts(const Graph& graph, const Storage& storage, const Stream& stream, const Step& step,
                 std::span<const int> kept) {
    KERF_ASSERT(kept.size() == step.runs.size());
    std::vector<KeepArgs::DraftedRun> runs;
    int first_draft = 0;
    for (size_t index = 0; index < kept.size(); ++index) {
        const Run& run = step.runs[index];
        KERF_ASSERT(kept[index] >= 0 && kept[index] <= run.drafts);
        if (run.drafts > 0)
            runs.push_back({.slot = run.slot, .first_draft = first_draft, .drafts = run.drafts, .kept = kept[index]});
        first_draft += run.drafts;
    }
    const std::vector<KeepArgs::Recurrent> states = recurrent_states(graph, storage);
    KeepArgs args{};
    for (int run = 0; run < std::ssize(runs); run += KeepArgs::kMostRuns) {
        args.run_count = std::min(KeepArgs::kMostRuns, static_cast<int>(runs.size()) - run);
        std::copy_n(&runs[run], args.run_count, args.runs);
        for (int state = 0; state < std::ssize(states); state += KeepArgs::kMostStates) {
            args.state_count = std::min(KeepArgs::kMostStates, static_cast<int>(states.size()) - state);
            std::copy_n(&states[state], args.state_count, args.states);
            launch_keep_drafts(stream, args);
        }
    }
    check(cudaGetLastError(), "taking drafts back");
}

}  // namespace kerf::cuda
