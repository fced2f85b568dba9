// Running whole models, and judging their logits. Error is relative L2 per position.
#pragma once

#include "models/model.h"
#include "tests/ggml/backends.h"

namespace kerf::test {

constexpr double kPreciseTolerance = 1e-4;  // f32 throughout: only the order of sums differs
constexpr double kTunedTolerance = 2e-2;    // 16-bit caches and tensor-core operands
constexpr double kEightBitMedian = 5e-2;    // activations or the cache in 8 bits

double worst(const std::vector<double>& errors);
double median(std::vector<double> errors);

// Feeds `tokens` in steps of the given lengths.
std::vector<float> logits_of(const Model& model, const Device& device, const std::vector<int>& tokens,
                             const std::vector<int>& steps);
std::vector<float> logits_of(const Model& model, const Partition& partition, const std::vector<int>& tokens,
                             const std::vector<int>& steps);

// Expects a tuned device to give the scalar one's logits, for a model with quantized weights whose routers renormalize.
//
// Where two experts nearly tie, rounding may choose either, and all later logits then differ by far more than rounding.
// So the scalar device is made to take the experts that the tuned one took, and it is checked separately that by the
// scalar device's own router logits each such choice was right or a near-tie. No position is exempt.
void expect_agreement_with_scalar(const Model& model, const Device& device, const std::vector<int>& steps,
                                  CacheType cache = CacheType::f16);
void expect_agreement_with_scalar(const Model& model, const Partition& partition, const std::vector<int>& steps,
                                  CacheType cache = CacheType::f16);

// Expects errors within the tolerance of a tuned device that runs quantized weights.
void expect_quantized_tolerance(const std::vector<double>& errors, const Device& device,
                                CacheType cache = CacheType::f16);

}  // namespace kerf::test
