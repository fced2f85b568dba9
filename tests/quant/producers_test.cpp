// Every decoder against its producer's own package. tests/tools/make_format_fixtures.py wrote the fixtures.
#include <cmath>

#include "base/numeric.h"
#include "ggml/weights/grids.h"
#include "tests/quant/files.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

class Fixture {
public:
    explicit Fixture(const std::string& name)
        : expected(read_json(kFormatFixtures / name / "expected.json")),
          checkpoint(Checkpoint::open(fixture_model(name))) {}

    // One matrix, or a stack's.
    std::vector<WeightPtr> weights(const std::string& name) const {
        std::vector<int> shape;
        for (const Json& axis : expected[name]["shape"].array(name)) shape.push_back(axis.integer(name));
        EXPECT_TRUE(shape.size() == 3 ? checkpoint->has_stack(name) : checkpoint->has_matrix(name)) << name;
        if (shape.size() == 3) return checkpoint->stack(name, shape[0], shape[1], shape[2], false);
        return {checkpoint->matrix(name, shape[0], shape[1])};
    }

    std::vector<WeightPtr> all_weights() const {
        std::vector<WeightPtr> all;
        for (const auto& member : expected.object(""))
            for (WeightPtr& weight : weights(member.first)) all.push_back(std::move(weight));
        return all;
    }

    Json expected;
    std::unique_ptr<Checkpoint> checkpoint;
};

double probe(int input) { return (1 + std::fmod(input * 0.6180339887498949, 1)) * (input % 3 == 0 ? -1 : 1); }

float stored_as(Scales type, float scale) {
    switch (type) {
        case Scales::f32: return scale;
        case Scales::bf16: return from_bf16(to_bf16(scale));
        case Scales::e4m3: return from_e4m3(to_e4m3(scale));
        case Scales::e8m0: return std::exp2(std::round(std::log2(scale)));
        default: return from_f16(to_f16(scale));
    }
}

class EveryProducer : public ::testing::TestWithParam<std::string> {};

TEST_P(EveryProducer, DecodesToTheProducersWeightsAndUsesEveryTensor) {
    const Fixture fixture(GetParam());
    for (const auto& [name, expected] : fixture.expected.object("")) {
        const Json::Array& products = expected["products"].array(name);
        size_t at = 0;
        for (const WeightPtr& weight : fixture.weights(name)) {
            const std::vector<float> matrix = dequantize(*weight);
            for (int row = 0; row < weight->rows(); ++row) {
                double product = 0, square = 0;
                for (int input = 0; input < weight->inputs(); ++input) {
                    const double term = matrix[row * weight->inputs() + input] * probe(input);
                    product += term;
                    square += term * term;
                }
                // The two sides may round each weight to f32 in a different order. One step of an 8-bit code in a row
                // of 3,000 would be a hundred times as much.
                ASSERT_NEAR(product, products.at(at++).number(name), 1e-6 * std::sqrt(square))
                    << weight->name() << " row " << row;
            }
        }
        EXPECT_EQ(at, products.size()) << name;
    }
    EXPECT_EQ(fixture.checkpoint->unused(), std::vector<std::string>());
}

TEST_P(EveryProducer, AnyStripEqualsThoseRowsOfTheWhole) {
    for (const WeightPtr& weight : Fixture(GetParam()).all_weights()) {
        WeightRows whole, strip;
        weight->read(0, weight->rows(), whole);
        std::vector<float> want(weight->cols()), got(weight->cols());
        for (int first = 1; first < weight->rows(); first += 3) {
            weight->read(first, std::min(11, weight->rows() - first), strip);
            for (int row = 0; row < strip.rows; ++row) {
                whole.dequantize(first + row, want.data());
                strip.dequantize(row, got.data());
                ASSERT_EQ(got, want) << weight->name() << " row " << first + row;
            }
        }
    }
}

