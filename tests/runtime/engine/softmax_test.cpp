#include "runtime/engine/softmax.h"

#include <algorithm>
#include <cmath>

#include "tests/models/tensors.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

double in_f64(const std::vector<float>& logits) {
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
    return largest + std::log(sum);
}

TEST(LogSumExp, MatchesTheFormulaAtRaggedSizesAndAnySpread) {
    for (const int size : {1, 2, 31, 32, 33, 1000, 262147}) {
        for (const double spread : {0.0, 0.3, 3.0, 30.0, 1000.0, 1e38}) {
            std::vector<float> logits = seeded_floats("logits", -5, spread, {size}).values;
            for (float& logit : logits) logit *= 1.2345F;  // so that they are not those of bf16
            EXPECT_NEAR(log_sum_exp(logits), in_f64(logits), 1e-6) << size << " logits within " << spread;
        }
    }
}

TEST(LogSumExp, LosesNoLongTailBesideOneLikelyToken) {
    for (const size_t likely : {0, 77, 262146}) {
        std::vector<float> logits(262147, -18);  // each is under half a last place of 1 in f32; together, 0.4%
        logits[likely] = 0;
        EXPECT_NEAR(log_sum_exp(logits), in_f64(logits), 1e-8);
    }
}

}  // namespace
}  // namespace kerf::test
