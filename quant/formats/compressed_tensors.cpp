// compressed-tensors, as llm-compressor writes it: `config_groups` give each set of modules its own scheme.
#include <algorithm>
#include <map>

#include "quant/formats/format.h"
#include "quant/formats/module_rules.h"
#include "quant/formats/scaled_matrix.h"
#include "quant/formats/settings.h"

namespace kerf {
namespace {

struct Scheme {
    bool integer = true, symmetric = true;
    int bits = 8;
    BlockSize block;  // what shares a scale
};

BlockSize block_of(const Json& weights) {
    const std::string strategy =
        lowercase_setting(weights, "strategy", weights["group_size"].is_null() ? "tensor" : "group");
    if (strategy == "tensor") return {-1, -1};
    if (strategy == "channel") return {1, -1};
    if (strategy == "group" || strategy == "tensor_group") return {1, size_setting(weights, "group_size")};
    if (strategy == "block") return block_setting(weights, "block_structure");
    throw unsupported_setting("strategy", strategy, "tensor, channel, group, tensor_group and block");
}

Scheme read_scheme(const Json& weights) {
    const std::string type = lowercase_setting(weights, "type", "int");
    if (type != "int" && type != "float") throw unsupported_setting("type", type, "int and float");
    const Scheme scheme{type == "int", flag_setting(weights, "symmetric", true), bits_setting(weights, "num_bits", 8),
                        block_of(weights)};
    if (!scheme.integer && scheme.bits != 4 && scheme.bits != 8)
        throw unsupported_setting("floats of num_bits", std::to_string(scheme.bits), "FP4 and FP8");
    if (!scheme.integer && !scheme.symmetric)
        throw unsupported_setting("floats with", "zero points", "only symmetric ones");
    return scheme;
}

// Which of these a module has shows in its tensors, so the name is only checked.
void expect_known_format(const Json& settings) {
    constexpr std::string_view known[] = {"pack-quantized",  "int-quantized",        "float-quantized",
                                          "naive-quantized", "mxfp4-pack-quantized", "nvfp4-pack-quantized",
                                          "mxfp8-quantized", "mixed-precision",      "dense"};
    const std::string format = lowercase_setting(settings, "format", "dense");
    if (std::ranges::find(known, format) == std::end(known))
        throw unsupported_setting("format", format,
                                  "the pack-, int-, float- and naive-quantized, mxfp4, nvfp4 and mxfp8 formats");
}

// Adds 2^(bits-1) to signed bytes. Returns the OR of the results, which shows whether all of them fit.
KERF_VECTORIZED uint8_t make_unsigned(const uint8_t* __restrict in, size_t count, int bits, uint8_t* __restrict out) {
    uint8_t all = 0;
    for (size_t i = 0; i < count; ++i) all |= out[i] = static_cast<uint8_t>(in[i] + (1 << (bits - 1)));
    return all;
}

// A signed byte for each value, `width` of them for every `block_rows` rows.
ByteRows signed_rows(const StoredTensor& tensor, int bits, size_t width, int block_rows) {
    return [=](int first, int count, uint8_t* out) {
        for (int row = first; row < first + count; ++row, out += width)
            if (make_unsigned(tensor.bytes(row / block_rows * width, width).data(), width, bits, out) >> bits != 0)
                throw Error(Status::bad_file, "tensor {} holds values beyond the {} bits that the config gives it",
                            tensor.name, bits);
    };
}

// Zero points [rows, groups] are packed down the columns, unlike the weights.
ByteRows packed_zeros(const StoredTensor& tensor, Packing packing, size_t groups) {
    return [=](int first, int count, uint8_t* out) {
        const std::span<const uint8_t> words = tensor.bytes();
        for (int row = first; row < first + count; ++row)
            for (size_t group = 0; group < groups; ++group)
                *out++ = packing.code(row, [&](size_t index) { return word_at(words, index * groups + group); });
    };
}

// The tensors of one matrix, whose names begin with `stem`. Those of an expert are its slices of a stack.
struct Parts {
    TensorTable& tensors;
    std::string stem;
    int index = 0, count = 1;

