// Qwen4's files: its formats, its n-gram table, and what is refused. architecture_test.cpp holds it to transformers.
#include "base/numeric.h"
#include "ggml/graph/fusion.h"
#include "models/plan/plan.h"
#include "tests/models/fixture.h"
#include "tests/models/gguf_file.h"
#include "tests/models/logits.h"
#include "tests/models/packers.h"
#include "tests/models/synthetic.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

const std::string kNgrams = "model.language_model.layers.2.ple.ple_embedding.";

std::string shard(int index) { return text("{}ngram_embedding.shard_{}", kNgrams, index); }

void set_in_text_config(Fixture& fixture, const std::string& key, const Json& value) {
    Json decoder = fixture.config["text_config"];
    decoder.set(key, value);
    fixture.config.set("text_config", decoder);
}

// Each block has a mixer, into which the sum before it fuses, and attention adds a product and a choice of blocks.
TEST(Qwen4, FusesToSevenOpsInADeltaLayerAndNineInAnAttentionLayer) {
    Graph graph;
    output(Fixture("qwen4").describe()->build(graph));
    constexpr size_t kOutsideLayers =
        5;  // the embedding, the last sum, the choice of outputs, the last mixer, the head
    EXPECT_EQ(fuse(graph).ops.size(), 2 * 7 + 2 * 9 + kOutsideLayers);
}

TEST(Qwen4, TheFixturesIndexersDropBlocksThatMatter) {
    Fixture fixture("qwen4");
    fixture.config.set("indexer_budget", 2048);
    const std::vector<double> errors = fixture.errors(*fixture.describe());
    constexpr int kDense = 16 + 3;
    EXPECT_LT(worst({errors.begin(), errors.begin() + kDense}), kPreciseTolerance);
    EXPECT_GT(median({errors.begin() + kDense, errors.end()}), 10 * kTunedTolerance);
}

// The dense fixture's first delta layer and first attention layer.
Fixture two_layers() {
    Fixture fixture("qwen4");
    fixture.config.set("num_hidden_layers", 2);
    fixture.config.set("layer_types", Json::Array{"linear_attention", "indexed_attention"});
    std::erase_if(fixture.tensors, [](const auto& entry) {
        return entry.first.starts_with("mtp.") || entry.first.starts_with("model.layers.2") ||
               entry.first.starts_with("model.layers.3");
    });
    fixture.tokens.resize(23);
    return fixture;
}

// Gives those layers experts, listed as quantizers save them, and the first an n-gram table. The fixtures that have
// these are too narrow for the packers.
Fixture with_experts_and_ngrams(Fixture fixture) {
    constexpr int kWidth = 128, kStreams = 4 * kWidth, kExperts = 3, kHidden = 384, kShared = 128;
    for (const auto& [key, value] : Json::Object{{"model_type", "qwen4_exp_text"},
                                                 {"num_experts", kExperts},
                                                 {"num_experts_per_tok", 2},
                                                 {"moe_intermediate_size", kHidden},
                                                 {"shared_expert_intermediate_size", kShared},
                                                 {"ple_layer_ids", Json::Array{1}},
                                                 {"heads_per_ngram", 1},
                                                 {"eos_token_id", 7}})
        fixture.config.set(key, value);
    std::erase_if(fixture.tensors, [](const auto& entry) { return entry.first.find(".mlp.") != std::string::npos; });
    const auto add = [&](const std::string& module, const Shape& shape) {
        fixture.tensors[module + ".weight"] = seeded_floats(module, 0, 0.25, shape);
    };
    const auto add_mlp = [&](const std::string& module, int hidden) {
        add(module + ".gate_proj", {hidden, kWidth});
        add(module + ".up_proj", {hidden, kWidth});
        add(module + ".down_proj", {kWidth, hidden});
    };
    for (const std::string mlp : {"model.layers.0.mlp.", "model.layers.1.mlp."}) {
        add(mlp + "gate", {kExperts, kWidth});
        add(mlp + "shared_expert_gate", {1, kWidth});
        add_mlp(mlp + "shared_expert", kShared);
        for (int expert = 0; expert < kExperts; ++expert) add_mlp(text("{}experts.{}", mlp, expert), kHidden);
    }
    const std::string ple = "model.layers.0.ple.";
    add(ple + "key_proj", {kStreams, kWidth});
    add(ple + "value_proj", {kWidth, kWidth});
    for (const char* norm : {"norm_key", "norm_query", "norm_conv"}) add(ple + norm, {kStreams});
    add(ple + "conv1d", {kStreams, 1, 4});
    add(ple + "ple_embedding.ngram_embedding", {68, kWidth / 2});
    fixture.integers[ple + "ple_embedding.layer_multipliers"] = {1'000'003, 2'000'029, 3'000'017};
    fixture.integers[ple + "ple_embedding.ngram_heads_offsets"] = {0, 31};
    fixture.integers[ple + "ple_embedding.ngram_heads_vocab_sizes"] = {31, 37};
    return fixture;
}

