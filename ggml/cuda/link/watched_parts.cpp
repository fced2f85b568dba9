#include "ggml/cuda/link/watched_parts.h"

namespace kerf::cuda {
namespace {

bool writes_once(const Op& op, ValueId value) {
    if (const auto* linear = std::get_if<op::Linear>(&op))
        return linear->parts.size() == 1 && linear->parts[0].out == value && !linear->parts[0].conv && !linear->routes;
    const auto* const experts = std::get_if<op::Experts>(&op);
    return experts && experts->out == value && !experts->ticket;
}

}  // namespace

std::unordered_set<ValueId> watched_parts(const Graph& graph) {
    std::vector<int> readers(graph.values.size());
    for (const Op& op : graph.ops)
        for (const ValueId value : inputs_of(op)) ++readers[value];
    std::unordered_set<ValueId> parts;
    for (size_t i = 1; i < graph.ops.size(); ++i) {
        const auto* const sum = std::get_if<op::AllReduce>(&graph.ops[i]);
        if (sum && writes_once(graph.ops[i - 1], sum->x) && readers[sum->x] == 1 && !graph.values[sum->x].external)
            parts.insert(sum->x);
    }
    return parts;
}

}  // namespace kerf::cuda
