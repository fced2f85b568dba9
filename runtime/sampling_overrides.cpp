#include "runtime/sampling_overrides.h"

#include <algorithm>
#include <random>

namespace kerf {

Sampling SamplingOverrides::applied_to(Sampling sampling) const {
    sampling.temperature = temperature.value_or(sampling.temperature);
    sampling.top_k = std::max(top_k.value_or(sampling.top_k), 0);
    sampling.top_p = top_p.value_or(sampling.top_p);
    sampling.min_p = min_p.value_or(sampling.min_p);
    sampling.presence_penalty = presence_penalty.value_or(sampling.presence_penalty);
    sampling.frequency_penalty = frequency_penalty.value_or(sampling.frequency_penalty);
    sampling.repeat_penalty = repeat_last_n == 0 ? 1 : repeat_penalty.value_or(sampling.repeat_penalty);
    sampling.repeat_window = std::max(repeat_last_n.value_or(sampling.repeat_window), 0);
    sampling.seed = seed.value_or(sampling.seed);
    return sampling;
}

Sampling with_new_seed(Sampling sampling) {
    sampling.seed = std::random_device()();
    return sampling;
}

}  // namespace kerf