// Packs every matrix of the layers whose shape the packers take, which includes the mixers' and the indexers'.
void expect_logits_in_every_format(const Fixture& fixture) {
    size_t devices = 0;
    for (const auto& [pack, quantization] : quantization_configs()) {
        SCOPED_TRACE(quantization.dump());
        CheckpointFiles packed = fixture.files(), floats = packed;
        packed.config.set("quantization_config", quantization);
        for (const auto& [name, tensor] : fixture.tensors) {
            const Shape& shape = tensor.shape;
            if (!name.starts_with("model.layers.") || shape.size() != 2 || shape[0] % 8 || shape[1] % 128) continue;
            const std::string module = name.substr(0, name.rfind('.'));
            const PackedMatrix matrix = pack(module, static_cast<int>(shape[0]), static_cast<int>(shape[1]));
            packed.tensors.erase(name);
            for (const auto& [part, stored_part] : matrix.parts)
                packed.tensors[text("{}.{}", module, part)] = stored_part;
            floats.tensors[name] = stored(matrix.values, "F32");
        }
        const std::unique_ptr<Model> model = packed.describe();
        const Partition partition = tensor_split(*model, scalar_device(1), std::vector<double>(1 + devices++ % 3, 1));
        EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, {21, 2}),
                              logits_of(*floats.describe(), scalar_device(1), fixture.tokens, {23}),
                              model->info().vocabulary),
                  kPreciseTolerance);
    }
}

TEST(Qwen4, GivesTheLogitsOfItsWeightsInEveryFormatOnOneToThreeDevices) { expect_logits_in_every_format(two_layers()); }

TEST(Qwen4, ExpertsAndNgramsGiveTheLogitsOfTheirWeightsInEveryFormatOnOneToThreeDevices) {
    expect_logits_in_every_format(with_experts_and_ngrams(two_layers()));
}

TEST(Qwen4, IsSplitByTensorsOnlyOverCardsOfOneKind) {
    if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    const std::unique_ptr<Model> model = Fixture("qwen4").describe();
    const auto plan_on = [&](const char* devices, SplitMode mode) {
        return make_plan(*model, {.devices = devices, .mode = mode, .absent_cards = true});
    };
    EXPECT_TRUE(plan_on("sm_86,sm_86", SplitMode::tensor).fits());
    EXPECT_TRUE(plan_on("sm_86,sm_89", SplitMode::layer).fits());
    EXPECT_TRUE(fails_with(Status::unsupported, {"cards of one kind"},
                           [&] { plan_on("sm_86,sm_89", SplitMode::tensor).check_fits(); }));
}

TEST(Qwen4, TheShardsOfAnFp8TableShareOneScale) {
    Fixture fixture("qwen4_exp");
    CheckpointFiles packed = fixture.files();
    packed.config.set("quantization_config", quantization_configs().at(pack::fp8_blocks));
    constexpr float kScale = 0.0625F;
    packed.tensors[kNgrams + "ngram_embedding.weight_scale"] = stored({{1}, {kScale}});
    for (int index = 0; fixture.tensors.contains(shard(index) + ".weight"); ++index) {
        FloatTensor& rows = fixture.tensors.at(shard(index) + ".weight");
        StoredTensor& codes = packed.tensors[shard(index) + ".weight"] = {"F8_E4M3", rows.shape};
        for (float& value : rows.values) {
            const uint8_t code = to_e4m3(value / kScale);
            codes.bytes.push_back(static_cast<char>(code));
            value = from_e4m3(code) * kScale;
        }
    }
    fixture.logits = logits_of(*fixture.describe(), scalar_device(1), fixture.tokens, {83});
    EXPECT_LT(fixture.worst_error(*packed.describe()), kPreciseTolerance);
}

