#include "tests/models/packers.h"

#include <cmath>

#include "base/numeric.h"
#include "base/text.h"

namespace kerf::test::pack {
namespace {

constexpr double kInt4Spread = 4.4, kInt8Spread = 73, kE2m1Spread = 2.9, kE4m3Spread = 230;  // of the codes below

template <class T>
struct Grid {
    int rows, cols;
    std::vector<T> cells;

    T at(int row, int col) const { return cells[static_cast<size_t>(row) * cols + col]; }
};

using Codes = Grid<uint8_t>;
using Floats = Grid<float>;

template <class Cell>
auto grid(int rows, int cols, Cell cell) {
    Grid<decltype(cell(0, 0))> result{rows, cols, {}};
    for (int row = 0; row < rows; ++row)
        for (int col = 0; col < cols; ++col) result.cells.push_back(cell(row, col));
    return result;
}

template <class From, class Function>
auto mapped(const Grid<From>& from, Function function) {
    return grid(from.rows, from.cols, [&](int row, int col) { return function(from.at(row, col)); });
}

template <class T>
Grid<T> transposed(const Grid<T>& from) {
    return grid(from.cols, from.rows, [&](int row, int col) { return from.at(col, row); });
}

Floats uniform(const std::string& name, double mean, double spread, int rows, int cols) {
    return {rows, cols, seeded_floats(name, mean, spread, {rows, cols}).values};
}

Codes codes_between(const std::string& name, int low, int high, int rows, int cols) {
    const std::string bytes = seeded_codes(name, "U8", {rows, cols}).bytes;
    return mapped(Codes{rows, cols, {bytes.begin(), bytes.end()}},
                  [&](uint8_t byte) { return static_cast<uint8_t>(low + byte % (high - low + 1)); });
}

// One for each block. They give unit gain to codes of that spread.
Floats scales_for(const std::string& name, double spread, int rows, int inputs, int block_rows, int block_cols) {
    const double mean = 1 / spread / std::sqrt(inputs);
    return uniform(name + ".scales", mean, mean / 2, ceil_div(rows, block_rows), ceil_div(inputs, block_cols));
}

FloatTensor tensor_of(const Floats& floats) { return {{floats.rows, floats.cols}, floats.cells}; }

FloatTensor scaled(const Floats& levels, const Floats& scales, int block_rows, int block_cols) {
    return tensor_of(grid(levels.rows, levels.cols, [&](int row, int col) {
        return levels.at(row, col) * scales.at(row / block_rows, col / block_cols);
    }));
}

template <class T>
StoredTensor raw(const char* dtype, const Grid<T>& from) {
    return {dtype,
            {from.rows, from.cols},
            {reinterpret_cast<const char*>(from.cells.data()), from.cells.size() * sizeof(T)}};
}

StoredTensor scalar(float value, const Shape& shape = {}) { return stored({shape, {value}}, "F32"); }

// Packs each row's codes of four bits, the first lowest unless `order` says which go where.
template <class Word>
Grid<Word> nibbles(const Codes& codes, std::string_view order = "01234567") {
    constexpr int kCount = 2 * sizeof(Word);
    return grid(codes.rows, codes.cols / kCount, [&](int row, int col) {
        Word word = 0;
        for (int i = 0; i < kCount; ++i) word |= Word{codes.at(row, col * kCount + order[i] - '0')} << (4 * i);
        return word;
    });
}

struct Int4 {
    Int4(const std::string& name, int rows, int inputs, int group, bool symmetric, bool shuffled = false)
        : codes(codes_between(name, 1, 15, rows, inputs)),
          scales(scales_for(name, kInt4Spread, rows, inputs, 1, group)),
          zeros(codes_between(name + ".zeros", symmetric ? 8 : 7, symmetric ? 8 : 9, rows, scales.cols)),
          groups(grid(1, inputs, [&](int, int col) { return shuffled ? col % scales.cols : col / group; })) {}

    FloatTensor values() const {
        return tensor_of(grid(codes.rows, codes.cols, [&](int row, int col) {
            const int group = groups.at(0, col);
            return static_cast<float>(codes.at(row, col) - zeros.at(row, group)) * scales.at(row, group);
        }));
    }

