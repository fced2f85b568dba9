// What the backends on the host share of op::SelectBlocks. Each stores the blocks' keys, and scores them, in its own
// way.
#include <algorithm>

#include "ggml/exec/host_program.h"
#include "ggml/scalar/kernels.h"

namespace kerf {

void HostProgram::make_block_keys(const op::SelectBlocks& op, const Step& step, const KeyStore& store) const {
    const KeyBlocks& blocks = op.blocks;
    const int dim = width(op.k);
    std::vector<float> key(dim);
    int row = 0;
    for (const Run& run : step.runs) {
        float* const ring = recurrent_state(op.state, run);
        const auto entry = [&](int position) { return ring + position % kRingEntries * ring_entry_floats(dim); };
        for (int position = run.start; position < run.start + run.length; ++position, ++row) {
            float* const place = std::copy_n(data(op.k) + int64_t{row} * dim, dim, entry(position));
            std::ranges::transform(step.position(row, position), place, [](int at) { return static_cast<float>(at); });
            const int start = position + 1 - blocks.size;
            if (start < blocks.first || (start - blocks.first) % blocks.size != 0) continue;

            std::ranges::fill(key, 0.0F);
            for (int member = start; member <= position; ++member)
                for (int i = 0; i < dim; ++i) key[i] += entry(member)[i] / static_cast<float>(blocks.size);
            Position first{};
            std::transform(entry(start) + dim, entry(start) + dim + first.size(), first.begin(),
                           [](float at) { return static_cast<int>(at); });
            scalar::rms_norm(key.data(), data(op.k_norm.gain), dim, op.k_norm.eps, key.data());
            scalar::rope(key.data(), op.rotary, data(op.rotary.frequencies), first);
            store(run, position, key.data());
        }
    }
}

void HostProgram::make_queries(const op::SelectBlocks& op, int row, const Position& position, float* out,
                               int stride) const {
    const int dim = width(op.k);
    const float* q = data(op.q) + int64_t{row} * width(op.q);
    for (const float* const end = q + width(op.q); q < end; q += dim, out += stride) {
        scalar::rms_norm(q, data(op.q_norm.gain), dim, op.q_norm.eps, out);
        scalar::rope(out, op.rotary, data(op.rotary.frequencies), position);
    }
}

}  // namespace kerf
