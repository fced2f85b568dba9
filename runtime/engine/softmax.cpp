#include "runtime/engine/softmax.h"

#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "quant/decoding.h"

namespace kerf {
namespace {

// Each lane keeps a result of its own, which lets the compiler vectorize without reordering anything.
constexpr size_t kLanes = 32;

template <class T, class Fold>
std::array<T, kLanes> fold_in_lanes(std::span<const float> values, T first, Fold fold) {
    std::array<T, kLanes> lanes;
    lanes.fill(first);
    for (; values.size() >= kLanes; values = values.subspan(kLanes))
        for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = fold(lanes[lane], values[lane]);
    for (size_t lane = 0; lane < values.size(); ++lane) lanes[lane] = fold(lanes[lane], values[lane]);
    return lanes;
}

// For x <= 0, within 3e-7 of its value. Unlike std::exp it vectorizes, and has no slow path for results that underflow:
// they stop at e^-80, which no sum with a 1 in it notices. The range reduction and its constants are those of
// Cephes' expf.
float exp_of_negative(float x) {
    constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
    x = x < -80 ? -80 : x;
    const int power = static_cast<int>(x * kLog2E - 0.5F);
    const auto whole = static_cast<float>(power);
    const float r = x - whole * kLn2High - whole * kLn2Low;  // within ln(2) / 2 of zero
    const float tail = 1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720)));
    return (1 + r * (1 + r * (0.5F + r * tail))) * float_from_bits(static_cast<uint32_t>(power + 127) << 23);
}

KERF_VECTORIZED float largest_of(std::span<const float> values) {
    return std::ranges::max(fold_in_lanes(values, values[0], [](float most, float x) { return x > most ? x : most; }));
}

KERF_VECTORIZED double sum_of_exps(std::span<const float> values, float largest) {
    const auto sums =
        fold_in_lanes(values, 0.0, [=](double sum, float x) { return sum + exp_of_negative(x - largest); });
    return total_of(sums);
}

}  // namespace

double log_sum_exp(std::span<const float> logits) {
    const float largest = largest_of(logits);
    return largest + std::log(sum_of_exps(logits, largest));
}

}  // namespace kerf
