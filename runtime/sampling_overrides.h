// What a user may change about sampling, whether through a flag, a field of a request or a C struct.
#pragma once

#include <optional>

#include "ggml/graph/step.h"

namespace kerf {

// Each front end checks its values against these, and words the refusal.
constexpr float kMaxTemperature = 100, kMaxAddedPenalty = 10, kMinRepeatPenalty = 0.01F, kMaxRepeatPenalty = 100;

struct SamplingOverrides {
    std::optional<float> temperature, top_p, min_p;
    std::optional<int> top_k;  // 0 or less keeps all
    std::optional<float> presence_penalty, frequency_penalty, repeat_penalty;
    std::optional<int> repeat_last_n;  // the tokens that repeat_penalty covers: -1 is all, and 0 none
    std::optional<uint64_t> seed;

    Sampling applied_to(Sampling sampling) const;
};

// The same settings with a seed of their own, for a reply whose user names none.
Sampling with_new_seed(Sampling sampling);

}  // namespace kerf
