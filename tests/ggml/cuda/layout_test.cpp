// The GPU's packer against the GPU's dequantizers, both running on the host.
#include "ggml/cuda/weights/dequantize.h"
#include "ggml/cuda/weights/grid_tables.h"
#include "ggml/cuda/weights/pack.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

// One tile, decoded as a warp would and scaled as an epilogue would: [16, padded columns].
std::vector<float> round_trip(const WeightRows& rows, cuda::Matrix& matrix) {
    matrix = cuda::packed_shape(*weight_from_rows("w", rows));
    std::vector<uint8_t> tile(matrix.tile_bytes, 0xff);
    cuda::pack_tile(matrix, rows, tile.data());
    matrix.tiles = tile.data();
    matrix.format.grids = cuda::grid_tables().data();
    std::vector<float> decoded(static_cast<size_t>(cuda::kTileRows) * matrix.cols());
    for (int k_tile = 0; k_tile < matrix.k_tiles; ++k_tile) {
        for (int lane = 0; lane < 32; ++lane) {
            cuda::Fragment fragment{};
            cuda::dequantize(matrix, 0, k_tile, lane, fragment);
            for (int i = 0; i < 32; ++i) {
                const int row = lane / 4 + i / 16 * 8, col = cuda::operand_column(k_tile * 64 + lane % 4 * 16 + i % 16);
                decoded[row * matrix.cols() + col] =
                    from_f16(fragment.pair[i / 16][i % 16 / 2] >> i % 2 * 16) * *matrix.factor(row);
            }
        }
    }
    return decoded;
}

double round_trip_error(const WeightRows& rows) {
    cuda::Matrix matrix{};
    const std::vector<float> padded = round_trip(rows, matrix);
    std::vector<float> got;
    for (const float value : padded) EXPECT_TRUE(std::isfinite(value));
    for (int row = 0; row < rows.rows; ++row)
        got.insert(got.end(), &padded[row * matrix.cols()], &padded[row * matrix.cols()] + rows.cols);
    return worst_error(got, dequantize(*weight_from_rows("w", rows)), rows.cols);
}

TEST(CudaLayout, EveryTypeDecodesToItsWeightsWithinOneF16Rounding) {
    Random random(1);
    for (const WeightType& type : all_weight_types()) {
        // These need no rounding at all. The rest round the weight, and perhaps its scale and offset, by 0.02% each.
        const bool exact = type.codes == Codes::f16 || type.codes == Codes::bf16 || type.codes == Codes::e2m1 ||
                           (type.scales == Scales::none && type.codes != Codes::f32);
        const int cols = is_grid(type.codes) ? 512 : 331;
        EXPECT_LT(round_trip_error(random.rows(type, 13, cols)), exact ? 1e-7 : 1e-3) << type.name();
    }
}

TEST(CudaLayout, SignedCodesWithTheirScalesAndOffsetsAreTheWeights) {
    Random random(4);
    for (const WeightType& type : all_weight_types()) {
        if (!cuda::has_signed_codes(type.codes)) continue;
        constexpr int kCols = 256;
        const WeightRows rows = random.rows(type, cuda::kTileRows, kCols);
        cuda::Matrix matrix = cuda::packed_shape(*weight_from_rows("w", rows));
        std::vector<uint8_t> tile(matrix.tile_bytes);
        cuda::pack_tile(matrix, rows, tile.data());
        matrix.tiles = tile.data();
        matrix.format.grids = cuda::grid_tables().data();
        const cuda::Format& format = matrix.format;
        std::vector<float> got(cuda::kTileRows * kCols);
        const auto unpack = [&]<class D>(const D& dequantizer, int k_tile, int lane) {
            const int within = k_tile % format.panel_k_tiles;
            const uint8_t* header = matrix.panel(0, k_tile / format.panel_k_tiles);
            uint32_t quads[8];
            cuda::Affine affine[1] = {};
            dequantizer.signed_codes(header + format.header_bytes + within * format.k_tile_bytes, lane, quads);
            D::scales(format, header, within, lane, affine);
            cuda::Half2 offset = 0;
            if constexpr (D::kHasOffset) offset = format.offsets == Offsets::none ? 0 : D::signed_offset(affine[0]);
            for (int i = 0; i < 32; ++i) {
                const int row = lane / 4 + i / 16 * 8, half = i / 16 * 16;
                const float code = static_cast<int8_t>(quads[i / 4] >> i % 4 * 8);
                got[row * kCols + k_tile * cuda::kTileCols + lane % 4 * 16 + i % 16] =
                    (code * from_f16(affine[0].scale >> half) * D::kSignedUnit + from_f16(offset >> half) / 16) *
                    *matrix.factor(row);
            }
        };
        cuda::with_dequantizer(format, [&]<class D>(const D& dequantizer) {
            if constexpr (cuda::has_signed_codes(D::kCodes))
                for (int i = 0; i < 32 * matrix.k_tiles; ++i) unpack(dequantizer, i / 32, i % 32);
        });
        // Only the scales and offsets are rounded, to f16.
        EXPECT_LT(worst_error(got, dequantize(*weight_from_rows("w", rows)), kCols), 1e-3) << type.name();
    }
}

