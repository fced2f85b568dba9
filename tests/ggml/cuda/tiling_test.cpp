// How the GEMM's work and attention's are shared among thread blocks, which the host decides.
#include "ggml/cuda/gemm/tiling.h"

#include <gtest/gtest.h>

#include <map>

#include "base/numeric.h"
#include "base/text.h"
#include "ggml/cuda/attention/schedule.h"
#include "ggml/cuda/weights/pack.h"
#include "ggml/exec/known_cards.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

using namespace cuda;

Device card_like(const char* name) { return known_card(name, "the test"); }

TEST(CudaTiling, EveryTypeFitsTheSharedMemoryOfAGeForceCardAtEverySize) {
    const Device card = card_like("sm_86");
    Random random(1);
    for (const WeightType& type : all_weight_types()) {
        const Format format = packed_shape(*random.weight(type, 1, 256)).format;
        for (int tokens = 1; tokens <= 200; tokens += 9) {
            const bool int8 = tokens > 16 && tokens % 2 && has_signed_codes(format.codes);
            const GemmBlock block = fit_gemm_block(
                card, {.formats = {&format, 1}, .int8 = int8, .tokens = tokens, .grouped = tokens % 4 < 2});
            EXPECT_LE(block.per_multiprocessor * (block.shared_bytes + 1024), 100 * 1024)
                << type.name() << ", " << tokens;
            EXPECT_GE(block.tokens, std::min(tokens, 64));
        }
    }
}

// A launch has room for the largest stage of tokens and the largest of weights, which may be of different types.
TEST(CudaTiling, AnyTwoTypesOfOneLaunchFitAGeForceCard) {
    const Device card = card_like("sm_86");
    Random random(2);
    std::vector<Format> all;
    for (const WeightType& type : all_weight_types()) all.push_back(packed_shape(*random.weight(type, 1, 256)).format);
    for (const Format& one : all) {
        for (const Format& other : all) {
            const Format both[] = {one, other};
            for (const int tokens : {16, 32, 64, 128})
                ASSERT_LE(fit_gemm_block(card, {.formats = both, .tokens = tokens}).shared_bytes, card.shared_memory);
        }
    }
}

TEST(CudaTiling, TheReductionFindsEachPartialSumWhereItsBlockLeftIt) {
    Random random(2);
    const Format format = packed_shape(*random.weight({Codes::int4, Scales::f16, Offsets::none, 32}, 1, 256)).format;
    int split = 0;
    for (int round = 0; round < 300; ++round) {
        const Device card = card_like(round % 2 ? "sm_90" : "sm_120");
        const GemmBlock block = fit_gemm_block(card, {.formats = {&format, 1}, .tokens = random.between(9, 128)});
        const GemmGrid grid = plan_gemm_grid(card, block, random.between(1, 400), random.between(1, 140), INT32_MAX);
        if (grid.split_blocks == 0) continue;
        ++split;
        std::map<int, int> tile_of_partial;
        for (int index = 0, unit = 0; index < grid.split_blocks; ++index) {
            const int end = grid.first_unit(index + 1);
            ASSERT_LT(unit, end);
            for (; unit < end; ++unit) {
                ASSERT_EQ(grid.block_of(unit), index);
                const int tile = unit / grid.units;
                if (grid.block_of(tile * grid.units) == grid.block_of((tile + 1) * grid.units - 1)) continue;
                ASSERT_EQ(tile_of_partial.emplace(grid.partial_of(index, tile), tile).first->second, tile);
            }
        }
        EXPECT_EQ(grid.first_unit(grid.split_blocks), (grid.output_tiles - grid.whole_tiles) * grid.units);
    }
    EXPECT_GT(split, 150);
}

struct Scheduled {
    std::vector<AttentionSchedule> memory;

