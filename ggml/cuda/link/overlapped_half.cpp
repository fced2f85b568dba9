#include "ggml/cuda/link/overlapped_half.h"

namespace kerf::cuda {

bool OverlappedHalf::run_to_next_sum() {
    const Graph& graph = pass_.program.graph();
    const Storage& storage = pass_.storage;
    const auto call = [&] {
        return CardTransport::Call{.rank = sum_->rank.index, .stream = pass_.stream, .spins = false};
    };
    if (sum_)
        pass_.transport->end_all_reduce(call(), pending_, storage.value(sum_->residual), storage.value(sum_->out));
    for (sum_ = nullptr; !sum_ && next_op_ < graph.trunk_ops(); ++next_op_) {
        const auto* sum = std::get_if<op::AllReduce>(&graph.ops[next_op_]);
        if (sum && pass_.rows(sum->out) > 0)
            sum_ = sum;
        else
            pass_.launch(next_op_);
    }
    if (!sum_) return false;
    pending_ = pass_.transport->begin_all_reduce(call(), storage.value(sum_->x),
                                                 pass_.rows(sum_->out) * pass_.width(sum_->out));
    return true;
}

}  // namespace kerf::cuda
