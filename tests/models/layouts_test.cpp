// The same model, as other programs write it, gives transformers' logits. What would change them is never passed over.
#include <algorithm>

#include "tests/models/fixture.h"
#include "tests/models/gguf_file.h"
#include "tests/models/logits.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

const FloatTensor kOne{{1}, {1}};

std::string notes_of(const Model& model) { return join(model.info().notes, "\n"); }

// Its members replace those of the fixture's config. One that is "absent" is left out.
Fixture configured(const char* name, const char* changes) {
    Fixture fixture(name);
    const Json members = Json::parse(changes, "the changes");
    for (const auto& [key, value] : members.object("the changes")) fixture.config.set(key, value);
    Json::Object kept = fixture.config.object("the config");
    std::erase_if(kept, [](const auto& member) { return member.second == Json("absent"); });
    fixture.config = kept;
    return fixture;
}

std::vector<double> errors_with(const char* name, const char* changes) {
    const Fixture fixture = configured(name, changes);
    return fixture.errors(*fixture.describe());
}

TEST(Layout, WrappersOfTrainingAndSavingMayPrefixEveryName) {
    for (const auto& [name, from, to] :
         {std::tuple{"qwen3_5", "model.language_model.", "model.language_model.language_model.language_model."},
          {"qwen3_5", "model.visual.", "model.language_model.visual."},
          {"qwen3_5", "model.language_model.", "language_model.model."},
          {"qwen2", "model.", ""},
          {"llama", "", "module._orig_mod."}}) {
        Fixture fixture(name);
        const bool had_tower = fixture.describe()->info().vision != nullptr;
        for (auto& [tensor, values] : std::exchange(fixture.tensors, {}))
            fixture.tensors[tensor.starts_with(from) ? to + tensor.substr(std::string(from).size()) : tensor] = values;
        const std::unique_ptr<Model> model = fixture.describe();
        EXPECT_LT(fixture.worst_error(*model), kPreciseTolerance) << to;
        EXPECT_EQ(model->info().vision != nullptr, had_tower) << to;
    }
}

TEST(Layout, ScalesThatKerfDoesNotNeedAreNoted) {
    Fixture fixture("llama");
    for (const char* scale :
         {"k_scale", "attn.v_scale", "v_proj.v_scale", "k_bmm_quantizer._amax", "q_proj.input_scale"})
        fixture.tensors[text("model.layers.0.self_attn.{}", scale)] = kOne;
    EXPECT_TRUE(mentions(notes_of(*fixture.describe()), {"KV cache", "and 4 more"}));
    fixture.tensors["model.layers.0.self_attn.q_proj.pre_quant_scale"] = kOne;
    EXPECT_TRUE(fails_with(Status::bad_file, {"pre_quant_scale"}, [&] { fixture.describe(); }));
}

TEST(Layout, AKeyThatIsLeftOutHasTransformersDefault) {
    EXPECT_EQ(errors_with("llama", R"({"rms_norm_eps": "absent"})"), errors_with("llama", R"({"rms_norm_eps": 1e-6})"));
    EXPECT_EQ(errors_with("gpt_oss", R"({"rope_scaling": "absent"})"), errors_with("gpt_oss", R"({"rope_scaling":
        {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})"));
    const auto widest_window = [](const char* changes) {
        Graph graph;
        configured("qwen3_windowed", changes).describe()->build(graph);
        return std::ranges::max(graph.states, {}, &State::window).window;
    };
    EXPECT_EQ(widest_window(R"({"sliding_window": "absent"})"), 4096);
    EXPECT_EQ(widest_window(R"({"sliding_window": null, "layer_types": null})"), 0);
}

TEST(Layout, OlderSpellingsMeanWhatTheyDoToTransformers) {
    EXPECT_LT(worst(errors_with("qwen2", R"({"original_max_position_embeddings": 128.0, "rope_scaling": {"factor": 4,
        "rope_type": "yarn", "type": "dynamic", "original_max_position_embeddings": 7, "mscale": 0, "beta_fast": 0}})")),
              kPreciseTolerance);
    EXPECT_LT(worst(errors_with("qwen3_next", R"({"layer_types": ["mamba", "attention"]})")), kPreciseTolerance);
}

