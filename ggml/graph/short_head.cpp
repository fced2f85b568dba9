#include "ggml/graph/short_head.h"

#include <algorithm>

#include "ggml/graph/step.h"
#include "ggml/weights/rounded.h"

namespace kerf {
namespace {

// What the copy must spare a draft pass, as a share of the dense weights that a step reads.
constexpr double kLeastGain = 1.0 / 64;

double code_bytes(Codes codes, int rows, int cols) { return octet_bits(codes) / 64.0 * rows * cols; }

double dense_code_bytes(const Graph& graph) {
    double bytes = 0;
    for (const Op& op : std::span(graph.ops).first(graph.trunk_ops()))
        if (std::holds_alternative<op::Linear>(op))
            for (const WeightPtr& weight : weights_of(op))
                bytes += code_bytes(weight->type().codes, weight->rows(), weight->cols());
    return bytes;
}

}  // namespace

const op::Linear::Part* shortenable_head(const Graph& graph) {
    const auto* const end = graph.ops.size() < 2 ? nullptr : std::get_if<op::EndDraft>(&graph.ops.back());
    if (!end || graph.values[end->logits].width <= kCommonTokens) return nullptr;
    const auto* const head = std::get_if<op::Linear>(&graph.ops[graph.ops.size() - 2]);
    if (!head || head->residual != kNoValue) return nullptr;  // an adapter's sum has whole rows
    const auto part = std::ranges::find(head->parts, end->logits, &op::Linear::Part::out);
    return part == head->parts.end() ? nullptr : &*part;
}

WeightPtr copy_of_short_head(const Graph& graph) {
    const op::Linear::Part* const part = shortenable_head(graph);
    if (!part) return nullptr;
    const WeightPtr& head = part->projection.weight;
    const double spared = code_bytes(head->type().codes, kCommonTokens, head->cols()) -
                          code_bytes(Codes::int6, kCommonTokens, head->cols());
    if (head->reordered() || spared < kLeastGain * dense_code_bytes(graph)) return nullptr;
    return rounded_to_int6(head->name() + "[for drafts]", head, kCommonTokens);
}

}  // namespace kerf
