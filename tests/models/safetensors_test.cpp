// The ways in which one model may be laid out in safetensors. Each must give the logits that transformers recorded.
#include <algorithm>
#include <set>

#include "base/setting.h"
#include "tests/models/builder.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

bool has_note(const Model& model, std::string_view words) {
    const std::vector<std::string>& notes = model.info().notes;
    return std::any_of(notes.begin(), notes.end(), [&](const auto& note) { return note.find(words) != note.npos; });
}

Graph graph_of(const Model& model) {
    Graph graph;
    model.build(graph);
    return graph;
}

// Of the tensor [experts, rows] or [experts, rows, inputs] (or that transposed), some rows of one expert.
FloatTensor rows_of(const FloatTensor& stack, int expert, RowRange range, bool transposed) {
    const bool matrix = stack.shape.size() == 3;
    const int64_t rows = stack.shape[matrix && transposed ? 2 : 1];
    const int64_t inputs = matrix ? stack.shape[transposed ? 1 : 2] : 1;
    FloatTensor part{matrix ? Shape{range.count, inputs} : Shape{range.count}};
    for (int64_t row = range.first; row < range.first + range.count * range.step; row += range.step)
        for (int64_t in = 0; in < inputs; ++in)
            part.values.push_back(
                stack.values[expert * rows * inputs + (transposed ? in * rows + row : row * inputs + in)]);
    return part;
}

// Replaces the fused experts under `module` by a module for each, under `list`. With `separate`, gate_proj gets the
// even rows; otherwise the first half.
void list_experts(Fixture& fixture, const std::string& module, const std::string& list, bool separate) {
    const bool gpt_oss = fixture.config["model_type"] == Json("gpt_oss");
    for (const std::string suffix : {"", "_bias"}) {
        if (!gpt_oss && !suffix.empty()) continue;
        const FloatTensor gate_up = fixture.take(text("{}.gate_up_proj{}", module, suffix));
        const FloatTensor down = fixture.take(text("{}.down_proj{}", module, suffix));
        const size_t axis = gpt_oss && suffix.empty() ? 2 : 1;
        const int hidden = static_cast<int>(gate_up.shape[axis] / 2), step = separate ? 2 : 1;
        for (int e = 0; e < gate_up.shape[0]; ++e) {
            const auto name = [&](const char* part) {
                return text("{}.{}.{}_proj.{}", list, e, part, suffix.empty() ? "weight" : "bias");
            };
            fixture.tensors[name("gate")] = rows_of(gate_up, e, {0, hidden, step}, gpt_oss);
            fixture.tensors[name("up")] = rows_of(gate_up, e, {separate ? 1 : hidden, hidden, step}, gpt_oss);
            fixture.tensors[name("down")] = rows_of(down, e, {0, static_cast<int>(down.shape[axis])}, gpt_oss);
        }
    }
}

Fixture with_listed_experts(Fixture gpt_oss, bool separate, const std::string& inner = "") {
    for (const std::string module : {"model.layers.0.mlp.experts", "model.layers.1.mlp.experts"})
        list_experts(gpt_oss, module, module + inner, separate);
    return gpt_oss;
}

// A fixture's biases are all drawn alike. This one has those of its up rows changed, as training would.
Fixture gpt_oss_with_up_biases(float (*change)(float)) {
    Fixture fixture("gpt_oss_wide");
    for (auto& [name, tensor] : fixture.tensors)
        if (name.ends_with("gate_up_proj_bias"))
            for (size_t odd = 1; odd < tensor.values.size(); odd += 2) tensor.values[odd] = change(tensor.values[odd]);
    fixture.tokens.resize(8);
    fixture.logits = logits_of(*fixture.describe(), scalar_device(1), fixture.tokens, {8});
    return fixture;
}

TEST(Safetensors, LoadsEachFloatTypeSingleOrSharded) {
    for (const char* name : {"llama", "qwen3_next", "gpt_oss"}) {
        const Fixture fixture(name);
        for (const auto& [dtype, shards] : {std::pair{"F32", 1}, {"F16", 2}, {"BF16", 5}}) {
            CheckpointFiles files = fixture.files(dtype);
            files.shards = shards;
            EXPECT_LT(fixture.worst_error(*files.describe()), kPreciseTolerance) << name << " in " << dtype;
        }
    }
}

TEST(Safetensors, LoadsWhatTransformersItselfSaved) {
    const Fixture fixture("qwen3_5_moe");
    EXPECT_LT(fixture.worst_error(*describe(fixture.folder / "saved")), kPreciseTolerance);
}

TEST(Safetensors, ReportsWhatTheModelIs) {
    for (const std::string& name : architecture_fixtures()) {
        const ModelInfo info = Fixture(name).describe()->info();
        EXPECT_EQ(info.architecture, architecture_of(name));
        EXPECT_EQ(info.vocabulary, 101);
        EXPECT_EQ(info.has_experts,
                  name.ends_with("moe") || name == "qwen3_next" || name == "qwen4_exp" || name == "gpt_oss")
            << name;
    }
    EXPECT_EQ(Fixture("qwen3_5_text").describe()->info().architecture, "qwen3_5");
}

