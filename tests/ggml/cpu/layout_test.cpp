#include <gtest/gtest.h>

#include "base/os/host_memory.h"
#include "ggml/cpu/matrix.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

TEST(CpuLayout, PackingLosesNothingForAnyType) {
    Random random(1);
    for (const WeightType& type : all_weight_types()) {
        const int cols = is_grid(type.codes) ? 512 : random.between(257, 330);
        const WeightRows rows = random.rows(type, 19, cols);
        cpu::Matrix matrix = cpu::describe_matrix(type, rows.rows, cols);
        const HostMemory memory(matrix.strips * matrix.strip_bytes);
        cpu::pack(matrix, rows, {}, memory.data());
        matrix.data = memory.data();

        WeightRows back, row;
        back.reset(type, rows.rows, cols);
        for (int i = 0; i < rows.rows; ++i) {
            cpu::unpack_row(matrix, i, cols, row);
            back.copy_rows(row, 0, 1, i);
        }
        const auto same = [&](auto... planes) { return ((back.*planes == rows.*planes) && ...); };
        EXPECT_TRUE(same(&WeightRows::codes, &WeightRows::scales, &WeightRows::minimums, &WeightRows::zeros,
                         &WeightRows::sub_scales, &WeightRows::sub_minimums, &WeightRows::row_scales))
            << type.name();
    }
}

TEST(CpuLayout, PublishedFormatsGrowByUnderFivePercent) {
    const struct {
        const char* name;
        WeightType type;
        double bits;  // per weight, in the file
    } formats[] = {
        {"BF16", {Codes::bf16}, 16},
        {"Q4_0", {Codes::int4, Scales::f16, Offsets::none, 32}, 4.5},
        {"Q5_1", {Codes::int5, Scales::f16, Offsets::minimum, 32}, 6},
        {"Q8_0", {Codes::int8, Scales::f16, Offsets::none, 32}, 8.5},
        {"Q2_K", {Codes::int2, Scales::two_level, Offsets::minimum, 16}, 2.625},
        {"Q3_K", {Codes::int3, Scales::two_level, Offsets::none, 16}, 3.4375},
        {"Q4_K", {Codes::int4, Scales::two_level, Offsets::minimum, 32}, 4.5},
        {"Q5_K", {Codes::int5, Scales::two_level, Offsets::minimum, 32}, 5.5},
        {"Q6_K", {Codes::int6, Scales::two_level, Offsets::none, 16}, 6.5625},
        {"IQ4_XS", {Codes::iq4, Scales::two_level, Offsets::none, 32}, 4.25},
        {"GPTQ g32", {Codes::int4, Scales::f16, Offsets::zero_point, 32}, 4.625},
        {"GPTQ g128", {Codes::int4, Scales::f16, Offsets::zero_point, 128}, 4.15625},
        {"MXFP4", {Codes::e2m1, Scales::e8m0, Offsets::none, 32}, 4.25},
        {"NVFP4", {Codes::e2m1, Scales::e4m3, Offsets::none, 16}, 4.5},
        {"block FP8", {Codes::e4m3, Scales::f32, Offsets::none, 128}, 8},
    };
    for (const auto& [name, type, bits] : formats) {
        const cpu::Matrix matrix = cpu::describe_matrix(type, 512, 2048);
        const double growth = static_cast<double>(matrix.strips * matrix.strip_bytes) / (512 * 2048 * bits / 8);
        EXPECT_GE(growth, 1) << name;
        EXPECT_LT(growth, 1.05) << name;
    }
}

TEST(CpuLayout, FormatsOfUnderFourBitsGrowByUnderTenPercent) {
    for (const auto& [name, type, bits] : kSmallFormats)
        for (int cols = 2048; cols <= 32768; cols += 256)
            EXPECT_LT(cpu::describe_matrix(type, 16, cols).strip_bytes * 8.0 / (16 * cols), 1.1 * bits) << name << cols;
}

TEST(CpuLayout, TheStripsOfGptOssExpertsDoNotShareCacheSets) {
    const size_t offset =
        cpu::describe_matrix({Codes::e2m1, Scales::e8m0, Offsets::none, 32}, 32, 2880).strip_bytes % 4096;
    EXPECT_GE(std::min(offset, 4096 - offset), 256U);
}

}  // namespace
}  // namespace kerf::test