TEST(CudaLayout, ScalesFarOutsideTheRangeOfF16Survive) {
    Random random(2);
    for (const WeightType& type : {WeightType{Codes::e2m1, Scales::e8m0, Offsets::none, 32},
                                   WeightType{Codes::int4, Scales::bf16, Offsets::zero_point, 128}}) {
        for (const float shift : {0x1p-80F, 0x1p80F}) {
            WeightRows rows = random.rows(type, 16, 256);
            for (float& scale : rows.scales) scale *= shift;
            EXPECT_LT(round_trip_error(rows), 1e-3) << type.name() << " times " << shift;
        }
    }
}

TEST(CudaLayout, PublishedFormatsGrowByUnderFivePercent) {
    const std::pair<WeightType, double> bits_per_weight[] = {
        {{Codes::bf16}, 16},
        {{Codes::e4m3, Scales::f32, Offsets::none, 128}, 8},
        {{Codes::int4, Scales::f16, Offsets::zero_point, 128}, 4 + 20.0 / 128},
        {{Codes::int4, Scales::f16, Offsets::none, 32}, 4.5},
        {{Codes::int5, Scales::f16, Offsets::minimum, 32}, 6},
        {{Codes::e2m1, Scales::e8m0, Offsets::none, 32}, 4.25},
        {{Codes::e2m1, Scales::e4m3, Offsets::none, 16}, 4.5},
        {{Codes::int2, Scales::two_level, Offsets::minimum, 16}, 84.0 / 32},
        {{Codes::int3, Scales::two_level, Offsets::none, 16}, 110.0 / 32},
        {{Codes::int4, Scales::two_level, Offsets::minimum, 32}, 144.0 / 32},
        {{Codes::int6, Scales::two_level, Offsets::none, 16}, 210.0 / 32},
        {{Codes::iq4, Scales::two_level, Offsets::none, 32}, 136.0 / 32},
    };
    Random random(3);
    for (const auto& [type, bits] : bits_per_weight) {
        const int cols = type.scales == Scales::two_level ? 2048 : 2880;
        EXPECT_LT(cuda::packed_shape(*random.weight(type, 16, cols)).tile_bytes * 8.0 / (16 * cols), 1.05 * bits)
            << type.name();
    }
}

TEST(CudaLayout, FormatsOfUnderFourBitsGrowByUnderTenPercent) {
    Random random(5);
    for (const auto& [name, type, bits] : kSmallFormats)
        EXPECT_LT(cuda::packed_shape(*random.weight(type, 16, 2048)).tile_bytes * 8.0 / (16 * 2048), 1.1 * bits)
            << name;
}

TEST(CudaLayout, ARangeOfTablesHoldsThoseOfAllItsTypes) {
    Random random(6);
    for (const SmallFormat& first : kSmallFormats) {
        for (const SmallFormat& second : kSmallFormats) {
            cuda::TableRange range;
            for (const Codes codes : {first.type.codes, Codes::int4, second.type.codes}) range.include(codes);
            EXPECT_LE(range.end, cuda::grid_tables().size());
            for (const WeightType& type : {first.type, second.type}) {
                if (!cuda::has_table(type.codes)) continue;
                const int at = 16 * cuda::packed_shape(*random.weight(type, 1, 256)).format.table_at;
                EXPECT_LE(range.begin, at);
                EXPECT_GE(range.end, at + cuda::kMagnitudeBytes + (4 << grid_shape(type.codes).index_bits));
            }
        }
    }
}

}  // namespace
}  // namespace kerf::test