    Scheduled(const AttentionGeometry& geometry, const std::vector<Run>& runs) {
        Step step{runs};
        for (const Run& run : runs) step.tokens.resize(step.tokens.size() + run.length);
        const StepShape shape = StepShape::of(step);
        memory.resize(geometry.schedule_bytes(shape) / sizeof(AttentionSchedule));
        write_schedule(geometry, shape, runs, memory.data());
        EXPECT_LE(memory[0].count, geometry.most_work(shape));
    }
    std::span<const AttentionWork> work() const { return {&memory[0].work(0), static_cast<size_t>(memory[0].count)}; }
};

TEST(CudaTiling, EveryQuerySeesEachOfItsKeysInOnePiece) {
    for (int seed = 0; seed < 100; ++seed) {
        Random random(seed);
        const AttentionGeometry geometry{.kv_heads = random.between(1, 4),
                                         .group = random.between(1, 9),
                                         .padded_dim = 64 << seed % 4,
                                         .window = seed % 3 ? 0 : random.between(1, 2000),
                                         .wave = random.between(1, 264)};
        std::vector<kerf::Run> runs(random.between(1, 6));
        std::map<int, kerf::Run> by_first_token;
        int tokens = 0;
        for (kerf::Run& run : runs) {
            run = {.start = random.between(0, 1 << random.between(0, 16)),
                   .length = random.between(1, 1 << random.between(0, 8))};
            by_first_token[std::exchange(tokens, tokens + run.length)] = run;
        }
        std::vector<int> unseen;  // by token, KV head and query head
        for (const kerf::Run& run : runs)
            for (int seen = run.start + 1; seen <= run.start + run.length; ++seen)
                unseen.insert(unseen.end(), geometry.kv_heads * geometry.group,
                              geometry.window ? std::min(seen, geometry.window) : seen);
        const Scheduled scheduled(geometry, runs);
        for (const AttentionWork& work : scheduled.work()) {
            const auto index = &work - scheduled.work().data() - scheduled.memory[0].first_piece;
            ASSERT_EQ(work.pieces > 1, index >= 0 && index < scheduled.memory[0].pieces);
            ASSERT_EQ(work.first_key % tile_keys(geometry.padded_dim), 0);
            for (int row = work.first_row; row < work.first_row + work.rows; ++row) {
                const int token = row / geometry.group, end = by_first_token.at(work.first_token).start + token + 1;
                const int first = std::max(work.first_key, geometry.window ? end - geometry.window : 0);
                unseen[((work.first_token + token) * geometry.kv_heads + work.kv_head) * geometry.group +
                       row % geometry.group] -= std::max(0, std::min(end, work.end_key) - first);
            }
        }
        ASSERT_EQ(std::ranges::count(unseen, 0), std::ssize(unseen)) << "seed " << seed;
    }
}

TEST(CudaTiling, AShortRunEarlyInAContextGivesEachBlockOneTileOfKeys) {
    const AttentionGeometry geometry{.kv_heads = 2, .group = 8, .padded_dim = 256, .wave = 132};
    const Scheduled scheduled(geometry, {{.start = 500, .length = 4}});
    ASSERT_EQ(scheduled.work().size(), 2 * 16);
    for (const AttentionWork& work : scheduled.work()) EXPECT_LE(work.end_key - work.first_key, tile_keys(256));
}

TEST(CudaTiling, ARunOfAnyLengthFillsTheCardDeepInAContext) {
    const AttentionGeometry geometry{.kv_heads = 2, .group = 8, .padded_dim = 256, .wave = 132};
    for (int length = 2; length <= 4096; length += 1 + length / 16) {
        // Each block goes to the multiprocessor that is free first.
        std::vector<int> busy(geometry.wave);
        double all = 0;
        const Scheduled scheduled(geometry, {{.start = 32768, .length = length}});
        for (const AttentionWork& work : scheduled.work()) {
            *std::ranges::min_element(busy) += work.end_key - work.first_key;
            all += work.end_key - work.first_key;
        }
        EXPECT_GT(all / geometry.wave / std::ranges::max(busy), 0.8) << length;
    }
}

}  // namespace
}  // namespace kerf::test
