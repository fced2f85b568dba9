// Adapters that PEFT saved, with its logits (tests/tools/adapter_fixtures.py).
#include "models/adapters/adapter.h"

#include <cstring>

#include "base/os/files.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/json.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

const fs::path kAdapters = "tests/data/adapters";
constexpr const char* kNames[] = {"llama",   "qwen2",       "qwen3",      "qwen3_next",
                                  "qwen3_5", "qwen3_5_moe", "gemma4_moe", "gemma4_e2b"};
const std::vector<int> kSteps = {12, 1, 3};

// The base's fixture, with the logits that it has under its adapter.
Fixture adapted_fixture(const std::string& name) {
    Fixture fixture(name);
    const std::string bytes = read_file(kAdapters / name / "logits.f32");
    fixture.logits.resize(bytes.size() / sizeof(float));
    std::memcpy(fixture.logits.data(), bytes.data(), bytes.size());
    fixture.tokens.resize(16);
    return fixture;
}

ModelOptions with(const fs::path& adapter, float scale = 1) { return {.adapters = {{Adapter::open(adapter), scale}}}; }

// An adapter of PEFT's that a test may change.
struct PeftFiles {
    explicit PeftFiles(const std::string& name) : config(read_json(kAdapters / name / "adapter_config.json")) {
        const std::shared_ptr<const Adapter> adapter = Adapter::open(kAdapters / name);
        for (const auto* tensor : adapter->tensors.by_name())
            tensors[tensor->name] = {std::string(tensor->dtype), tensor->shape, std::string(as_text(tensor->bytes()))};
    }

    ModelOptions options() const {
        const TempFolder folder;
        CheckpointFiles{config, tensors}.write(folder.path());
        fs::rename(folder.path() / "config.json", folder.path() / "adapter_config.json");
        fs::rename(folder.path() / "model.safetensors", folder.path() / "adapter_model.safetensors");
        return with(folder.path());
    }

    Json config;
    std::map<std::string, StoredTensor> tensors;
};

TEST(Adapter, MatchesPeftFromEitherContainerOverEitherContainer) {
    for (const char* name : kNames) {
        const Fixture fixture = adapted_fixture(name);
        for (const fs::path& adapter : {kAdapters / name, kAdapters / name / "adapter.gguf"}) {
            if (!fs::exists(adapter)) continue;
            EXPECT_LT(fixture.worst_error(*fixture.describe(with(adapter))), kPreciseTolerance) << adapter;
            for (const fs::path& base : {fixture.folder / "model.gguf", fixture.folder / "fused.gguf"}) {
                if (!fs::exists(base)) continue;
                EXPECT_LT(fixture.worst_error(*describe(base, with(adapter))), kPreciseTolerance) << adapter << base;
            }
        }
    }
}

TEST(Adapter, MatchesPeftInEverySplit) {
    for (const char* name : kNames) {
        const Fixture fixture = adapted_fixture(name);
        const std::unique_ptr<Model> model = describe(fixture.folder / "model.gguf", with(kAdapters / name));
        std::vector<Partition> partitions;
        for (const std::vector<double>& shares : {std::vector<double>{1, 1}, {3, 1, 1}})
            partitions.push_back(tensor_split(*model, scalar_device(1), shares));
        const int half = partitions[0].stages[0].layers / 2, rest = partitions[0].stages[0].layers - half;
        Partition& by_layers = partitions.emplace_back(partitions[0]);
        by_layers.stages = {{.devices = {0}, .shares = {1}, .layers = half},
                            {.devices = {1}, .shares = {1}, .layers = rest}};
        if (model->info().has_experts) {
            Partition& in_ram = partitions.emplace_back(partitions[0]);
            in_ram.expert_layers = 1;
            in_ram.expert_device = 2;
            in_ram.devices.push_back(scalar_device(1));
        }
        for (const Partition& partition : partitions)
            EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, kSteps), fixture.logits,
                                  model->info().vocabulary),
                      kPreciseTolerance)
                << name << ": " << model->split(partition).split.cut;
    }
}

TEST_P(TunedBackend, AnAdapterMatchesPeft) {
    for (const char* name : {"llama", "qwen2", "qwen3", "qwen3_5", "gemma4_e2b"}) {
        const Fixture fixture = adapted_fixture(name);
        const std::unique_ptr<Model> model = describe(fixture.folder / "model.gguf", with(kAdapters / name));
        for (const std::vector<double>& shares : {std::vector<double>{1}, {1, 1}}) {
            const std::vector<float> got =
                logits_of(*model, tensor_split(*model, device(), shares), fixture.tokens, kSteps);
            EXPECT_LT(worst_error(got, fixture.logits, model->info().vocabulary), kTunedTolerance) << name;
        }
    }
}

TEST_P(TunedBackend, AnAdapterOverQuantizedWeightsAndExpertsAgreesWithTheScalarKernels) {
    for (const char* name : {"llama", "qwen3_5_moe", "gemma4_moe"}) {
        SCOPED_TRACE(name);
        ModelOptions options = with(kAdapters / name);
        options.quantize = Quantize::int4;
        expect_agreement_with_scalar(*Fixture(name).describe(options), device(), {40, 1, 3});
    }
}

