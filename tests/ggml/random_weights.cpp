#include "tests/ggml/random_weights.h"

namespace kerf::test {

const std::vector<WeightType>& all_weight_types() {
    static const std::vector<WeightType> types = [] {
        std::vector<WeightType> valid;
        for (int codes = 0; codes <= static_cast<int>(kLastCodes); ++codes)
            for (int scales = 0; scales <= static_cast<int>(Scales::two_level); ++scales)
                for (const Offsets offsets : {Offsets::none, Offsets::zero_point, Offsets::minimum})
                    for (int group = scales ? kMinGroup : kSuperGroup; group <= kSuperGroup; group *= 2)
                        if (const WeightType type{static_cast<Codes>(codes), static_cast<Scales>(scales), offsets,
                                                  group};
                            type.valid())
                            valid.push_back(type);
        return valid;
    }();
    return types;
}

}  // namespace kerf::test
