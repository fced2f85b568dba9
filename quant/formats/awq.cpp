// AWQ's GEMM layout: qweight [inputs, rows / 8] and qzeros [groups, rows / 8], eight rows to a word.
#include "quant/formats/format.h"
#include "quant/formats/integer_layouts.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

constexpr int kRowsPerWord = 8;

KERF_VECTORIZED void take_nibble(const uint32_t* __restrict words, size_t count, int nibble, uint8_t* __restrict out) {
    for (size_t i = 0; i < count; ++i) out[i] = words[i] >> (4 * nibble) & 15;
}

// A word holds its four even rows, then its four odd ones.
ByteRows awq_rows(const StoredTensor& tensor, size_t lines) {
    return [=](int first, int count, uint8_t* out) {
        const int first_word = first / kRowsPerWord, words = (first + count - 1) / kRowsPerWord + 1 - first_word;
        std::vector<uint32_t> columns(words * lines);
        gather_columns(tensor, 4, lines, first_word, words, columns.data());
        for (int row = first; row < first + count; ++row, out += lines)
            take_nibble(&columns[(row / kRowsPerWord - first_word) * lines], lines,
                        row % kRowsPerWord / 2 + row % 2 * 4, out);
    };
}

class Awq final : public Format {
public:
    // Early side files spell `bits` and `group_size` otherwise.
    explicit Awq(const Json& quantization)
        : scheme_{bits_setting(quantization, quantization["w_bit"].is_null() ? "bits" : "w_bit"),
                  size_setting(quantization, quantization["q_group_size"].is_null() ? "group_size" : "q_group_size"),
                  !flag_setting(quantization, "zero_point", true)} {
        for (const char* key : {"version", "format"})
            if (const std::string layout = lowercase_setting(quantization, key, "gemm"); layout != "gemm")
                throw unsupported_setting(key, layout, "AWQ's gemm layout");
        if (lowercase_setting(quantization, "backend", "") == "llm-awq")
            throw unsupported_setting("backend", "llm-awq", "AWQ's gemm layout");
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        return awq_weight(tensors, module, scheme_);
    }

private:
    IntegerScheme scheme_;
};

}  // namespace

WeightPtr awq_weight(TensorTable& tensors, const LinearModule& module, const IntegerScheme& scheme) {
    if (scheme.bits != 4) throw unsupported_setting("bits", std::to_string(scheme.bits), "AWQ of 4 bits");
    ScaledMatrix matrix{.module = module, .grouping = Grouping::of(module.inputs, scheme.group_size)};
    const int groups = matrix.grouping.count();
    const int64_t words = ceil_div<int64_t>(module.rows, kRowsPerWord);
    matrix.codes = tensors.take(module.name + ".qweight", {"I32"}, {module.inputs, words});
    matrix.read_codes = awq_rows(matrix.codes, module.inputs);
    const StoredTensor& zeros = tensors.take(module.name + ".qzeros", {"I32"}, {groups, words});
    return qweight_matrix(tensors, std::move(matrix), scheme, zeros, awq_rows(zeros, groups));
}

FormatPtr awq_format(const Json& quantization) { return std::make_unique<Awq>(quantization); }

}  // namespace kerf
