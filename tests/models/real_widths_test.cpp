// Checkpoints that other engines refuse, or die on, because a width misses a kernel's tile. Each has its model's real
// widths and format, with few layers, few experts and a small vocabulary.
#include <algorithm>

#include "models/plan/plan.h"
#include "tests/models/builder.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// A prefill, then decode steps of one token and of several.
const std::vector<int> kSteps = {9, 1, 2};

Json config_of(const char* members, const Json::Object& more = {}) {
    Json config = Json::parse(members, "the config");
    config.set("vocab_size", 300);
    config.set("max_position_embeddings", 32768);
    config.set("rms_norm_eps", 1e-6);
    for (const auto& [key, value] : more) config.set(key, value);
    return config;
}

// What Qwen3.5, Qwen3.6 and Qwen3-Next share. A delta net comes first, then attention.
Json hybrid_config(const Json::Object& more) {
    return config_of(R"({"num_hidden_layers": 2, "full_attention_interval": 2, "hidden_size": 2048, "head_dim": 256,
        "num_attention_heads": 16, "num_key_value_heads": 2, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "rope_theta": 1e7,
        "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512})",
                     more);
}

CheckpointFiles hybrid(const Json& config, CheckpointBuilder::Format format, const std::string& prefix) {
    CheckpointBuilder builder(config, format, prefix);
    for (int layer = 0; layer < config["num_hidden_layers"].integer("layers"); ++layer) {
        layer == 0 ? builder.delta_net(layer) : builder.attention(layer);
        config["intermediate_size"].is_null() ? builder.experts(layer) : builder.mlp(layer);
    }
    return std::move(builder.files);
}

std::unique_ptr<Model> autoround_35b(Json::Object changes) {
    changes.emplace_back("model_type", "qwen3_5_moe_text");
    return hybrid(hybrid_config(changes), CheckpointBuilder::autoround, "model.language_model.").describe();
}

std::unique_ptr<Model> requantized_gpt_oss_20b() {
    CheckpointBuilder builder(config_of(R"({"model_type": "gpt_oss", "num_hidden_layers": 1, "hidden_size": 2880,
        "intermediate_size": 2880, "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64,
        "sliding_window": 128, "num_local_experts": 3, "num_experts_per_tok": 2,
        "rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096}})"),
                              CheckpointBuilder::packed_mxfp4);
    builder.attention(0);
    builder.experts(0);
    return builder.files.describe();
}

// With the tuned kernels, and far more closely with the scalar ones.
void expect_the_same_on_two(const Model& model, const Device& device, CacheType cache) {
    expect_agreement_with_scalar(model, tensor_split(model, device, {1, 1}), {2, 1}, cache);
    const std::vector<int> tokens = {7, 299, 150};
    EXPECT_LT(worst_error(logits_of(model, tensor_split(model, scalar_device(), {1, 1}), tokens, {3}),
                          logits_of(model, scalar_device(), tokens, {3}), model.info().vocabulary),
              kPreciseTolerance);
}

// The model agrees with the scalar device, the weight of this name has this type, and no weight is on a slow kernel.
// A card, and the best of the CPU's instruction sets, also run it split in two.
void expect_fast_and_right(const Model& model, const Device& device, const std::string& weight, Codes codes,
                           CacheType cache = CacheType::f16) {
    Graph graph;
    output(model.build(graph));
    int found = 0;
    for (const Placement& placement : compile(graph, device, {.cache = cache})->placements()) {
        const std::string& name = placement.weight->name();
        if (device.instruction_set != "portable") {  // which is the slow kernel, asked for
            EXPECT_EQ(join(placement.declined, "; "), "") << name;
        }
        found += name.ends_with(weight) && placement.weight->type().codes == codes;
    }
    EXPECT_GT(found, 0) << weight;
    expect_agreement_with_scalar(model, device, kSteps, cache);
    if (device.kind == Device::cuda || device.instruction_set == cpu_device().instruction_set)
        expect_the_same_on_two(model, device, cache);
}

TEST_P(TunedBackend, Qwen35BInAutoRoundWithQuantizedDeltaGatesOf32Outputs) {
    expect_fast_and_right(*autoround_35b({{"num_experts", 9}, {"num_experts_per_tok", 8}}), device(), "in_proj_a",
                          Codes::int4);
}

TEST_P(TunedBackend, Qwen35BInAutoRoundWithQuantizedDeltaGatesOf8And48And96Outputs) {
    for (const int outputs : {8, 48, 96}) {
        SCOPED_TRACE(outputs);
        const std::unique_ptr<Model> model = autoround_35b({{"num_hidden_layers", 1},
                                                            {"linear_num_value_heads", outputs},
                                                            {"linear_num_key_heads", std::min(outputs, 16)}});
        expect_fast_and_right(*model, device(), "in_proj_b", Codes::int4);
    }
}

TEST_P(TunedBackend, GptOss20BRequantizedToPackedMxfp4) {
    expect_fast_and_right(*requantized_gpt_oss_20b(), device(), "o_proj", Codes::e2m1);
}