    Codes codes;
    Floats scales;
    Codes zeros;
    Grid<int32_t> groups;  // of each input
};

PackedMatrix as_gptq(const Int4& matrix) {
    const Codes less_one = mapped(matrix.zeros, [](uint8_t zero) { return static_cast<uint8_t>(zero - 1); });
    return {{{"qweight", raw("I32", transposed(nibbles<uint32_t>(matrix.codes)))},
             {"qzeros", raw("I32", nibbles<uint32_t>(transposed(less_one)))},
             {"scales", stored(tensor_of(transposed(matrix.scales)), "F16")}},
            matrix.values()};
}

PackedMatrix as_compressed(const Int4& matrix) {
    const Grid<int64_t> shape{1, 2, {matrix.codes.rows, matrix.codes.cols}};
    return {{{"weight_packed", raw("I32", nibbles<uint32_t>(matrix.codes))},
             {"weight_scale", stored(tensor_of(matrix.scales))},
             {"weight_shape", {"I64", {2}, raw("I64", shape).bytes}}},
            matrix.values()};
}

float from_e2m1(uint8_t code) {
    constexpr float kSizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return code < 8 ? kSizes[code] : -kSizes[code - 8];
}

// `factor` is for the whole matrix.
PackedMatrix nvfp4_with(const std::string& name, int rows, int inputs, const char* codes_part, float factor) {
    const Codes codes = codes_between(name, 0, 15, rows, inputs);
    const Codes scales = mapped(scales_for(name, kE2m1Spread, rows, inputs, 1, 16),
                                [&](float scale) { return to_e4m3(scale / factor); });
    const Floats products = mapped(scales, [&](uint8_t scale) { return from_e4m3(scale) * factor; });
    return {{{codes_part, raw("U8", nibbles<uint8_t>(codes))}, {"weight_scale", raw("F8_E4M3", scales)}},
            scaled(mapped(codes, from_e2m1), products, 1, 16)};
}

float nvfp4_factor(const std::string& name) { return uniform(name + ".factor", 3e-4, 1e-4, 1, 1).cells[0]; }

PackedMatrix e4m3_with(const std::string& name, int rows, int inputs, const char* scales_part, int block_rows,
                       int block_cols) {
    const Codes codes = mapped(uniform(name, 0, kE4m3Spread * std::sqrt(3), rows, inputs), to_e4m3);
    const Floats scales = scales_for(name, kE4m3Spread, rows, inputs, block_rows, block_cols);
    return {{{"weight", raw("F8_E4M3", codes)}, {scales_part, stored(tensor_of(scales), "F32")}},
            scaled(mapped(codes, from_e4m3), scales, block_rows, block_cols)};
}

}  // namespace

PackedMatrix gptq(const std::string& name, int rows, int inputs) {
    const Int4 matrix(name, rows, inputs, 32, /*symmetric=*/false, /*shuffled=*/true);
    PackedMatrix packed = as_gptq(matrix);
    packed.parts["g_idx"] = {"I32", {inputs}, raw("I32", matrix.groups).bytes};
    return packed;
}

PackedMatrix auto_round(const std::string& name, int rows, int inputs) {
    return as_gptq({name, rows, inputs, 128, /*symmetric=*/true});
}

PackedMatrix awq(const std::string& name, int rows, int inputs) {
    const Int4 matrix(name, rows, inputs, 64, /*symmetric=*/false);
    const auto words = [](const Codes& codes) { return raw("I32", nibbles<uint32_t>(transposed(codes), "02461357")); };
    return {{{"qweight", words(matrix.codes)},
             {"qzeros", words(matrix.zeros)},
             {"scales", stored(tensor_of(transposed(matrix.scales)), "F16")}},
            matrix.values()};
}

PackedMatrix w4a16(const std::string& name, int rows, int inputs) {
    return as_compressed({name, rows, inputs, 32, /*symmetric=*/true});
}

PackedMatrix w4a16_asymmetric(const std::string& name, int rows, int inputs) {
    const Int4 matrix(name, rows, inputs, 32, /*symmetric=*/false);
    PackedMatrix packed = as_compressed(matrix);
    packed.parts["weight_zero_point"] = raw("I32", transposed(nibbles<uint32_t>(transposed(matrix.zeros))));
    return packed;
}

PackedMatrix w8a8(const std::string& name, int rows, int inputs) {
    const auto codes =
        mapped(codes_between(name, 0, 255, rows, inputs), [](uint8_t code) { return static_cast<int8_t>(code); });
    const Floats scales = scales_for(name, kInt8Spread, rows, inputs, 1, inputs);
    return {{{"weight", raw("I8", codes)}, {"weight_scale", stored(tensor_of(scales))}},
            scaled(mapped(codes, [](int8_t code) { return static_cast<float>(code); }), scales, 1, inputs)};
}

PackedMatrix fp8_by_row(const std::string& name, int rows, int inputs) {
    return e4m3_with(name, rows, inputs, "weight_scale", 1, inputs);
}

PackedMatrix mxfp4(const std::string& name, int rows, int inputs) {
    const Codes codes = codes_between(name, 0, 15, rows, inputs);
    const Codes scales = mapped(scales_for(name, kE2m1Spread, rows, inputs, 1, 32),
                                [](float scale) { return static_cast<uint8_t>(127 + std::lround(std::log2(scale))); });
    return {{{"weight_packed", raw("U8", nibbles<uint8_t>(codes))}, {"weight_scale", raw("U8", scales)}},
            scaled(mapped(codes, from_e2m1), mapped(scales, from_e8m0), 1, 32)};
}

PackedMatrix nvfp4(const std::string& name, int rows, int inputs) {
    PackedMatrix packed = nvfp4_with(name, rows, inputs, "weight_packed", nvfp4_factor(name));
    packed.parts["weight_global_scale"] = scalar(1 / nvfp4_factor(name), {1});
    packed.parts["input_global_scale"] = scalar(100, {1});
    return packed;
}

PackedMatrix modelopt_nvfp4(const std::string& name, int rows, int inputs) {
    PackedMatrix packed = nvfp4_with(name, rows, inputs, "weight", nvfp4_factor(name));
    packed.parts["weight_scale_2"] = scalar(nvfp4_factor(name));
    packed.parts["input_scale"] = scalar(0.01F);
    return packed;
}

PackedMatrix modelopt_fp8(const std::string& name, int rows, int inputs) {
    PackedMatrix packed = e4m3_with(name, rows, inputs, "weight_scale", rows, inputs);
    packed.parts["weight_scale"].shape = {};
    packed.parts["input_scale"] = scalar(0.01F);
    return packed;
}

PackedMatrix fp8_blocks(const std::string& name, int rows, int inputs) {
    return e4m3_with(name, rows, inputs, "weight_scale_inv", 128, 128);
}

}  // namespace kerf::test::pack

