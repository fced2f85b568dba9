// One half of a long step on a rank of a tensor split. It stops at each sum, so that the other half can compute while
// the copy engines exchange this one's parts.
#pragma once

#include "ggml/cuda/link/transport.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {

class OverlappedHalf {
public:
    explicit OverlappedHalf(Pass pass) : pass_(std::move(pass)) {}

    // Ends the exchange that is under way, launches the ops after it, and begins the next. False once none is left.
    bool run_to_next_sum();

private:
    Pass pass_;
    size_t next_op_ = 0;
    const op::AllReduce* sum_ = nullptr;  // under way
    CardTransport::Pending pending_{};
};

}  // namespace kerf::cuda