// The scalar kernels are too slow for long inputs, and need not see them: these layers treat each row by itself.
TEST_P(TunedBackend, GptOss20BLayersOf2880By2880TakeFrom1To32768Tokens) {
    constexpr int kWidth = 2880;
    Graph whole;
    requantized_gpt_oss_20b()->build(whole);
    const auto mixture = std::get<op::Experts>(*std::find_if(
        whole.ops.begin(), whole.ops.end(), [](const Op& op) { return std::holds_alternative<op::Experts>(op); }));

    const auto run = [&](const Device& where, const std::vector<float>& x, const std::vector<float>& ids) {
        Graph graph;
        const Tensor in = input(graph, kWidth);
        const Routing routing{input(graph, 1), input(graph, 1)};
        const Tensor out = experts(in, routing, mixture.experts, mixture.gating) + linear(in, mixture.experts[0].down);
        const std::vector<float> weights(ids.size(), 1);
        return run_sequence(where, out, {static_cast<int>(ids.size())},
                            {{in.id, x}, {routing.ids.id, ids}, {routing.weights.id, weights}});
    };
    std::vector<float> sampled_x, sampled_ids, sampled_results;
    for (const int tokens :
         device().kind == Device::cuda ? std::vector{1, 8, 17, 257, 4097, 32768} : std::vector{1, 33}) {
        const std::vector<float> x = seeded_floats(std::to_string(tokens), 0, 2, {tokens, kWidth}).values;
        std::vector<float> ids(tokens);
        for (int row = 0; row < tokens; ++row) ids[row] = static_cast<float>(mix_bits(row) % mixture.experts.size());
        const std::vector<float> results = run(device(), x, ids);
        EXPECT_TRUE(std::all_of(results.data(), results.data() + results.size(), [](float y) { return y == y; }));
        for (int row = tokens - 1; row >= 0; row -= tokens / 6 + 1) {
            const ptrdiff_t at = ptrdiff_t{row} * kWidth;
            sampled_x.insert(sampled_x.end(), x.begin() + at, x.begin() + at + kWidth);
            sampled_results.insert(sampled_results.end(), results.begin() + at, results.begin() + at + kWidth);
            sampled_ids.push_back(ids[row]);
        }
    }
    expect_quantized_tolerance(row_errors(sampled_results, run(scalar_device(), sampled_x, sampled_ids), kWidth),
                               device());
}

TEST_P(TunedBackend, W4A16WithAnIntermediateSizeOf2112) {
    CheckpointBuilder builder(config_of(R"({"model_type": "qwen3", "num_hidden_layers": 1, "hidden_size": 2816,
        "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256})"),
                              CheckpointBuilder::w4a16);
    builder.attention(0);
    builder.mlp(0);
    expect_fast_and_right(*builder.files.describe(), device(), "down_proj", Codes::int4);
}

// A windowed layer, then a global one.
std::unique_ptr<Model> w4a16_gemma_26b() {
    CheckpointBuilder builder(config_of(R"({"model_type": "gemma4_text", "num_hidden_layers": 2, "hidden_size": 2816,
        "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256,
        "global_head_dim": 512, "num_global_key_value_heads": 2, "attention_k_eq_v": true, "sliding_window": 1024,
        "enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 704,
        "final_logit_softcapping": 30, "tie_word_embeddings": false})"),
                              CheckpointBuilder::w4a16, "model.language_model.");
    builder.gemma_layer(0, false);
    builder.gemma_layer(1, true);
    return builder.files.describe();
}

TEST_P(TunedBackend, Gemma26BInW4A16) {
    expect_fast_and_right(*w4a16_gemma_26b(), device(), "experts.0.down_proj", Codes::int4);
}

TEST(RealWidths, Gemma26BInW4A16HasNoSlowKernelOnOneToThreeAmpereCards) {
    if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    const std::unique_ptr<Model> model = w4a16_gemma_26b();
    for (const char* devices : {"sm_86", "sm_86,sm_86", "sm_86,sm_86,sm_86"}) {
        const Plan plan = make_plan(*model, {.devices = devices, .absent_cards = true});
        ASSERT_TRUE(plan.fits()) << plan.refusal->message();
        for (const std::string& warning : messages_of(plan.warnings))
            EXPECT_EQ(warning.find("slow kernel"), warning.npos) << warning;
    }
}

TEST_P(TunedBackend, Qwen35FineTuneWithAllZeroVisionWeightsInFp8WithAnFp8Cache) {
    const Json config = hybrid_config({{"model_type", "qwen3_5_text"},
                                       {"hidden_size", 1024},
                                       {"intermediate_size", 3584},
                                       {"num_attention_heads", 8},
                                       {"linear_num_value_heads", 16}});
    CheckpointFiles files = hybrid(config, CheckpointBuilder::bf16, "model.language_model.");
    files.config = Json::Object{{"model_type", "qwen3_5"}, {"text_config", config}};
    for (const auto& [name, shape] : std::map<std::string, Shape>{{"patch_embed.proj.weight", {768, 3, 2, 16, 16}},
                                                                  {"blocks.0.attn.qkv.weight", {2304, 768}},
                                                                  {"merger.linear_fc2.weight", {1024, 3072}}})
        files.tensors["model.visual." + name] = stored(seeded_floats(name, 0, 0, shape));
    expect_fast_and_right(*files.describe({.quantize = Quantize::fp8}), device(), "in_proj_qkv", Codes::e4m3,
                          CacheType::fp8);
}

TEST_P(TunedBackend, Qwen3NextWithItsFusedProjectionInFp8WithAnFp8Cache) {
    const CheckpointFiles files =
        hybrid(hybrid_config({{"model_type", "qwen3_next"}}), CheckpointBuilder::bf16, "model.");
    expect_fast_and_right(*files.describe({.quantize = Quantize::fp8}), device(), "in_proj_qkvz[z]", Codes::e4m3,
                          CacheType::fp8);
}

}  // namespace
}  // namespace kerf::test
