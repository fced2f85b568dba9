#include "models/plan/workload.h"

#include <algorithm>
#include <cmath>

#include "models/plan/weight_bytes.h"

namespace kerf {

Workload Workload::of(const Model& model) {
    Graph graph;
    model.build(graph);
    Workload work{.layers = static_cast<int>(model.info().sizes.layers.size()), .vocabulary = model.info().vocabulary};
    const Op* const first_skipped = graph.ops.data() + graph.remembering_ops();
    double unskipped = -1;
    for (const Op& op : graph.ops) {
        if (&op == first_skipped) unskipped = work.multiply_adds;
        if (const auto* embed = std::get_if<op::Embed>(&op)) {
            work.width = std::max(work.width, graph.values[embed->out].width);  // an adapter's table is narrower
            continue;
        }
        const auto* experts = std::get_if<op::Experts>(&op);
        if (experts)
            work.chosen_share = graph.values[experts->ids].width / static_cast<double>(experts->experts.size());
        int routed = experts ? 3 * static_cast<int>(experts->experts.size()) : 0;  // its first weights
        for (const WeightPtr& weight : weights_of(op)) {
            const bool is_routed = routed-- > 0;
            (is_routed ? work.expert_bytes : work.dense_bytes) += bytes_of(*weight);
            const double uses = (is_routed ? work.chosen_share : 1) * weight->rows() * weight->cols();
            if (graph.values[inputs_of(op)[0]].rows == Rows::tokens) work.multiply_adds += uses;
            if (is_routed) work.expert_multiply_adds += uses;
        }
    }
    if (unskipped >= 0) work.skipped_share = 1 - unskipped / work.multiply_adds;
    return work;
}

double Workload::bytes_read(int tokens) const {
    return dense_bytes + expert_bytes * (1 - std::pow(1 - chosen_share, tokens));
}

}  // namespace kerf
