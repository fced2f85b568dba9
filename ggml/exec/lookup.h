// The host's part of op::Lookup, which is the same for every backend.
#pragma once

#include "base/thread_pool.h"
#include "ggml/weights/weight.h"

namespace kerf {

// Writes each token's row of the table to `out`, [tokens, inputs]. Throws if the table's file has changed.
void look_up(const Weight& table, std::span<const int> tokens, float* out, ThreadPool& pool);

}  // namespace kerf
