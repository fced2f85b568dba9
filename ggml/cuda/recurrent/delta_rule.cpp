// op::GatedDelta: short runs token by token, and long ones in chunks.
#include <algorithm>

#include "base/numeric.h"
#include "base/setting.h"
#include "ggml/cuda/device/limits.h"
#include "ggml/cuda/pass.h"

namespace kerf::cuda {

void run(Pass& pass, const op::GatedDelta& op) {
    const Storage& storage = pass.storage;
    const DeltaShape& shape = op.shape;
    if (shape.key_dim > kDeltaKeyDim)
        throw Error(Status::unsupported, "the GPU's delta rule takes keys of up to {} elements, not {}; use {}",
                    kDeltaKeyDim, shape.key_dim, setting(Setting::devices, "cpu"));
    DeltaArgs args{.qkv = storage.value(op.qkv),
                   .b = storage.value(op.b),
                   .a = storage.value(op.a),
                   .decay = storage.constant(shape.decay),
                   .time_bias = storage.constant(shape.time_bias),
                   .state = storage.recurrent_state(op.state),
                   .log = pass.shape().drafts ? storage.draft_log(op.state) : nullptr,
                   .out = storage.value(op.out),
                   .runs = pass.runs(),
                   .key_heads = shape.key_heads,
                   .value_heads = shape.value_heads,
                   .key_dim = shape.key_dim,
                   .value_dim = shape.value_dim,
                   .tiled = shape.tiled};
    if (args.runs.longest <= kLongestSequentialRun) return launch_sequential_delta_rule(pass.stream, args);

    // Beside products in 8 bits, the rounding of one f16 summand does not show.
    const int summands = pass.device().int8_activations ? 1 : 2;
    auto* const scratch = pass.scratch<uint8_t>(chunked_delta_scratch_bytes(args, summands));
    if (!pass.step) return;

    // Each kernel is launched for the stretch of runs that holds all of its own.
    const auto stretch_of = [&](bool chunked) {
        RunList list{.tokens = pass.shape().tokens};
        for (size_t i = 0; i < pass.step->runs.size(); ++i) {
            const int length = pass.step->runs[i].length;
            if ((length > kLongestSequentialRun) != chunked) continue;
            if (!list.runs) list.runs = pass.view.runs + i;
            list.count = static_cast<int>(pass.view.runs + i + 1 - list.runs);
            list.longest = std::max(list.longest, length);
        }
        return list;
    };
    args.runs = stretch_of(false);
    launch_sequential_delta_rule(pass.stream, args);
    args.runs = stretch_of(true);
    const int blocks = args.runs.count * shape.value_heads * ceil_div(shape.value_dim, kChunkedColumns);
    const bool few = blocks <= pass.device().multiprocessors;
    launch_chunked_delta_rule(pass.stream, args, summands, scratch, few ? shared_memory_to_limit(pass.device(), 1) : 0);
}

}  // namespace kerf::cuda
