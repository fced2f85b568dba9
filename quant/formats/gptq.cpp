// GPTQ: codes packed down each column of qweight [inputs, rows], zero points along each row of qzeros [groups, rows].
#include "quant/formats/format.h"
#include "quant/formats/integer_layouts.h"
#include "quant/formats/module_rules.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

ByteRows gptq_codes(const StoredTensor& tensor, Packing packing, int inputs) {
    return [=](int first, int count, uint8_t* out) {
        const size_t words = packing.words(inputs);
        std::vector<uint8_t> rows(count * words * 4);
        gather_columns(tensor, 4, words, first, count, rows.data());
        packing.unpack(rows.data(), words * 4, count, inputs, out);
    };
}

// Where fields tile a word, producers of version 1 subtract their ones from the word as a whole, so that a zero point
// of 0 borrows from its neighbour; adding them back to the word undoes that. Other widths wrap field by field.
ByteRows gptq_zeros(const StoredTensor& tensor, Packing packing, size_t groups, StoredZeros stored) {
    const uint32_t mask = (1U << packing.bits) - 1, one = stored == StoredZeros::minus_one ? 1 : 0;
    const bool tiles = 32 % packing.bits == 0;
    const uint32_t per_word = tiles ? one * (UINT32_MAX / mask) : 0, per_field = tiles ? 0 : one;
    return [=, line_bytes = tensor.size / groups](int first, int count, uint8_t* out) {
        for (size_t group = 0; group < groups; ++group) {
            const std::span<const uint8_t> line = tensor.bytes(group * line_bytes, line_bytes);
            const auto word = [&](size_t index) { return word_at(line, index) + per_word; };
            for (int row = 0; row < count; ++row)
                out[row * groups + group] = (packing.code(first + row, word) + per_field) & mask;
        }
    };
}

class Gptq final : public Format {
public:
    explicit Gptq(const Json& quantization) : scheme_(IntegerScheme::read(quantization)) {
        const std::string version =
            lowercase_setting(quantization, "checkpoint_format", lowercase_setting(quantization, "format", "gptq"));
        if (version != "gptq" && version != "gptq_v2")
            throw unsupported_setting("checkpoint_format", version, "gptq and gptq_v2");
        if (flag_setting(quantization, "is_marlin_format", false))
            throw unsupported_setting("checkpoint_format", "marlin", "gptq and gptq_v2");
        if (const std::string words = lowercase_setting(quantization, "pack_dtype", "int32"); words != "int32")
            throw unsupported_setting("pack_dtype", words, "int32");
        if (is_set(quantization["rotation"]))
            throw unsupported_setting("a", "rotation", "only weights that are not rotated");
        stored_ = version == "gptq" ? StoredZeros::minus_one : StoredZeros::exact;

        if (quantization["dynamic"].is_null()) return;
        for (const auto& [pattern, settings] : quantization["dynamic"].object("quantization_config: dynamic")) {
            if (pattern.starts_with("-:")) continue;
            rules_.add_pattern(pattern.substr(pattern.starts_with("+:") ? 2 : 0), true, overrides_.size());
            overrides_.push_back(few_settings(settings));
        }
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        const std::optional<size_t> rule = rules_.find(module.name);
        const IntegerScheme scheme = rule ? scheme_.overridden(overrides_[*rule]) : scheme_;
        // GPTQModel stores these widths as bit planes, in tensors of the same shapes.
        if (scheme.bits > 4 && scheme.bits < 8)
            throw unsupported_setting("bits", std::to_string(scheme.bits), "GPTQ of 2, 3, 4 and 8 bits");
        return gptq_weight(tensors, module, scheme, stored_);
    }

private:
    IntegerScheme scheme_;
    StoredZeros stored_ = StoredZeros::minus_one;
    ModuleRules rules_;
    std::vector<Json> overrides_;
};

}  // namespace

WeightPtr gptq_weight(TensorTable& tensors, const LinearModule& module, const IntegerScheme& scheme,
                      StoredZeros stored) {
    const Packing packing{scheme.bits};
    ScaledMatrix matrix{.module = module, .grouping = Grouping::of(module.inputs, scheme.group_size)};
    const int groups = matrix.grouping.count();
    matrix.codes = tensors.take(module.name + ".qweight", {"I32"}, {packing.words(module.inputs), module.rows});
    matrix.read_codes = gptq_codes(matrix.codes, packing, module.inputs);
    const StoredTensor& zeros = tensors.take(module.name + ".qzeros", {"I32"}, {groups, packing.words(module.rows)});
    // The index itself says whether the inputs are shuffled. `desc_act` is asked only if it cannot be read.
    const std::string index = module.name + ".g_idx";
    tensors.ignore(index);
    if (tensors.has(index) && (tensors.has_data() || scheme.act_order)) matrix.grouping.set_index(tensors.at(index));
    if (scheme.symmetric) stored = StoredZeros::exact;  // they are only checked, and as they stand
    return qweight_matrix(tensors, std::move(matrix), scheme, zeros, gptq_zeros(zeros, packing, groups, stored));
}

FormatPtr gptq_format(const Json& quantization) { return std::make_unique<Gptq>(quantization); }

}  // namespace kerf