TEST(Safetensors, YarnExtendsTheContextAndOtherScalingsDoNot) {
    EXPECT_EQ(Fixture("qwen2").describe()->info().max_context, 4 * 128);
    EXPECT_EQ(Fixture("llama").describe()->info().max_context, 256);
}

TEST(Safetensors, FindsTheVisionTowerAndTheDraftHead) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe();
    EXPECT_TRUE(model->info().vision) << model->info().no_vision;
    EXPECT_EQ(model->info().no_draft_head, "");
}

TEST(Safetensors, LoadsTextOnlyFineTunesUnderEitherPrefixAndEitherConfig) {
    const Fixture original("qwen3_5_moe");
    const std::string published = "model.language_model.";
    for (const std::string& prefix : {published, std::string("model.")}) {
        for (const Json& config : {original.config, original.config["text_config"]}) {
            Fixture fixture = original;
            fixture.config = config;
            fixture.tensors = {{"lm_head.weight", original.tensors.at("lm_head.weight")}};
            for (const auto& [name, tensor] : original.tensors)
                if (name.starts_with(published)) fixture.tensors[prefix + name.substr(published.size())] = tensor;
            const std::unique_ptr<Model> model = fixture.describe();
            EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance) << prefix;
            EXPECT_EQ(join(model->info().notes, "\n"),
                      "there is no MTP head to draft with: the config declares one, but the files lack it");
        }
    }
}

TEST(Safetensors, GemmasTextLoadsBesideItsTowersWhichAreNoted) {
    Fixture fixture("gemma4");
    for (const char* name : {"model.audio_tower.output_proj.weight", "model.embed_audio.embedding_projection.weight"})
        fixture.tensors[name] = {{1}, {1}};
    const std::unique_ptr<Model> model = fixture.describe();
    EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance);
    EXPECT_TRUE(has_note(*model, "not loaded: the vision tower") && has_note(*model, "not loaded: the audio tower"));
    EXPECT_FALSE(model->info().vision);
    EXPECT_NE(model->info().no_vision.find("gemma4 on text alone"), std::string::npos);
}

TEST(Safetensors, LoadsGemmasExpertsOneByOne) {
    for (const char* list : {"experts", "moe.experts"}) {
        Fixture fixture("gemma4_moe");
        for (const std::string layer : {"model.layers.0.", "model.layers.1."})
            list_experts(fixture, layer + "experts", layer + list, false);
        EXPECT_LT(fixture.worst_error(*fixture.describe()), kPreciseTolerance) << list;
    }
}

TEST(Safetensors, ATiedEmbeddingIsOneWeightAndItsCopyIsNoted) {
    Fixture fixture("qwen2");
    fixture.tensors["lm_head.weight"] = fixture.tensors.at("model.embed_tokens.weight");
    const std::unique_ptr<Model> model = fixture.describe();
    const Graph graph = graph_of(*model);
    EXPECT_EQ(weights_of(graph.ops.front()), weights_of(graph.ops.back()));
    EXPECT_TRUE(has_note(*model, "lm_head is not loaded"));
}

TEST(Safetensors, AStoredHeadThatDiffersInOneWeightWinsOverAConfigThatTiesIt) {
    Fixture fixture("qwen2");
    FloatTensor& head = fixture.tensors["lm_head.weight"] = fixture.tensors.at("model.embed_tokens.weight");
    head.values.back() += 8;
    const std::vector<double> tied = fixture.errors(*fixture.describe());
    EXPECT_GT(std::ranges::max(tied), 100 * kPreciseTolerance);
    fixture.config.set("tie_word_embeddings", false);
    EXPECT_EQ(tied, fixture.errors(*fixture.describe()));
}

TEST(Safetensors, TheTensorsDecideWhereTheTwoLevelsOfAConfigDisagreeOnTying) {
    for (const auto& [name, tied] : {std::pair{"qwen3_5", true}, {"qwen3_5_moe", false}}) {
        for (const bool top : {false, true}) {
            Fixture fixture(name);
            Json nested = fixture.config["text_config"];
            nested.set("tie_word_embeddings", !top);
            fixture.config.set("text_config", nested);
            fixture.config.set("tie_word_embeddings", top);
            EXPECT_LT(fixture.worst_error(*fixture.describe()), kPreciseTolerance) << "tied: " << tied;
        }
    }
}

TEST(Safetensors, DetectsTheLayoutOfExpertsInEachLayer) {
    Fixture fixture("qwen3_5_moe");
    const std::string module = "model.language_model.layers.1.mlp.experts";
    list_experts(fixture, module, module, false);
    EXPECT_LT(fixture.worst_error(*fixture.describe()), kPreciseTolerance);
}