namespace kerf::test {

std::map<Packer, Json> quantization_configs() {
    const auto parsed = [](const std::string& config) { return Json::parse(config, "a quantization config"); };
    const auto compressed = [&](const char* format, const char* weights) {
        return parsed(text(R"({{"quant_method": "compressed-tensors", "format": "{}", "ignore": ["lm_head"],
                                "config_groups": {{"group_0": {{"targets": ["Linear"], "weights": {{{}}}}}}}}})",
                           format, weights));
    };
    return {
        {pack::gptq,
         parsed(R"({"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": false, "desc_act": true})")},
        {pack::auto_round, parsed(R"({"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq",
                                      "bits": 4, "group_size": 128, "sym": true, "data_type": "int"})")},
        {pack::awq, parsed(R"({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"})")},
        {pack::w4a16, compressed("pack-quantized", R"("num_bits": 4, "group_size": 32)")},
        {pack::w4a16_asymmetric,
         compressed("pack-quantized", R"("num_bits": 4, "group_size": 32, "symmetric": false)")},
        {pack::w8a8, compressed("int-quantized", R"("num_bits": 8, "strategy": "channel")")},
        {pack::fp8_by_row, compressed("float-quantized", R"("num_bits": 8, "type": "float", "strategy": "channel")")},
        {pack::mxfp4, compressed("mxfp4-pack-quantized", R"("num_bits": 4, "type": "float", "group_size": 32)")},
        {pack::nvfp4, compressed("nvfp4-pack-quantized", R"("num_bits": 4, "type": "float", "group_size": 16)")},
        {pack::modelopt_nvfp4, parsed(R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})")},
        {pack::modelopt_fp8, parsed(R"({"quant_method": "modelopt", "quant_algo": "FP8"})")},
        {pack::fp8_blocks, parsed(R"({"quant_method": "fp8", "weight_block_size": [128, 128]})")}};
}

}  // namespace kerf::test
