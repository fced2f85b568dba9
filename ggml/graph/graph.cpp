#include "ggml/graph/graph.h"

#include <algorithm>
#include <unordered_set>

#include "base/overloaded.h"

namespace kerf {
namespace {

using Ids = std::vector<ValueId>;

std::vector<const Projection*> projections_of(const Op& op) {
    std::vector<const Projection*> all;
    if (const auto* linear = std::get_if<op::Linear>(&op))
        for (const op::Linear::Part& part : linear->parts) all.push_back(&part.projection);
    if (const auto* experts = std::get_if<op::Experts>(&op)) {
        const auto add = [&](const Mlp& mlp) { all.insert(all.end(), {&mlp.gate, &mlp.up, &mlp.down}); };
        if (!experts->ticket)
            for (const Mlp& mlp : experts->experts) add(mlp);
        if (experts->shared) add(*experts->shared);
    }
    if (const auto* read = std::get_if<op::ReadStreams>(&op)) {
        all = {&read->mixer.down, &read->mixer.up};
        if (read->mixer.inject.weight) all.push_back(&read->mixer.inject);
    }
    if (const auto* project = std::get_if<op::ProjectStreams>(&op)) all = {&project->projection};
    return all;
}

template <class T>
std::vector<T> distinct(const std::vector<Op>& ops, std::vector<T> (*of)(const Op&)) {
    std::vector<T> all;
    std::unordered_set<const void*> seen;
    for (const Op& op : ops)
        for (T& item : of(op))
            if (seen.insert(item.get()).second) all.push_back(std::move(item));
    return all;
}

}  // namespace

Ids inputs_of(const Op& op) {
    Ids ids = std::visit(Overloaded{
                             [](const op::Embed& o) { return Ids{o.ids}; },
                             [](const op::Linear& o) {
                                 return Ids{o.x, o.input_gate, o.residual};
                             },
                             [](const op::Attention& o) {
                                 return Ids{o.q, o.k, o.v, o.selected};
                             },
                             [](const op::SelectBlocks& o) {
                                 return Ids{o.q, o.k};
                             },
                             [](const op::WriteStreams& o) {
                                 return Ids{o.x, o.branch, o.gates};
                             },
                             [](const op::ReadStreams& o) {
                                 return o.write ? Ids{o.write->x, o.write->branch, o.write->gates} : Ids{o.x};
                             },
                             [](const op::GateStreams& o) {
                                 return Ids{o.x, o.keys, o.value};
                             },
                             [](const op::EmbedNgrams&) { return Ids{}; },
                             [](const op::FullAttention& o) {
                                 return Ids{o.q, o.k, o.v};
                             },
                             [](const op::GatedDelta& o) {
                                 return Ids{o.qkv, o.b, o.a};
                             },
                             [](const op::Route& o) { return Ids{o.logits}; },
                             [](const op::Experts& o) {
                                 if (o.route) return Ids{o.x, o.route->logits, o.shared_gate, o.residual};
                                 return Ids{o.x, o.ids, o.weights, o.shared_gate, o.residual};
                             },
                             [](const op::Add& o) {
                                 return Ids{o.a, o.b};
                             },
                             [](const op::Gate& o) {
                                 return Ids{o.gate, o.x};
                             },
                             [](const op::Sample& o) { return Ids{o.logits}; },
                             [](const op::AllReduce& o) {
                                 return Ids{o.x, o.residual};
                             },
                             [](const op::Collect&) { return Ids{}; },
                             [](const op::Lookup&) { return Ids{}; },
                             [](const op::BeginDraft& o) {
                                 return Ids{o.hidden, o.sampled};
                             },
                             [](const op::EndDraft& o) {
                                 return Ids{o.logits, o.hidden, o.carried};
                             },
                             [](const op::BlockConv& o) {
                                 return Ids{o.x, o.gates};
                             },
                             [](const op::Candidates& o) { return Ids{o.logits}; },
                             [](const op::EndBlock& o) {
                                 return Ids{o.ids, o.scores, o.queries, o.anchors, o.predecessors, o.successors};
                             },
                             [](const auto& o) { return Ids{o.x}; },
                         },
                         op);
    std::erase(ids, kNoValue);
    return ids;
}

Ids outputs_of(const Op& op) {
    return std::visit(Overloaded{
                          [](const op::Linear& o) {
                              Ids ids;
                              for (const op::Linear::Part& part : o.parts) ids.push_back(part.out);
                              if (o.pair) ids.resize(1);
                              return ids;
                          },
                          [](const op::Route& o) {
                              return Ids{o.ids, o.weights};
                          },
                          [](const op::Experts& o) {
                              return o.route ? Ids{o.out, o.ids, o.weights} : Ids{o.out};
                          },
                          [](const op::Collect& o) {
                              return Ids{o.x, o.ids, o.weights};
                          },
                          [](const op::Candidates& o) {
                              return Ids{o.ids, o.scores};
                          },
                          [](const op::ReadStreams& o) {
                              Ids ids{o.out, o.gates, o.write ? o.x : kNoValue};
                              std::erase(ids, kNoValue);
                              return ids;
                          },
                          [](const op::GateStreams& o) {
                              return Ids{o.out, o.normalized};
                          },
                          [](const op::Answer&) { return Ids{}; },
                          [](const auto& o) { return o.out == kNoValue ? Ids{} : Ids{o.out}; },
                      },
                      op);
}

std::vector<WeightPtr> weights_of(const Op& op) {
    if (const auto* embed = std::get_if<op::Embed>(&op)) return {embed->table};
    std::vector<WeightPtr> weights;
    for (const Projection* projection : projections_of(op)) weights.push_back(projection->weight);
    return weights;
}

std::vector<ConstantPtr> constants_of(const Op& op) {
    using Constants = std::vector<ConstantPtr>;
    Constants all =
        std::visit(Overloaded{
                       [](const op::LayerNorm& o) {
                           return Constants{o.norm.gain, o.norm.bias};
                       },
                       [](const op::RmsNorm& o) { return Constants{o.norm.gain}; },
                       [](const op::Linear& o) {
                           Constants constants{o.norm.gain};
                           for (const op::Linear::Part& part : o.parts) constants.push_back(part.conv.taps);
                           return constants;
                       },
                       [](const op::Rope& o) { return Constants{o.rotary.frequencies}; },
                       [](const op::Attention& o) {
                           return Constants{o.shape.sinks, o.q_norm.gain, o.k_norm.gain, o.rotary.frequencies};
                       },
                       [](const op::CausalConv& o) { return Constants{o.conv.taps}; },
                       [](const op::GatedDelta& o) {
                           return Constants{o.shape.decay, o.shape.time_bias};
                       },
                       [](const op::Experts& o) { return Constants{o.norm.gain}; },
                       [](const op::Add& o) {
                           return Constants{o.scale, o.a_norm.gain, o.b_norm.gain};
                       },
                       [](const op::BlockConv& o) { return Constants{o.base}; },
                       [](const op::SelectBlocks& o) {
                           return Constants{o.q_norm.gain, o.k_norm.gain, o.rotary.frequencies};
                       },
                       [](const op::ReadStreams& o) { return Constants{o.mixer.norm.gain}; },
                       [](const op::ProjectStreams& o) { return Constants{o.norm.gain}; },
                       [](const op::GateStreams& o) {
                           return Constants{o.query_norm.gain, o.key_norm.gain, o.norm.gain};
                       },
                       [](const auto&) { return Constants{}; },
                   },
                   op);
    for (const Projection* projection : projections_of(op)) all.push_back(projection->bias);
    std::erase(all, nullptr);
    return all;
}

size_t Graph::trunk_ops() const {
    if (ops.empty() || !(std::holds_alternative<op::EndDraft>(ops.back()) || drafts_blocks())) return ops.size();
    const auto begins = [](const Op& op) { return std::holds_alternative<op::BeginDraft>(op); };
    return ops.rend() - std::find_if(ops.rbegin(), ops.rend(), begins) - 1;
}

// Ranks and stages run whole steps, since their peers expect that, and so do graphs that route (see run_slice).
size_t Graph::remembering_ops() const {
    const size_t trunk = trunk_ops();
    const auto is_handed_on = [](const Value& value) { return value.external && value.rows == Rows::tokens; };
    const auto is_recurrent = [](const State& state) { return state.kind == State::recurrent; };
    if (std::ranges::any_of(values, is_handed_on) || std::ranges::any_of(states, is_recurrent)) return trunk;
    std::unordered_set<StateId> caches;
    size_t end = 0;
    bool shares = false;
    for (size_t at = 0; at < trunk; ++at) {
        const Op& op = ops[at];
        if (std::holds_alternative<op::AllReduce>(op) || std::holds_alternative<op::Route>(op) ||
            std::holds_alternative<op::Experts>(op))
            return trunk;
        const auto* attention = std::get_if<op::Attention>(&op);
        if (!attention) continue;
        shares = !caches.insert(attention->state).second;
        if (!shares) end = at + 1;
    }
    return shares ? end : trunk;
}

bool Graph::shares_cache_onward(const op::Attention& op, size_t end) const {
    bool is_later = false;
    for (size_t at = 0; at < end; ++at) {
        const auto* other = std::get_if<op::Attention>(&ops[at]);
        if (is_later && other && other->state == op.state) return true;
        is_later |= other == &op;
    }
    return false;
}

std::vector<WeightPtr> Graph::weights() const { return distinct(ops, weights_of); }
std::vector<ConstantPtr> Graph::constants() const { return distinct(ops, constants_of); }

}  // namespace kerf
