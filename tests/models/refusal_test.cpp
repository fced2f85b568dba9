// What describing a checkpoint refuses, and that the message names the cause.
#include "tests/models/fixture.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// Describes a fixture after giving its config the members of the JSON object `changes`.
std::function<void()> with_config(const char* name, const char* changes) {
    return [=] {
        Fixture fixture(name);
        const Json members = Json::parse(changes, "the changes");
        for (const auto& [key, value] : members.object("the changes")) fixture.config.set(key, value);
        fixture.describe();
    };
}

TEST(Refusal, OfWhatKerfDoesNotRunNamesItAndWhatItDoesRun) {
    const auto refused = [](const char* fixture, const char* changes, std::initializer_list<std::string_view> words) {
        return fails_with(Status::unsupported, words, with_config(fixture, changes));
    };
    EXPECT_TRUE(refused("llama", R"({"model_type": "mamba"})", {"config.json", "\"mamba\"", "qwen3_5_moe"}));
    EXPECT_TRUE(refused("llama", R"({"hidden_act": "gelu"})", {"hidden_act \"gelu\"", "silu"}));
    EXPECT_TRUE(
        refused("llama", R"({"rope_scaling": {"type": "dynamic"}})", {"rope_scaling.type \"dynamic\"", "yarn"}));
    EXPECT_TRUE(refused("qwen3", R"({"rope_parameters": {"rope_type": "longrope"}})", {"\"longrope\""}));
    EXPECT_TRUE(refused("qwen3", R"({"layer_types": ["full_attention", "chunked"]})", {"layer_types \"chunked\""}));
    EXPECT_TRUE(refused("gpt_oss", R"({"swiglu_alpha": 1.0})", {"swiglu_alpha", "1.702"}));
    EXPECT_TRUE(refused("qwen3_5", R"({"output_gate_type": "sigmoid"})", {"output_gate_type \"sigmoid\"", "swish"}));
    EXPECT_TRUE(refused("smollm3", R"({"use_sliding_window": true, "sliding_window": 8})", {"use_sliding_window"}));
    EXPECT_TRUE(refused("qwen3", R"({"is_causal": false})", {"is_causal", "bidirectional"}));
    EXPECT_TRUE(refused("qwen3", R"({"per_layer_config": {"1": {"rms_norm_eps": 1}}})", {"per_layer_config"}));
    const char* gemma = "gemma4_moe";
    EXPECT_TRUE(refused(gemma, R"({"model_type": "gemma4_unified"})", {"model_type", "gemma4_unified"}));
    EXPECT_TRUE(refused("gemma4_e4b", R"({"vocab_size_per_layer_input": 100})", {"vocab_size_per_layer_input", "101"}));
    EXPECT_TRUE(refused(gemma, R"({"num_kv_shared_layers": 1})", {"num_kv_shared_layers", "share keys"}));
    EXPECT_TRUE(refused(gemma, R"({"use_bidirectional_attention": "all"})", {"use_bidirectional_attention", "all"}));
    EXPECT_TRUE(refused(gemma, R"({"hidden_activation": "gelu"})", {"hidden_activation", "gelu_pytorch_tanh"}));
    EXPECT_TRUE(refused(gemma, R"({"rope_parameters": {"full_attention": {"rope_type": "dynamic"}}})",
                        {"rope_parameters.full_attention.rope_type", "dynamic"}));
}

