// What every decoder shares.
#pragma once

#include <functional>

#include "ggml/weight.h"

// Compiles a hot loop a second time for AVX2, to be chosen when the program starts. ThreadSanitizer cannot start a
// program that makes such a choice.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define KERF_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define KERF_VECTORIZED
#endif

namespace kerf {

// Fills `out`, which has been reset to its size, with the rows from `first` on. Called from several threads at once.
using RowDecoder = std::function<void(int first, WeightRows& out)>;

// `order` is needed if the shape is reordered.
WeightPtr decoded_weight(std::string name, const WeightType& type, const Weight::Shape& shape, RowDecoder decode,
                         std::function<std::vector<int>()> order = {});

}  // namespace kerf
