// What `kerf plan` and the commands that load say of memory, remedies and flags that come to nothing.
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

class PlanCommand : public ProgramTest {
protected:
    Outcome plan(const Arguments& flags) const { return run(on(model_, "plan", flags)); }

    static Json json_of(const Outcome& outcome) { return Json::parse(outcome.out, "the plan, with " + outcome.err); }

    static int64_t bytes(const Json& plan, int device, const char* key) {
        return plan["devices"].array("devices").at(device)[key].integer(key);
    }
};

TEST_F(PlanCommand, QuantizingIsOfferedWithTheContextThatItGives) {
    int budget = 2 << 20;
    while (plan({"--memory", std::to_string(budget)}).status == 0) budget -= budget / 8;
    const std::string memory = std::to_string(budget);
    const int64_t context = json_of(plan({"--json", "--memory", memory, "--quantize", "int8"}))["context"].integer("");
    ASSERT_LT(context, 32768);
    EXPECT_TRUE(mentions(plan({"--memory", memory}).err, {text("--quantize int8 fits with a context of {}", context)}));
}

TEST_F(PlanCommand, TheCacheIsAContextForEachSequenceUnlessItIsNamed) {
    EXPECT_EQ(json_of(plan({"--json", "--ctx", "1k", "--parallel", "3"}))["cache_tokens"], 3072);
    EXPECT_TRUE(mentions(plan({"--ctx", "1k", "--parallel", "3", "--cache-tokens", "2k"}).out,
                         {"a context of 1024 tokens, 3 at once in a cache of 2048"}));
    EXPECT_TRUE(refused(plan({"--ctx", "1k", "--cache-tokens", "1000"}), 2, {"--cache-tokens is 1000"}));
}

TEST_F(PlanCommand, ActivationsReachThePlannerOrAreRefused) {
    EXPECT_FALSE(mentions(plan({"--activations", "auto"}).out, {"warning"}));
    EXPECT_TRUE(mentions(plan({"--activations", "16", "--precise"}).out, {"--activations has no effect"}));
    EXPECT_TRUE(refused(plan({"--activations", "8", "--precise"}), 2, {"--precise", "--activations 8"}));
    EXPECT_TRUE(refused(plan({"--activations", "4"}), 2, {"--activations", "16"}));
}

TEST_F(PlanCommand, ATokenizerThatRunWouldRefuseIsWarnedOf) {
    EXPECT_FALSE(mentions(plan({}).out, {"warning"}));
    const std::filesystem::path tokenizer = model_.folder.path() / "tokenizer.json";
    std::filesystem::resize_file(tokenizer, 100);
    EXPECT_TRUE(mentions(plan({}).out, {"warning: this model will not open for text", "tokenizer.json", "cut short"}));
    std::filesystem::remove(tokenizer);
    const Outcome missing = plan({"--json"});
    EXPECT_EQ(missing.status, 0);
    EXPECT_TRUE(mentions(json_of(missing)["warnings"].dump(), {"has no tokenizer.json"}));
}

TEST_F(PlanCommand, QuantizingWhatIsQuantizedAlreadyIsNotedByEveryCommand) {
    EXPECT_FALSE(mentions(plan({"--quantize", "int4"}).out, {"--quantize"}));
    model_.files.config.set("quantization_config", Json::Object{{"quant_method", "fp8"}});
    const auto store_as_fp8 = [&](const std::string& module) {
        StoredTensor& weight = model_.files.tensors.at(module + ".weight");
        weight = {"F8_E4M3", weight.shape, std::string(weight.shape[0] * weight.shape[1], 0)};
        model_.files.tensors[module + ".weight_scale"] = stored({{1}, {1}}, "F32");
        model_.save();
    };
    for (const char* name : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up"})
        store_as_fp8(text("model.layers.0.{}_proj", name));
    store_as_fp8("lm_head");
    EXPECT_TRUE(mentions(plan({"--quantize", "int8"}).out, {"note: --quantize saves only"}));

    store_as_fp8("model.layers.0.mlp.down_proj");
    EXPECT_TRUE(mentions(plan({"--quantize", "int4"}).out, {"note: --quantize has no effect"}));
    EXPECT_TRUE(mentions(run(on(model_, "run", {"Hi", "-n", "1", "--quantize", "int4"})).err,
                         {"note: --quantize has no effect"}));
}

TEST_F(PlanCommand, WhatACardPinsIsInTheCpusTotal) {
    if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    Arguments arguments = {"plan", model_.path(), "--devices", "sm_86,cpu", "--split", "1,1"};
    const std::string table = run(command(arguments)).out;
    EXPECT_TRUE(mentions(table, {"pinned"}));
    EXPECT_FALSE(mentions(table, {"host's memory"}));

    arguments.emplace_back("--json");
    const Json split = json_of(run(command(arguments)));
    const auto own = [&](int device) {
        return bytes(split, device, "weights") + bytes(split, device, "cache") + bytes(split, device, "scratch");
    };
    const int64_t pinned = bytes(split, 0, "pinned");
    EXPECT_GT(pinned, 0);
    EXPECT_EQ(bytes(split, 0, "total"), own(0));
    EXPECT_EQ(bytes(split, 1, "pinned"), pinned);
    EXPECT_EQ(bytes(split, 1, "total"), own(1) + pinned);

    const std::string alone = run(command({"plan", model_.path(), "--devices", "sm_86"})).out;
    EXPECT_TRUE(mentions(alone, {"sm_86", "budget"}));
    EXPECT_FALSE(mentions(alone, {"pinned"}));
}

}  // namespace
}  // namespace kerf::test
