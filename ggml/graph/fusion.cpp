#include "ggml/graph/fusion.h"

#include <algorithm>

namespace kerf {
namespace {

// Each rule looks at one op and may absorb its neighbours. Rules run in the order given in `run`, which is the order in
// which a fused op undoes them: an input gate before the norm beneath it, a rotation before the norm beneath it.
class Fuser {
public:
    explicit Fuser(Graph& graph) : graph_(graph) {}

    void run() {
        apply(&Fuser::pair_gate_with_value);
        apply(&Fuser::fold_input_gate);
        apply(&Fuser::fold_into_attention);
        apply(&Fuser::fold_norm);
        apply(&Fuser::fold_convolution);
        apply(&Fuser::fold_into_add);
        apply(&Fuser::fold_residual);
        apply(&Fuser::join_projections);
        apply(&Fuser::mark_router);
        apply(&Fuser::fold_route);
        apply(&Fuser::fold_write);
    }

private:
    template <class T>
    void apply(void (Fuser::*rule)(T&, int)) {
        writer_.assign(graph_.values.size(), -1);
        readers_.assign(graph_.values.size(), {});
        const int count = static_cast<int>(graph_.ops.size());
        for (int at = 0; at < count; ++at) {
            for (const ValueId value : outputs_of(graph_.ops[at])) writer_[value] = at;
            for (const ValueId value : inputs_of(graph_.ops[at])) readers_[value].push_back(at);
        }
        removed_.assign(count, false);
        for (int at = 0; at < count; ++at)
            if (T* op = get<T>(at)) (this->*rule)(*op, at);
        std::vector<Op> kept;
        for (int at = 0; at < count; ++at)
            if (!removed_[at]) kept.push_back(std::move(graph_.ops[at]));
        graph_.ops = std::move(kept);
    }

    template <class T>
    T* get(int at) {
        return at >= 0 && !removed_[at] ? std::get_if<T>(&graph_.ops[at]) : nullptr;
    }

    // The op that writes `value`, if it is a T and just one op reads the value.
    template <class T>
    T* private_source(ValueId value) {
        const bool is_private = value != kNoValue && readers_[value].size() == 1 && !graph_.values[value].external;
        return is_private ? get<T>(writer_[value]) : nullptr;
    }

    // Likewise, for a projection that has no epilogue yet.
    op::Linear* private_projection(ValueId value) {
        op::Linear* linear = private_source<op::Linear>(value);
        return linear && !has_epilogue(*linear) && !linear->parts[0].conv ? linear : nullptr;
    }

    static bool has_epilogue(const op::Linear& linear) { return linear.pair || linear.residual != kNoValue; }

    // Removes the op that writes `value` and puts that op's input in its place.
    template <class T>
    void bypass(ValueId& value, const T& source) {
        removed_[writer_[value]] = true;
        value = source.x;
    }

    void pair_gate_with_value(op::Gate& gate, int at) {
        op::Linear *first = private_projection(gate.gate), *second = private_projection(gate.x);
        if (!first || !second || first->x != second->x) return;
        first->parts = {{first->parts[0].projection, gate.out}, {second->parts[0].projection, kNoValue}};
        first->pair = gate.gating;
        removed_[writer_[gate.x]] = removed_[at] = true;
    }

    void fold_input_gate(op::Linear& linear, int) {
        const op::Gate* gate = private_source<op::Gate>(linear.x);
        if (!gate) return;
        linear.input_gate = gate->gate;
        linear.input_gating = gate->gating;
        bypass(linear.x, *gate);
    }

    void fold_into_attention(op::Attention& attention, int) {
        const int head_dim = attention.shape.head_dim;
        const op::Rope *q = private_source<op::Rope>(attention.q), *k = private_source<op::Rope>(attention.k);
        if (q && k && q->head_dim == head_dim && k->head_dim == head_dim &&
            q->rotary.frequencies == k->rotary.frequencies && q->rotary.magnitude == k->rotary.magnitude &&
            q->rotary.axes == k->rotary.axes) {
            attention.rotary = q->rotary;
            bypass(attention.q, *q);
            bypass(attention.k, *k);
        } else if (attention.q == kNoValue && k && k->head_dim == head_dim) {
            attention.rotary = k->rotary;
            bypass(attention.k, *k);
        }
        for (const auto& [value, fused] :
             {std::pair{&attention.q, &attention.q_norm}, {&attention.k, &attention.k_norm}}) {
            const op::RmsNorm* norm = private_source<op::RmsNorm>(*value);
            if (!norm || norm->norm.gain->size != head_dim) continue;
            *fused = norm->norm;
            bypass(*value, *norm);
        }
    }