TEST(Adapter, LeavesTheBasesWeightsAsTheyAre) {
    const auto weights_of = [](ModelOptions options) {
        options.quantize = Quantize::int4;
        Graph graph;
        Fixture("llama").describe(options)->build(graph);
        std::map<std::string, std::vector<float>> weights;
        for (const WeightPtr& weight : graph.weights())
            if (!mentions(weight->name(), {"lora_"})) weights[weight->name()] = dequantize(*weight);
        return weights;
    };
    EXPECT_EQ(weights_of(with(kAdapters / "llama")), weights_of({}));
}

TEST(Adapter, ScalesAddUp) {
    const Fixture base("llama"), adapted = adapted_fixture("llama");
    EXPECT_LT(base.worst_error(*base.describe(with(kAdapters / "llama", 0))), kPreciseTolerance);
    EXPECT_GT(base.worst_error(*base.describe(with(kAdapters / "llama"))), 0.1);
    ModelOptions two = with(kAdapters / "llama", 1.5);
    two.adapters.push_back({Adapter::open(kAdapters / "llama/adapter.gguf"), -0.5});
    EXPECT_LT(adapted.worst_error(*adapted.describe(two)), kPreciseTolerance);
}

TEST(Adapter, OfTheVisionTowerLeavesTextAlone) {
    const ModelInfo info = Fixture("qwen3_5").describe(with(kAdapters / "qwen3_5"))->info();
    EXPECT_FALSE(info.vision);
    EXPECT_TRUE(mentions(info.no_vision, {"visual.", "lora_A"}));
}

TEST(Adapter, OfKeysThatALayerDoesNotComputeChangesNothing) {
    PeftFiles files("gemma4_e2b");
    const std::string layers = "base_model.model.model.language_model.layers.";
    for (const char* half : {"A", "B"}) {
        const std::string tensor = text(".self_attn.k_proj.lora_{}.weight", half);
        files.tensors[text("{}3{}", layers, tensor)] = files.tensors.at(text("{}1{}", layers, tensor));
    }
    const Fixture fixture = adapted_fixture("gemma4_e2b");
    EXPECT_LT(fixture.worst_error(*fixture.describe(files.options())), kPreciseTolerance);
}

TEST(Adapter, AMethodThatIsNotPlainLoraIsRefusedByName) {
    for (const auto& [key, value] : Json::Object{{"peft_type", "IA3"},
                                                 {"use_dora", true},
                                                 {"init_lora_weights", "pissa_niter_4"},
                                                 {"alora_invocation_tokens", Json::Array{1}}}) {
        PeftFiles files("llama");
        files.config.set(key, value);
        EXPECT_TRUE(fails_with(Status::unsupported, {key, "merge"}, [&] { files.options(); }));
    }
    EXPECT_TRUE(
        fails_with(Status::invalid_argument, {"no adapter"}, [] { with("tests/data/models/llama/model.gguf"); }));
    EXPECT_TRUE(fails_with(Status::not_found, {"adapter_config.json"}, [] { with("tests/data/models/llama"); }));
}

TEST(Adapter, ATargetThatCannotBeAdaptedIsRefusedByName) {
    const Fixture base("qwen3_5_moe");
    const std::string layer = "base_model.model.model.language_model.layers.0.";
    for (const auto& [tensor, reason] : {std::pair{"mlp.experts.lora_A.weight", "routed experts"},
                                         {"mlp.experts.3.up_proj.lora_B.weight", "routed experts"},
                                         {"input_layernorm.weight", "whole tensors"},
                                         {"linear_attn.in_proj_z.base_layer.weight", "whole tensors"},
                                         {"linear_attn.in_proj_z.lora_magnitude_vector", "whole tensors"},
                                         {"self_attn.q_proj.lora_A.weight", "no such projection"}}) {
        PeftFiles files("qwen3_5_moe");
        files.tensors[layer + tensor] = stored({{1, 1}, {1}});
        EXPECT_TRUE(fails_with(Status::unsupported, {tensor, reason}, [&] { base.describe(files.options()); }));
    }
}

TEST(Adapter, OneOfAnotherModelOrWithAHalfMissingIsRefused) {
    const Fixture base("llama");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"qwen35moe", "llama"},
                           [&] { base.describe(with(kAdapters / "qwen3_5_moe/adapter.gguf")); }));
    PeftFiles files("llama");
    const std::string tensor = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight";
    files.tensors[tensor] = stored({{2, 3}, {1, 2, 3, 4, 5, 6}});
    EXPECT_TRUE(fails_with(Status::bad_file, {tensor, "[70, 3]"}, [&] { base.describe(files.options()); }));
    files.tensors.erase(tensor);
    EXPECT_TRUE(
        fails_with(Status::bad_file, {"up_proj.lora_A", "other half"}, [&] { base.describe(files.options()); }));
}

}  // namespace
}  // namespace kerf::test
