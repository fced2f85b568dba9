// HostProgram's ops on a residual of several streams.
#include <algorithm>
#include <cmath>

#include "ggml/exec/host_program.h"
#include "ggml/graph/stream_gate.h"
#include "ggml/scalar/kernels.h"

namespace kerf {

void HostProgram::compute(const op::WriteStreams& op, const Step& step) const {
    const int size = width(op.branch), streams = width(op.out) / size;
    pool().for_each_in_shares(rows(op.out, step), [&](int row, int /*thread*/) {
        const float* branch = data(op.branch) + int64_t{row} * size;
        for (int64_t stream = int64_t{row} * streams; stream < int64_t{row + 1} * streams; ++stream) {
            const float gate = op.gates == kNoValue ? 1 : data(op.gates)[stream];
            float* const out = data(op.out) + stream * size;
            if (op.x == kNoValue)
                std::transform(branch, branch + size, out, [gate](float y) { return gate * y; });
            else
                std::transform(branch, branch + size, data(op.x) + stream * size, out,
                               [gate](float y, float x) { return x + gate * y; });
        }
    });
}

void HostProgram::compute(const op::GateStreams& op, const Step& step) const {
    const int size = width(op.value), streams = width(op.x) / size;
    pool().for_each_in_shares(rows(op.x, step) * streams, [&](int stream, int /*thread*/) {
        const int64_t at = int64_t{stream} * size;
        const auto normalize = [&](const float* from, const Norm& norm, float* to) {
            scalar::rms_norm(from, data(norm.gain) + stream % streams * size, size, norm.eps, to);
        };
        const float *x = data(op.x) + at, *value = data(op.value) + int64_t{stream / streams} * size;
        float *out = data(op.out) + at, *normalized = data(op.normalized) + at;
        normalize(x, op.query_norm, out);
        normalize(data(op.keys) + at, op.key_norm, normalized);
        const float gate = stream_gate(scalar::dot(out, normalized, size) / std::sqrt(static_cast<float>(size)));
        for (int i = 0; i < size; ++i) out[i] = x[i] + (normalized[i] = gate * value[i]);
        normalize(normalized, op.norm, normalized);
    });
}

}  // namespace kerf