TEST(Refusal, OfABadValueNamesItsKey) {
    const struct {
        const char *fixture, *changes, *words;
    } cases[] = {
        {"llama", R"({"model_type": null})", "model_type must be a string, but is missing"},
        {"llama", R"({"hidden_size": null})", "hidden_size must be a whole number, but is missing"},
        {"llama", R"({"hidden_size": "42"})", "hidden_size must be a whole number"},
        {"llama", R"({"num_attention_heads": 0})", "num_attention_heads must be between 1 and 1024, but is 0"},
        {"llama", R"({"num_hidden_layers": 4294967298})", "num_hidden_layers must be between 1 and 1024"},
        {"llama", R"({"vocab_size": -101})", "vocab_size must be between"},
        {"llama", R"({"num_key_value_heads": 4})", "num_attention_heads (6) must be a multiple of num_key_value_heads"},
        {"llama", R"({"rms_norm_eps": 0})", "rms_norm_eps must be positive"},
        {"llama", R"({"rope_theta": 1})", "rope_theta must be above 1"},
        {"llama", R"({"rope_theta": 1e300})", "rope_theta must be positive and finite"},
        {"llama", R"({"head_dim": 15})", "even number of a head's 15 elements"},
        {"llama", R"({"rope_scaling": 8})", "rope_scaling must be an object"},
        {"llama", R"({"rope_scaling": {"rope_type": "linear"}})", "factor must be a number, but is missing"},
        {"smollm3", R"({"no_rope_layers": [1, 0]})", "no_rope_layers has 2 entries for 4 layers"},
        {"llama", R"({"tie_word_embeddings": "no"})", "tie_word_embeddings must be true or false"},
        {"qwen3", R"({"layer_types": ["full_attention"]})", "layer_types has 1 entries for 2 layers"},
        {"qwen3", R"({"layer_types": ["full_attention", "sliding_attention"]})", "need use_sliding_window"},
        {"qwen3_moe", R"({"num_experts_per_tok": 6})", "num_experts_per_tok must be between 1 and 5"},
        {"qwen3_next", R"({"partial_rotary_factor": 1.5})", "partial_rotary_factor (1.5)"},
        {"qwen3_next", R"({"linear_num_key_heads": 4})", "must be a multiple of linear_num_key_heads (4)"},
        {"qwen3_5", R"({"text_config": []})", "text_config must be an object"},
        {"gpt_oss", R"({"num_local_experts": 100000})", "num_local_experts must be between 1 and 4096"},
        {"gemma4_moe", R"({"top_k_experts": 6})", "top_k_experts must be between 1 and 5"},
        {"gemma4_moe", R"({"per_layer_config": {"2": {}}})", "which is no layer's number"},
        {"gemma4_moe", R"({"per_layer_config": {"1": {"head_dim": 0}}})", "per_layer_config.1.head_dim must be"},
        {"gemma4_e4b", R"({"num_kv_shared_layers": 6})", "num_kv_shared_layers must be between 0 and 5"},
        {"gemma4_wide", R"({"global_head_dim": 2000})", "global_head_dim must be between 1 and 1024"},
    };
    for (const auto& [fixture, changes, words] : cases)
        EXPECT_TRUE(fails_with(Status::bad_file, {"config.json", words}, with_config(fixture, changes))) << changes;
}

TEST(Refusal, OfAConfigThatContradictsTheWeightsNamesATensor) {
    const struct {
        const char *fixture, *changes, *tensor;
    } cases[] = {
        {"llama", R"({"intermediate_size": 71})", "model.layers.0.mlp.gate_proj"},
        {"llama", R"({"num_hidden_layers": 3})", "model.layers.2.input_layernorm.weight"},
        {"llama", R"({"num_hidden_layers": 1})", "model.layers.1.input_layernorm.weight and 15 more"},
        {"llama", R"({"mlp_bias": false})", "model.layers.0.mlp.down_proj.bias"},
        {"qwen2", R"({"tie_word_embeddings": false})", "lm_head"},
        {"qwen3", R"({"attention_bias": true})", "_proj.bias"},
        {"qwen3_moe", R"({"num_experts": 4})", "model.layers.0.mlp.gate"},
        {"qwen3_next", R"({"full_attention_interval": 4})", "model.layers.1.linear_attn"},
    };
    for (const auto& [fixture, changes, tensor] : cases)
        EXPECT_TRUE(fails_with(Status::bad_file, {tensor}, with_config(fixture, changes))) << changes;
}

TEST(Refusal, OfAMissingTensorNamesIt) {
    for (const auto& [name, tensor] : {std::pair{"qwen2", "model.layers.1.self_attn.k_proj.bias"},
                                       {"qwen3_next", "model.layers.0.linear_attn.A_log"},
                                       {"gpt_oss", "model.layers.1.mlp.experts.down_proj_bias"},
                                       {"gpt_oss", "model.layers.0.self_attn.sinks"}}) {
        Fixture fixture(name);
        fixture.take(tensor);
        EXPECT_TRUE(fails_with(Status::bad_file, {tensor}, [&] { fixture.describe(); }));
    }
}

TEST(Refusal, OfAnUnexplainedTensorNamesIt) {
    Fixture fixture("qwen3_5");
    fixture.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{1}, {1}};
    EXPECT_NO_THROW(fixture.describe());
    const std::string tensor = "model.language_model.layers.0.mlp.up_proj.lora_A.weight";
    fixture.tensors[tensor] = {{1}, {1}};
    EXPECT_TRUE(fails_with(Status::bad_file, {tensor}, [&] { fixture.describe(); }));
}

TEST(Refusal, OfAnMlxConversionWhoseNormsAlreadyHoldTheOne) {
    Fixture fixture("qwen3_next");
    Shape& shape = fixture.tensors.at("model.layers.0.linear_attn.conv1d.weight").shape;
    std::swap(shape[1], shape[2]);
    EXPECT_TRUE(fails_with(Status::unsupported, {"conv1d.weight", "MLX"}, [&] { fixture.describe(); }));
}

}  // namespace
}  // namespace kerf::test