// Backends pack the fields into the widths that the type states, so anything wider would be lost.
TEST_P(EveryProducer, FieldsFitTheirType) {
    for (const WeightPtr& weight : Fixture(GetParam()).all_weights()) {
        WeightRows rows;
        weight->read(0, weight->rows(), rows);
        if (is_grid(rows.type.codes)) {
            for (size_t at = 0; at < rows.codes.size(); at += kOctetCols)
                for (const uint16_t index : load_unaligned<GridOctet>(&rows.codes[at]).indices)
                    ASSERT_LT(index, 1 << grid_shape(rows.type.codes).index_bits) << weight->name();
            for (const int8_t sub : rows.sub_scales) ASSERT_EQ(sub & ~30, 1) << weight->name();
        } else {
            for (const uint8_t code : rows.codes)
                ASSERT_LT(code, int64_t{1} << code_bits(rows.type.codes)) << weight->name();
        }
        for (const auto& plane : {rows.scales, rows.minimums})
            for (const float scale : plane) ASSERT_EQ(stored_as(rows.type.scales, scale), scale) << weight->name();
    }
}

INSTANTIATE_TEST_SUITE_P(Formats, EveryProducer,
                         ::testing::Values("gguf", "gguf_small", "gptq", "gptq_v2", "auto_round",
                                           "auto_round_auto_gptq", "auto_round_gptqmodel", "auto_round_auto_awq", "awq",
                                           "compressed_tensors", "compressed_tensors_0_16", "mxfp4", "fp8_block",
                                           "fp8_tensor", "modelopt"),
                         [](const auto& each) { return each.param; });

TEST(Formats, EveryVectorOfEveryGridIsThatOfTheGgufPackage) {
    const Json expected = read_json(kFormatFixtures / "gguf_small" / "grids.json");
    for (const auto& [name, codes] : {std::pair{"IQ1_S", Codes::iq1},
                                      {"IQ2_XXS", Codes::iq2_xxs},
                                      {"IQ2_XS", Codes::iq2_xs},
                                      {"IQ2_S", Codes::iq2_s},
                                      {"IQ3_XXS", Codes::iq3_xxs},
                                      {"IQ3_S", Codes::iq3_s}}) {
        const GridShape shape = grid_shape(codes);
        const bool shifted = codes == Codes::iq1;  // in eighths, and with each shift in turn
        double product = 0;
        for (int index = 0; index < 1 << (shape.index_bits - shifted); ++index) {
            const GridOctet octet{.indices = {static_cast<uint16_t>(index)}};
            float values[kOctetCols];
            decode_octets(codes, reinterpret_cast<const uint8_t*>(&octet), kOctetCols, values);
            for (int col = 0; col < shape.length; ++col)
                product += (shifted ? (values[col] - 1) / 8 : values[col]) * probe(index * shape.length + col);
        }
        EXPECT_NEAR(product, expected[name].number(name), 1e-6) << name;
    }
}

TEST(Formats, EachWeightTakesTheMostCompactTypeThatHoldsIt) {
    struct Case {
        const char *fixture, *module, *type;
        int cols;
        bool reordered;
    };
    for (const Case& each : std::initializer_list<Case>{
             {"gptq", "model.short_last_group", "int4 g128 f16", 160, false},
             {"gptq", "model.act_order", "int4 g64 f16+zero", 160, true},
             {"gptq", "model.per_channel", "int4", 96, false},
             {"gptq", "model.per_channel_zero_points", "int4 g256 f16+zero", 288, false},
             {"auto_round", "model.language_model.layers.0.group_48", "int4 g16 f16+zero", 128, false},
             {"auto_round", "model.language_model.layers.0.group_24", "int4 g32 f16+zero", 5 * 32 + 8, true},
             {"auto_round", "model.language_model.layers.0.symmetric_bits_7", "int8 g32 f16", 64, false},
             {"compressed_tensors", "model.w4_group_512", "int4 g256 bf16", 1024, false},
             {"compressed_tensors", "model.fp8_tensor", "e4m3", 45, false},
             {"compressed_tensors", "model.mxfp8", "e4m3 g32 bf16", 96, false},
             {"compressed_tensors", "model.mxfp4", "e2m1 g32 e8m0", 2880, false},
             {"compressed_tensors", "model.nvfp4", "e2m1 g16 e4m3", 80, false},
             {"fp8_block", "model.ragged", "e4m3 g128 f32", 133, false},
         }) {
        const WeightPtr weight = Fixture(each.fixture).weights(each.module)[0];
        EXPECT_EQ(weight->type().name(), each.type) << each.module;
        EXPECT_EQ(weight->cols(), each.cols) << each.module;
        EXPECT_EQ(weight->reordered(), each.reordered) << each.module;
    }
}

}  // namespace
}  // namespace kerf::test
