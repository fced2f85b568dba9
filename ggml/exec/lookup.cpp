#include "ggml/exec/lookup.h"

#include <algorithm>

#include "base/numeric.h"
#include "base/os/bus_error_handler.h"

namespace kerf {

void look_up(const Weight& table, std::span<const int> tokens, float* out, ThreadPool& pool) {
    constexpr int kTokensOfTask = 8;  // fewer are not worth waking a thread
    const BusErrorHandler for_mapped_files;
    const std::vector<int> order = table.order();
    const int count = static_cast<int>(tokens.size());
    const auto read_rows = [&](int task, int /*thread*/) {
        WeightRows row;
        std::vector<float> stored(order.size());
        for (int at = task * kTokensOfTask; at < std::min((task + 1) * kTokensOfTask, count); ++at) {
            float* const own = out + int64_t{at} * table.inputs();
            table.read(tokens[at], 1, row);
            row.dequantize(0, order.empty() ? own : stored.data());
            for (size_t col = 0; col < order.size(); ++col)
                if (order[col] >= 0) own[order[col]] = stored[col];
        }
    };
    pool.for_each(ceil_div(count, kTokensOfTask), read_rows);
}

}  // namespace kerf