TEST(Safetensors, UsesTheBiasThatAutoGptqGaveToAPackedLayer) {
    CheckpointBuilder builder(Json::parse(R"({"model_type": "qwen3", "vocab_size": 8, "num_hidden_layers": 1,
        "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2,
        "head_dim": 64, "max_position_embeddings": 8, "rms_norm_eps": 1e-6})",
                                          "the config"),
                              CheckpointBuilder::autoround);
    builder.attention(0);
    builder.mlp(0);
    builder.files.config.set("quantization_config",
                             Json::Object{{"quant_method", "gptq"}, {"bits", 4}, {"group_size", 128}, {"sym", true}});
    const auto logits = [&] { return logits_of(*builder.files.describe(), scalar_device(1), {1, 2}, {2}); };
    const std::vector<float> unbiased = logits();
    const std::string bias = "model.layers.0.mlp.down_proj.bias";
    builder.files.tensors[bias] = stored(seeded_floats(bias, 0, 0, {128}));
    EXPECT_EQ(logits(), unbiased);
    builder.files.tensors[bias] = stored(seeded_floats(bias, 0, 1, {128}));
    EXPECT_NE(logits(), unbiased);
}

TEST(GptOssExperts, InANestedListAreSeparateWhateverTheFlagSays) {
    const Fixture fixture = with_listed_experts(Fixture("gpt_oss"), true, ".experts");
    const std::unique_ptr<Model> model = fixture.describe({.expert_rows = ExpertRows::interleaved});
    EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance);
    EXPECT_TRUE(has_note(*model, setting(Setting::expert_rows) + " has no effect"));
}

TEST(GptOssExperts, AreRefusedIfAmbiguousUntilTheFlagSettlesIt) {
    for (const bool separate : {false, true}) {
        const Fixture fixture = with_listed_experts(Fixture("gpt_oss"), separate);
        EXPECT_TRUE(fails_with(Status::unsupported, {"experts.0.gate_proj", "--expert-rows interleaved"},
                               [&] { fixture.describe(); }));
        const auto error_as = [&](bool flag) {
            return fixture.worst_error(
                *fixture.describe({.expert_rows = flag ? ExpertRows::separate : ExpertRows::interleaved}));
        };
        EXPECT_LT(error_as(separate), kPreciseTolerance);
        EXPECT_GT(error_as(!separate), 10 * kTunedTolerance);
    }
}

TEST(GptOssExperts, AreToldApartByTheMeanOrTheSizeOfTheirBiases) {
    for (const Fixture& fused : {gpt_oss_with_up_biases([](float bias) { return bias - 0.5F; }),
                                 gpt_oss_with_up_biases([](float bias) { return bias / 4; })}) {
        for (const bool separate : {false, true}) {
            const std::unique_ptr<Model> model = with_listed_experts(fused, separate).describe();
            EXPECT_LT(fused.worst_error(*model), kPreciseTolerance);
            EXPECT_TRUE(has_note(*model, separate ? "rows are separate" : "rows are interleaved"));
        }
    }
}

TEST(GptOssExperts, WhoseInterleavedHalvesDifferInTypeAreRefused) {
    const Fixture fixture = with_listed_experts(Fixture("gpt_oss"), false);
    const std::string name = "model.layers.1.mlp.experts.3.up_proj.weight";
    CheckpointFiles files = fixture.files();
    files.tensors[name] = stored(fixture.tensors.at(name), "F32");
    EXPECT_TRUE(fails_with(Status::unsupported, {"experts.3.up_proj", "bf16 and f32"},
                           [&] { files.describe({.expert_rows = ExpertRows::interleaved}); }));
}

TEST(Quantize, LeavesRoutersSharedGatesAndAnUntiedEmbeddingAlone) {
    const auto left_alone = [](const char* name) {
        std::set<std::string> modules;
        for (const WeightPtr& weight : graph_of(*Fixture(name).describe({.quantize = Quantize::int8})).weights())
            if (is_float(weight->type().codes)) modules.insert(weight->name().substr(weight->name().rfind('.') + 1));
        return join({modules.begin(), modules.end()}, " ");
    };
    EXPECT_EQ(left_alone("qwen3_5_moe"), "embed_tokens gate shared_expert_gate");
    EXPECT_EQ(left_alone("gpt_oss"), "embed_tokens router");
    EXPECT_EQ(left_alone("qwen3_5"), "");
}

TEST(Quantize, ToEightBitsStaysNearTransformers) {
    for (const std::string& name : architecture_fixtures()) {
        const Fixture fixture(name);
        EXPECT_LT(median(fixture.errors(*fixture.describe({.quantize = Quantize::int8}))), kEightBitMedian) << name;
    }
}

}  // namespace
}  // namespace kerf::test