    bool has(const char* suffix) const { return tensors.has(stem + suffix); }
    StoredTensor take(const char* suffix) const { return tensors.take(stem + suffix).slice(index, count); }
};

void expect(const StoredTensor& tensor, std::string_view dtype, const TensorShape& shape) {
    tensor.expect_dtype({dtype});
    tensor.expect_shape(shape);
}

// Early versions saved zero points for symmetric schemes too.
void ignore_zeros_of_symmetric(const Parts& parts) {
    if (!parts.has("_zero_point")) return;
    const StoredTensor zeros = parts.take("_zero_point");
    if (!std::ranges::all_of(zeros.bytes(), [](uint8_t byte) { return byte == 0; }))
        throw Error(Status::bad_file, "tensor {} holds zero points, but the config says that it is symmetric",
                    zeros.name);
}

// An index that was never set is filled with -1.
void take_group_index(const Parts& parts, Grouping& grouping) {
    if (!parts.has("_g_idx")) return;
    const StoredTensor index = parts.take("_g_idx");
    if (!std::ranges::all_of(index.bytes(), [](uint8_t byte) { return byte == 0xff; })) grouping.set_index(index);
}

WeightPtr integer_weight(const Parts& parts, const LinearModule& module, const Scheme& scheme) {
    ScaledMatrix matrix{.module = module,
                        .bits = scheme.bits,
                        .grouping = Grouping::of(module.inputs, scheme.block.cols),
                        .scales = parts.take("_scale"),
                        .block_rows = scheme.block.rows < 0 ? module.rows : scheme.block.rows};
    Packing packing{scheme.bits};
    if (parts.has("_packed")) {
        // Up to version 0.17, no code straddled two words. Only the shape tells.
        const StoredTensor& codes = matrix.codes = parts.take("_packed");
        packing.padded = !codes.has_shape({module.rows, packing.words(module.inputs)}) &&
                         codes.has_shape({module.rows, Packing{scheme.bits, true}.words(module.inputs)});
        expect(codes, "I32", {module.rows, packing.words(module.inputs)});
        matrix.read_codes = packed_rows(module, codes, packing);
    } else {
        matrix.codes = parts.take("");
        expect(matrix.codes, "I8", {module.rows, module.inputs});
        matrix.read_codes = signed_rows(matrix.codes, scheme.bits, module.inputs, 1);
    }
    take_group_index(parts, matrix.grouping);
    if (scheme.symmetric) return scaled_weight(std::move(matrix));

    const int groups = matrix.grouping.count();
    const StoredTensor zeros = parts.take("_zero_point");
    zeros.expect_dtype({"I32", "I8"});
    if (zeros.dtype == "I32" && matrix.block_rows == 1) {
        zeros.expect_shape({packing.words(module.rows), groups});
        matrix.read_zeros = packed_zeros(zeros, packing, groups);
    } else {
        expect(zeros, "I8", {ceil_div<int64_t>(module.rows, matrix.block_rows), groups});
        matrix.read_zeros = signed_rows(zeros, scheme.bits, groups, matrix.block_rows);
    }
    return scaled_weight(std::move(matrix));
}

WeightPtr float_weight(const Parts& parts, const LinearModule& module, const Scheme& scheme) {
    const StoredTensor scales = parts.take("_scale");
    if (scheme.bits == 8) return e4m3_weight(module, parts.take(""), scales, scheme.block.rows, scheme.block.cols);
    const StoredTensor codes = parts.take("_packed");
    if (scheme.block.cols == 32) return mxfp4_weight(module, codes, scales);
    if (scheme.block.cols != 16)
        throw unsupported_setting("FP4 with group_size", std::to_string(scheme.block.cols),
                                  "16 (NVFP4) and 32 (MXFP4)");
    return nvfp4_weight(module, codes, scales, parts.take("_global_scale"), /*divides=*/true);
}

WeightPtr weight_of(const Parts& parts, const LinearModule& module, const Scheme& scheme) {
    parts.tensors.ignore(parts.stem + "_shape");  // the model's config has said it
    if (scheme.symmetric) ignore_zeros_of_symmetric(parts);
    return scheme.integer ? integer_weight(parts, module, scheme) : float_weight(parts, module, scheme);
}

class CompressedTensors final : public Format {
public:
    explicit CompressedTensors(const Json& quantization) {
        expect_known_format(quantization);
        if (is_set(quantization["transform_config"]))
            throw unsupported_setting("a", "transform_config", "only weights that are not rotated");
        if (const std::string sparse = lowercase_setting(quantization["sparsity_config"], "format", "dense");
            sparse != "dense")
            throw unsupported_setting("the sparse format", sparse, "only dense weights");
        if (quantization["config_groups"].is_null()) return;

        std::map<std::string, size_t> patterns;  // they are tried in alphabetical order
        for (const auto& [name, group] : quantization["config_groups"].object("quantization_config: config_groups")) {
            const std::string what = text("quantization_config: config_groups.{:.100}", name);
            group.object(what);
            rounds_activations_ |= is_set(group["input_activations"]) || is_set(group["output_activations"]);
            if (group["weights"].is_null()) continue;
            expect_known_format(group);
            for (const Json& target : group["targets"].array(what + ".targets")) {
                const std::string& module = target.string(what + ".targets");
                if (module.starts_with("re:")) {
                    patterns.emplace(module.substr(3), schemes_.size());
                } else if (module == "Linear" || module == "Embedding") {
                    classes_.emplace(module, schemes_.size());
                } else {
                    rules_.add_name(module, schemes_.size());
                }
            }
            schemes_.push_back(read_scheme(group["weights"]));
        }
        for (const auto& [pattern, scheme] : patterns) rules_.add_pattern(pattern, true, scheme);
    }

    WeightPtr matrix(TensorTable& tensors, const LinearModule& module) const override {
        return weight_of({tensors, module.name + ".weight"}, module, scheme_of(module.name));
    }

    // llm-compressor gives each expert a module, but some publishers keep the stack: `gate_up_proj_packed` and so on.
    std::vector<WeightPtr> stack(TensorTable& tensors, const LinearModule& module, int count) const override {
        const Scheme& scheme = scheme_of(module.name);
        return each_expert(count, [&](int expert) {
            return weight_of({tensors, module.name, expert, count}, module.expert(expert), scheme);
        });
    }

    bool rounds_activations() const override { return rounds_activations_; }

private:
    const Scheme& scheme_of(const std::string& module) const {
        if (schemes_.size() == 1) return schemes_[0];
        if (const std::optional<size_t> rule = rules_.find(module)) return schemes_[*rule];
        const auto by_class = classes_.find(module.ends_with("embed_tokens") ? "Embedding" : "Linear");
        if (by_class == classes_.end())
            throw Error(Status::bad_file,
                        "{} is quantized, but none of the config_groups in quantization_config targets it", module);
        return schemes_[by_class->second];
    }

    std::vector<Scheme> schemes_;
    ModuleRules rules_;
    std::map<std::string, size_t> classes_;
    bool rounds_activations_ = false;
};

}  // namespace

FormatPtr compressed_tensors_format(const Json& quantization) {
    return std::make_unique<CompressedTensors>(quantization);
}

}  // namespace kerf
