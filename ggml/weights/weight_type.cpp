#include "ggml/weights/weight_type.h"

#include <array>
#include <bit>

#include "base/text.h"

namespace kerf {

bool WeightType::valid() const {
    if (group < kMinGroup || group > kSuperGroup || !std::has_single_bit(static_cast<unsigned>(group))) return false;
    if (offsets != Offsets::none && (!is_integer(codes) || scales == Scales::none)) return false;
    if (is_float(codes)) return scales == Scales::none;
    if (codes == Codes::binary || codes == Codes::ternary) return scales == Scales::f16;
    if (is_grid(codes)) {
        const int usual_group = codes == Codes::iq2_xs || codes == Codes::iq2_s ? 16 : 32;
        return scales == Scales::two_level && (group == usual_group || (codes == Codes::iq1 && group == 16));
    }
    if ((codes == Codes::e2m1) != (scales == Scales::e8m0 || scales == Scales::e4m3)) return false;
    if (scales != Scales::two_level) return offsets != Offsets::minimum || scales == Scales::f16;
    if (group > 32) return false;
    if (offsets == Offsets::minimum) return codes == Codes::int2 || codes == Codes::int4 || codes == Codes::int5;
    return offsets == Offsets::none && (codes == Codes::int3 || codes == Codes::int6 || codes == Codes::iq4);
}

std::string WeightType::name() const {
    constexpr std::array code_names = {"f32",  "f16",     "bf16",   "int2",  "int3",    "int4",   "int5",
                                       "int6", "int8",    "e2m1",   "iq4",   "e4m3",    "binary", "ternary",
                                       "iq1",  "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"};
    constexpr std::array scale_names = {"", "f16", "bf16", "f32", "e8m0", "e4m3", "k"};
    constexpr std::array offset_names = {"", "+zero", "+min"};
    const char* code = code_names[static_cast<size_t>(codes)];
    if (scales == Scales::none) return code;
    return text("{} g{} {}{}", code, group, scale_names[static_cast<size_t>(scales)],
                offset_names[static_cast<size_t>(offsets)]);
}

}  // namespace kerf
