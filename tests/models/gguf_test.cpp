// The fixtures as llama.cpp's own converter wrote them.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/os/files.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

std::string u32(uint32_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

// A whole number in the metadata: its key, its type and its value.
std::string entry(const std::string& key, uint32_t value) { return key + u32(4) + u32(value); }

// Describes a fixture's GGUF with the first `from` in it overwritten by `to`, which is as long, and so on for `more`.
std::unique_ptr<Model> describe_patched(const std::string& fixture, const std::string& from, const std::string& to,
                                        std::map<std::string, std::string> more = {}) {
    const MappedFile file(Fixture(fixture).folder / "model.gguf");
    std::string bytes(file.bytes().begin(), file.bytes().end());
    more[from] = to;
    for (const auto& [old, patch] : more) {
        KERF_ASSERT(old.size() == patch.size() && bytes.find(old) != bytes.npos);
        bytes.replace(bytes.find(old), old.size(), patch);
    }
    return describe(TempFolder().write("model.gguf", bytes));
}

TEST(Gguf, EveryArchitectureMatchesTransformers) {
    for (const std::string& name : architecture_fixtures()) {
        const Fixture fixture(name);
        const std::unique_ptr<Model> model = describe(fixture.folder / "model.gguf");
        EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance) << name;
        EXPECT_EQ(model->info().architecture, architecture_of(name));
        EXPECT_EQ(model->info().max_context, fixture.describe()->info().max_context) << name;
    }
}

// The published files are older than that key.
TEST(Gguf, SmolLm3NeedsNoPatternOfLayersWithRope) {
    EXPECT_LT(Fixture("smollm3").worst_error(*describe_patched("smollm3", "rope_pattern", "rope_unknown")),
              kPreciseTolerance);
}

TEST(Gguf, FusedAttentionAndExpertsMatchTransformers) {
    for (const char* name : {"llama", "qwen3_5_moe", "gemma4_moe"}) {
        const Fixture fixture(name);
        EXPECT_LT(fixture.worst_error(*describe(fixture.folder / "fused.gguf")), kPreciseTolerance) << name;
    }
}

TEST_P(TunedBackend, TiledValueHeadsOfAGgufMatchTransformers) {
    const Fixture fixture("qwen3_5");
    const std::unique_ptr<Model> model = describe(fixture.folder / "model.gguf");
    const std::vector<float> got = logits_of(*model, device(), fixture.tokens, {70, 1, 1, 8, 3});
    EXPECT_LT(worst_error(got, fixture.logits, model->info().vocabulary), kTunedTolerance);
}

TEST(Gguf, OlderFilesOfGptOssDoNotSayThatYarnIsUnrounded) {
    const std::unique_ptr<Model> model = describe_patched("gpt_oss", "yarn_truncate", "something_new");
    EXPECT_LT(Fixture("gpt_oss").worst_error(*model), kPreciseTolerance);
}

TEST(Gguf, AttnFactorMultipliesYarnsAttentionFactor) {
    const std::string factor = "qwen2.rope.scaling.attn_factor";
    const std::string header = "GGUF" + u32(3),
                      added = u32(factor.size()) + u32(0) + factor + u32(6) + u32(std::bit_cast<uint32_t>(1.5F));
    // A second entry, of a string, makes the two a whole number of alignments long.
    const std::string filler = u32(1) + u32(0) + "x" + u32(8) + u32(29) + u32(0) + std::string(29, ' ');
    ASSERT_EQ((added.size() + filler.size()) % 32, 0U);
    Fixture fixture("qwen2");
    std::string bytes = read_file(fixture.folder / "model.gguf");
    ASSERT_TRUE(bytes.starts_with(header));
    bytes[16] += 2;  // the number of keys
    bytes.insert(24, added + filler);
    const std::vector<double> got = fixture.errors(*describe(TempFolder().write("model.gguf", bytes)));

    Json yarn = fixture.config["rope_scaling"];
    yarn.set("attention_factor", 1.5 * (1 + 0.1 * std::log(yarn["factor"].number("factor"))));
    fixture.config.set("rope_scaling", yarn);
    const std::vector<double> expected = fixture.errors(*fixture.describe());
    EXPECT_GT(std::ranges::max(expected), 100 * kPreciseTolerance);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], kPreciseTolerance) << i;
}

TEST(Gguf, OlderHybridFilesGiveAnIntervalInsteadOfAListOfLayers) {
    const std::unique_ptr<Model> model = describe_patched("qwen3_next", "recurrent_layers", "unheard_of_thing",
                                                          {{entry("interval", 4), entry("interval", 2)}});
    EXPECT_LT(Fixture("qwen3_next").worst_error(*model), kPreciseTolerance);
}

TEST(Gguf, RefusesAnUnknownArchitectureByName) {
    EXPECT_TRUE(fails_with(Status::unsupported, {"general.architecture \"mamba\"", "qwen35moe"},
                           [] { describe_patched("llama", "llama", "mamba"); }));
}

TEST(Gguf, RefusesVariantsThatShareAnArchitecturesName) {
    // Each takes the place of a key that is as long.
    for (const auto& keys : {std::pair{"llama.embedding_length", "prism.hadamard.version"},
                             {"llama.attention.value_length", "llama.attention.rope_pattern"}})
        EXPECT_TRUE(fails_with(Status::unsupported, {keys.second},
                               [&] { describe_patched("llama", keys.first, keys.second); }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"llama.attention.value_length"},
                           [] { describe_patched("llama", entry("value_length", 16), entry("value_length", 8)); }));
}

TEST(Gguf, GemmasLayersNeedOneOfTheirTypeToShareKeysWith) {
    const std::string key = "gemma4.attention.shared_kv_layers";
    EXPECT_TRUE(fails_with(Status::unsupported, {key, "layer 1"},
                           [&] { describe_patched("gemma4", entry(key, 0), entry(key, 1)); }));
}

TEST(Gguf, GemmaNeedsTheTensorsThatOtherModelsMayLack) {
    for (const std::string tensor :
         {"rope_freqs.weight", "blk.1.ffn_down_exps.scale", "blk.0.post_attention_norm.weight"})
        EXPECT_TRUE(fails_with(Status::bad_file, {tensor},
                               [&] { describe_patched("gemma4_moe", tensor, "x" + tensor.substr(1)); }));
}

TEST(Gguf, ErrorsNameKeysAndTensorsAsTheFileDoes) {
    EXPECT_TRUE(fails_with(Status::bad_file, {"model.gguf", "qwen3.embedding_length", "missing"},
                           [] { describe_patched("qwen3", "embedding_length", "embedding_height"); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"qwen35.ssm.time_step_rank (6)", "qwen35.ssm.group_count (4)"},
                           [] { describe_patched("qwen3_5", entry("group_count", 2), entry("group_count", 4)); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"blk.1.attn_k"},
                           [] { describe_patched("qwen3", "blk.1.attn_k.weight", "blk.1.attn_x.weight"); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"no place for the tensor blk.1."},
                           [] { describe_patched("qwen3", entry("block_count", 2), entry("block_count", 1)); }));
}

}  // namespace
}  // namespace kerf::test
