#include "quant/formats/integer_layouts.h"

#include <algorithm>

#include "quant/formats/settings.h"

namespace kerf {
namespace {

// A symmetric matrix's zero point is 2^(bits-1), and files of either GPTQ version are known that store it as the other
// version would. Anything but one such constant throughout means that the config does not describe the tensors.
void check_symmetric(const ByteRows& read_zeros, const std::string& tensor, int bits, size_t groups, int first,
                     int count) {
    std::vector<uint8_t> zeros((count + 1) * groups);
    read_zeros(0, 1, zeros.data());
    read_zeros(first, count, &zeros[groups]);
    const int midpoint = 1 << (bits - 1);
    if ((zeros[0] != midpoint && zeros[0] != midpoint - 1) || std::ranges::count(zeros, zeros[0]) != std::ssize(zeros))
        throw Error(Status::bad_file,
                    "tensor {} holds zero points other than {}, but the config says that it is symmetric", tensor,
                    midpoint);
}

// AutoGPTQ gave every layer a bias, of zeros where the model has none.
void ignore_zero_bias(TensorTable& tensors, const std::string& bias) {
    if (tensors.has(bias) && std::ranges::all_of(tensors.at(bias).bytes(), [](uint8_t byte) { return byte == 0; }))
        tensors.ignore(bias);
}

}  // namespace

IntegerScheme IntegerScheme::overridden(const Json& settings) const {
    return {bits_setting(settings, "bits", bits), size_setting(settings, "group_size", group_size),
            flag_setting(settings, "sym", symmetric),
            settings["desc_act"].is_bool() ? settings["desc_act"] == Json(true) : act_order};
}

IntegerScheme IntegerScheme::read(const Json& settings) {
    return IntegerScheme{bits_setting(settings, "bits")}.overridden(settings);
}

WeightPtr qweight_matrix(TensorTable& tensors, ScaledMatrix matrix, const IntegerScheme& scheme,
                         const StoredTensor& zeros, ByteRows read_zeros) {
    matrix.bits = scheme.bits;
    matrix.scales = tensors.take(matrix.module.name + ".scales");
    matrix.scales_transposed = true;
    ignore_zero_bias(tensors, matrix.module.name + ".bias");
    if (!scheme.symmetric) {
        matrix.read_zeros = std::move(read_zeros);
        return scaled_weight(std::move(matrix));
    }
    matrix.read_codes = [read_codes = std::move(matrix.read_codes), read_zeros = std::move(read_zeros),
                         name = zeros.name, bits = scheme.bits,
                         groups = matrix.grouping.count()](int first, int count, uint8_t* out) {
        check_symmetric(read_zeros, name, bits, groups, first, count);
        read_codes(first, count, out);
    };
    return scaled_weight(std::move(matrix));
}

}  // namespace kerf
