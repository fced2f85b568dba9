// Every architecture against transformers. The fixtures' tokens were drawn so that no router comes within 0.1 of a tie,
// which is why every position can be held to the tolerance.
#include <algorithm>
#include <set>

#include "ggml/graph/fusion.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"

namespace kerf::test {

KERF_INSTANTIATE_BACKENDS(EveryBackend, true);
KERF_INSTANTIATE_BACKENDS(TunedBackend, false);

namespace {

void expect_transformers_logits(const Device& device, const std::vector<int>& steps) {
    for (const std::string& name : all_fixtures()) {
        const Fixture fixture(name);
        const std::unique_ptr<Model> model = fixture.describe();
        EXPECT_LT(
            worst_error(logits_of(*model, device, fixture.tokens, steps), fixture.logits, model->info().vocabulary),
            device.kind == Device::scalar ? kPreciseTolerance : kTunedTolerance)
            << name;
    }
}

TEST_P(EveryBackend, ArchitecturesMatchTransformersFedWhole) { expect_transformers_logits(device(), {83}); }

TEST_P(EveryBackend, ArchitecturesMatchTransformersFedInChunks) {
    expect_transformers_logits(device(), {2, 29, 1, 8, 3, 33, 7});
}

TEST_P(EveryBackend, ArchitecturesMatchTransformersTokenByToken) {
    expect_transformers_logits(device(), std::vector(83, 1));
}

TEST_P(TunedBackend, ModelsQuantizedWhileLoadingMatchTheScalarDevice) {
    for (const char* name : {"qwen2", "qwen3_5_text", "qwen3_5_moe", "gpt_oss_wide", "gemma4_moe", "gemma4_e4b"}) {
        for (const Quantize how : {Quantize::fp8, Quantize::int8, Quantize::int4}) {
            SCOPED_TRACE(testing::Message() << name << ", quantization " << static_cast<int>(how));
            expect_agreement_with_scalar(*Fixture(name).describe({.quantize = how}), device(), {20, 1, 1, 5});
        }
    }
}

TEST(Architectures, SmolLm3sListOfLayersWithRopeWinsOverItsInterval) {
    Fixture fixture("smollm3");
    fixture.config.set("no_rope_layer_interval", 5);
    EXPECT_GT(fixture.worst_error(*fixture.describe()), 10 * kPreciseTolerance);
    fixture.config.set("no_rope_layers", Json::Array{1, 1, 1, 0});
    EXPECT_LT(fixture.worst_error(*fixture.describe()), kPreciseTolerance);
}

// A mixer fuses to three ops, an MLP to two, and a mixture to its router and its experts.
TEST(Architectures, FuseToFiveOpsInALayer) {
    for (const std::string& name : architecture_fixtures()) {
        if (architecture_of(name) == "gemma4" || name == "qwen4_exp") continue;
        const std::unique_ptr<Model> model = Fixture(name).describe();
        Graph graph;
        output(model->build(graph));
        constexpr size_t kOutsideLayers = 3;  // the embedding, the choice of outputs and the head
        EXPECT_EQ(fuse(graph).ops.size(), model->info().sizes.layers.size() * 5 + kOutsideLayers) << name;
    }
}

// A norm after a block shares an op with the sum that follows. Experts add their two ops and one such sum.
TEST(Architectures, GemmaFusesToSevenOpsInADenseLayerAndTenInASparseOne) {
    for (const auto& [name, ops] : {std::pair{"gemma4", 7U}, {"gemma4_moe", 10U}}) {
        Graph graph;
        output(Fixture(name).describe()->build(graph));
        constexpr size_t kLayers = 2, kOutsideLayers = 5;  // with the embedding's scale and the logits' cap
        EXPECT_EQ(fuse(graph).ops.size(), kLayers * ops + kOutsideLayers) << name;
    }
}

class EveryFixture : public testing::TestWithParam<std::string> {
protected:
    // How far the logits move, at each position, if the tensors of one kind are zero.
    static std::vector<double> effect_of_zeroing(Fixture fixture, const std::string& kind) {
        for (auto& [name, tensor] : fixture.tensors)
            if (kind_of(name) == kind) tensor.values.assign(tensor.values.size(), 0);
        const size_t tokens = is_of_indexer(kind) ? kSparseTokens : kTokens;
        fixture.tokens.resize(tokens);
        fixture.logits.resize(fixture.logits.size() / 83 * tokens);
        return fixture.errors(*fixture.describe());
    }

    static bool is_of_indexer(const std::string& kind) { return kind.find("indexer") != kind.npos; }

    static std::set<std::string> kinds(const Fixture& fixture) {
        std::set<std::string> found;
        for (const auto& [name, tensor] : fixture.tensors)
            if (!name.starts_with("mtp.") && !name.starts_with("model.visual.") && name.find("vision") == name.npos)
                found.insert(kind_of(name));
        return found;
    }

private:
    static constexpr int kTokens = 16, kSparseTokens = 56;  // an indexer drops no block before the 20th

    static std::string kind_of(std::string name) {
        std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
        return name;
    }
};

INSTANTIATE_TEST_SUITE_P(, EveryFixture, testing::ValuesIn(all_fixtures()),
                         [](const auto& name) { return name.param; });

TEST_P(EveryFixture, ZeroingAnyKindOfBlockMovesTheLogitsByTenTunedTolerances) {
    const Fixture fixture(GetParam());
    int blocks = 0;
    for (const std::string& kind : kinds(fixture)) {
        // A block ends in the projection that writes to the residual.
        if (!kind.ends_with("o_proj.weight") && !kind.ends_with("out_proj.weight") &&
            !kind.ends_with("down_proj.weight") && !kind.ends_with("down_proj"))
            continue;
        EXPECT_GT(median(effect_of_zeroing(fixture, kind)), 10 * kTunedTolerance) << kind;
        ++blocks;
    }
    EXPECT_GE(blocks, 2);
}

TEST_P(EveryFixture, ZeroingAnyKindOfTensorMovesTheLogitsByTenPreciseTolerances) {
    const Fixture fixture(GetParam());
    for (const std::string& kind : kinds(fixture)) {
        // An indexer has an effect only on the tokens whose choice of blocks it changes.
        const std::vector<double> effect = effect_of_zeroing(fixture, kind);
        EXPECT_GT(is_of_indexer(kind) ? worst(effect) : median(effect), 10 * kPreciseTolerance) << kind;
    }
}

}  // namespace
}  // namespace kerf::test