TEST(Layout, AGgufsKeyThatWouldChangeTheResultIsRefusedAndAnUnknownOneNoted) {
    const GgufFile original(Fixture("llama").folder / "model.gguf");
    const auto with = [&](const char* key, const Json& value) {
        GgufFile file = original;
        file.metadata.set(key, value);
        return file.describe();
    };
    for (const char* key : {"llama.logit_scale", "llama.attention.scale", "llama.final_logit_softcapping",
                            "llama.attention.max_alibi_bias", "llama.rope.scaling.yarn_ext_factor"})
        EXPECT_TRUE(fails_with(Status::unsupported, {key}, [&] { with(key, 0.5); }));
    EXPECT_EQ(notes_of(*with("llama.attention.scale", 0.25)), "");
    EXPECT_TRUE(mentions(notes_of(*with("llama.novelty", 1)), {"not known", "llama.novelty"}));
    const char* heads = "llama.attention.head_count_kv";
    EXPECT_LT(Fixture("llama").worst_error(*with(heads, Json::Array{2, 2})), kPreciseTolerance);
    EXPECT_TRUE(fails_with(Status::unsupported, {heads}, [&] { with(heads, Json::Array{2, 1}); }));
}

TEST(Ollama, Qwen35MatchesTransformers) {
    const Fixture fixture("qwen3_5_moe");
    GgufFile file(fixture.folder / "model.gguf");
    std::erase_if(file.tensors, [](const auto& tensor) { return tensor.first.starts_with("blk.2."); });
    for (const char* key : {"qwen35moe.attention.recurrent_layers", "qwen35moe.nextn_predict_layers"})
        file.erase_key(key);
    file.metadata.set("qwen35moe.block_count", 2);
    file.metadata.set("qwen35moe.attention.head_count_kv", Json::Array{0, 2});
    file.metadata.set("qwen35moe.feed_forward_length", 0);
    file.metadata.set("qwen35moe.ssm.v_head_reordered", true);
    file.rename("ssm_dt.bias", "ssm_dt");
    file.tensors["v.blk.0.attn_q.weight"] = file.tensors["mtp.fc.weight"] = kOne;
    EXPECT_LT(fixture.worst_error(*file.describe()), kPreciseTolerance);
    EXPECT_TRUE(mentions(notes_of(*file.describe()), {"vision tower (v.blk", "mtp.fc"}));
    file.metadata.set("qwen35moe.ssm.v_head_reordered", false);
    EXPECT_GT(fixture.worst_error(*file.describe()), 100 * kPreciseTolerance);
}

TEST(Ollama, GptOssMatchesTransformersWithGateAndUpApartOrAlternating) {
    const Fixture fixture("gpt_oss");
    GgufFile file(fixture.folder / "model.gguf");
    for (const char* key : {"rope.scaling.type", "rope.scaling.yarn_truncate", "expert_feed_forward_length"})
        file.erase_key(text("gpt-oss.{}", key));
    file.metadata.set("general.architecture", "gptoss");
    for (const auto& [from, to] : {std::pair{"gpt-oss.", "gptoss."},
                                   {"attn_output", "attn_out"},
                                   {"attn_sinks.weight", "attn_sinks"},
                                   {"post_attention_norm", "ffn_norm"}})
        file.rename(from, to);
    EXPECT_LT(fixture.worst_error(*file.describe()), kPreciseTolerance);

    for (const char* name : {"blk.0.ffn_{}_exps.weight", "blk.0.ffn_{}_exps.bias"}) {
        const auto named = [&](const char* part) { return vtext(name, fmt::make_format_args(part)); };
        const FloatTensor gate = file.tensors.extract(named("gate")).mapped(),
                          up = file.tensors.extract(named("up")).mapped();
        FloatTensor& both = file.tensors[named("gate_up")] = {gate.shape};
        both.shape[1] *= 2;
        const int64_t row = gate.shape.size() == 3 ? gate.shape[2] : 1;
        for (int64_t at = 0; at < std::ssize(gate.values); at += row)
            for (const FloatTensor* half : {&gate, &up})
                both.values.insert(both.values.end(), half->values.begin() + at, half->values.begin() + at + row);
    }
    EXPECT_LT(fixture.worst_error(*file.describe()), kPreciseTolerance);
}

}  // namespace
}  // namespace kerf::test