    // Every reader recomputes the norm, which costs less than a launch.
    void fold_norm(op::RmsNorm& norm, int at) {
        if (graph_.values[norm.out].external) return;
        std::vector<std::pair<ValueId*, Norm*>> uses;
        for (const int reader : readers_[norm.out]) {
            if (auto* linear = get<op::Linear>(reader)) uses.emplace_back(&linear->x, &linear->norm);
            if (auto* experts = get<op::Experts>(reader)) uses.emplace_back(&experts->x, &experts->norm);
            const std::vector<ValueId> inputs = inputs_of(graph_.ops[reader]);
            if (std::count(inputs.begin(), inputs.end(), norm.out) != 1) return;
        }
        const auto takes_it_as_x = [&](const auto& use) { return *use.first == norm.out && !*use.second; };
        if (uses.size() != readers_[norm.out].size() || !std::all_of(uses.begin(), uses.end(), takes_it_as_x)) return;
        for (const auto& [x, fused] : uses) {
            *x = norm.x;
            *fused = norm.norm;
        }
        removed_[at] = true;
    }

    void fold_convolution(op::CausalConv& conv, int at) {
        op::Linear* linear = private_projection(conv.x);
        if (!linear) return;
        linear->parts[0].conv = conv.conv;
        linear->parts[0].out = conv.out;
        removed_[at] = true;
    }

    // A norm after a block needs the block's whole result, so it cannot be an epilogue. It shares the sum's launch.
    void fold_into_add(op::Add& add, int) {
        for (const auto& [value, fused] : {std::pair{&add.a, &add.a_norm}, {&add.b, &add.b_norm}}) {
            const op::RmsNorm* norm = private_source<op::RmsNorm>(*value);
            if (!norm || norm->norm.gain->size != graph_.values[*value].width) continue;
            *fused = norm->norm;
            bypass(*value, *norm);
        }
    }

    void fold_residual(op::Add& add, int at) {
        if (!add.plain()) return;
        // The branch that is computed last takes the other as its residual.
        const auto [residual, branch] =
            writer_[add.a] < writer_[add.b] ? std::pair{add.a, add.b} : std::pair{add.b, add.a};
        if (op::Linear* linear = private_projection(branch)) {
            linear->residual = residual;
            linear->parts[0].out = add.out;
        } else if (auto* experts = private_source<op::Experts>(branch); experts && experts->residual == kNoValue) {
            experts->residual = residual;
            experts->out = add.out;
        } else {
            return;
        }
        writer_[add.out] = writer_[branch];
        removed_[at] = true;
    }

    // All ranks of a split must choose the same blocks, so such a product shares no launch with a rank's own shards.
    bool feeds_indexer(const op::Linear& linear) {
        return std::ranges::any_of(readers_[linear.parts[0].out], [&](int at) { return get<op::SelectBlocks>(at); });
    }

    void join_projections(op::Linear& linear, int at) {
        const auto joinable = [](const op::Linear& l) { return !has_epilogue(l) && l.input_gate == kNoValue; };
        if (!joinable(linear)) return;
        for (const int reader : readers_[linear.x]) {
            const op::Linear* other = reader > at ? get<op::Linear>(reader) : nullptr;
            if (!other || !joinable(*other) || linear.parts.size() == op::Linear::kMaxParts) continue;
            if (other->norm.gain != linear.norm.gain || other->norm.eps != linear.norm.eps) continue;
            if (feeds_indexer(*other) != feeds_indexer(linear)) continue;
            linear.parts.push_back(other->parts[0]);
            removed_[reader] = true;
        }
    }

    // A router's rounding decides which experts run, so backends give it kernels of its own.
    void mark_router(op::Route& route, int) {
        if (auto* linear = get<op::Linear>(writer_[route.logits])) linear->routes = true;
    }

    // The experts' first kernel can choose them itself, which saves a launch.
    void fold_route(op::Experts& experts, int) {
        const op::Route* route = private_source<op::Route>(experts.ids);
        if (!route || route != private_source<op::Route>(experts.weights)) return;
        experts.route = *route;
        removed_[writer_[experts.ids]] = true;
    }

    // The mixer's first kernel passes over the streams anyway.
    void fold_write(op::ReadStreams& read, int at) {
        const int writer = writer_[read.x];
        const auto* write = get<op::WriteStreams>(writer);
        if (!write || readers_[read.x][0] != at) return;
        read.write = *write;
        removed_[writer] = true;
    }

    Graph& graph_;
    std::vector<bool> removed_;              // by op
    std::vector<int> writer_;                // by value: an op, or -1 for an input
    std::vector<std::vector<int>> readers_;  // by value: an op for each use
};

}  // namespace

Graph fuse(Graph graph) {
    Fuser(graph).run();
    return graph;
}

}  // namespace kerf