TEST(Qwen4, TheTableIsAmongNoProgramsWeightsWhichIsNoted) {
    const Fixture fixture("qwen4_exp");
    for (const auto& model : {fixture.describe(), describe(fixture.folder / "model.gguf")}) {
        Graph graph;
        model->build(graph);
        for (const WeightPtr& weight : graph.weights())
            for (const char* table : {"ngram_embedding", "per_layer_token"})
                EXPECT_FALSE(mentions(weight->name(), {table}));
        EXPECT_TRUE(mentions(join(model->info().notes, "\n"), {"n-gram table", "4 of its rows"}));
    }
}

TEST(Qwen4, ATableThatLacksAShardOrHasABadConstantIsRefused) {
    for (const int index : {0, 4, 11}) {
        Fixture fixture("qwen4_exp");
        fixture.take(shard(index) + ".weight");
        EXPECT_TRUE(fails_with(Status::bad_file, {"ngram_embedding.shard_", "missing"}, [&] { fixture.describe(); }));
    }
    for (const auto& [name, value] : {std::pair{"ngram_heads_vocab_sizes", int64_t{0}},
                                      {"ngram_heads_offsets", -1},
                                      {"ngram_heads_offsets", INT64_MAX}}) {
        Fixture fixture("qwen4_exp");
        fixture.integers.at(kNgrams + name)[1] = value;
        EXPECT_TRUE(fails_with(Status::bad_file, {"n-gram head 1"}, [&] { fixture.describe(); }));
    }
}

TEST(Qwen4, SettingsThatItCannotRunAreRefusedByName) {
    for (const auto& [key, value] :
         Json::Object{{"indexer_compress_ratio", 3}, {"indexer_kv_heads", 2}, {"output_gate_type", "tanh"}}) {
        Fixture fixture("qwen4_exp");
        set_in_text_config(fixture, key, value);
        EXPECT_TRUE(fails_with(Status::unsupported, {"text_config." + key}, [&] { fixture.describe(); }));
    }
    for (const auto& [key, value] : Json::Object{{"indexer_budget", 18},
                                                 {"ple_layer_ids", Json::Array{0}},
                                                 {"ngram_size", 1},
                                                 {"eos_token_id", Json::Array{}},
                                                 {"ple_embed_dim", 25}}) {
        Fixture fixture("qwen4_exp");
        set_in_text_config(fixture, key, value);
        EXPECT_TRUE(fails_with(Status::bad_file, {"text_config." + key}, [&] { fixture.describe(); }));
    }
}

// The fixture is as llama.cpp's converter writes it with a recent transformers: 0 for the layers, and 4 for the head.
TEST(Qwen4, AGgufThatGivesNoSizeOfBlocksHasTheUsualOneAndThatIsNoted) {
    const Fixture fixture("qwen4_exp");
    GgufFile file(fixture.folder / "model.gguf");
    const std::string key = "qwen4exp.attention.compress_ratios";
    for (const auto& [ratios, is_noted] :
         {std::pair{Json::Array{0, 0, 0, 0}, true}, {Json::Array{0, 4, 0, 4}, false}}) {
        file.erase_key(key);
        file.metadata.set(key, ratios);
        const std::unique_ptr<Model> model = file.describe();
        EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance);
        EXPECT_EQ(static_cast<bool>(mentions(join(model->info().notes, "\n"), {"taken to be 4"})), is_noted);
    }
    file.metadata.set(key, Json::Array{0, 2, 0, 4});
    EXPECT_TRUE(fails_with(Status::unsupported, {key}, [&] { file.describe(); }));
}

}  // namespace
}  // namespace kerf::test
