// Past a limit, the program names it, and has not first spent memory in proportion to what it was given.
#include "tests/cli/program.h"
#include "tests/models/fixture.h"
#include "tests/quant/files.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class Limits : public ProgramTest {
protected:
    // With 1 GiB of address space, unless a sanitizer needs more.
    static Outcome run_confined(Command program, const char* input = "/dev/null") {
        const std::string script = text(R"({}exec "$@" <{})", KERF_SANITIZED ? "" : "ulimit -v 1048576; ", input);
        program.arguments.insert(program.arguments.begin(), {"sh", "-c", script, "sh"});
        return run(program);
    }

    Outcome ask(const ScriptedModel& model) const { return run_confined(on(model, "run", {"Hi", "-t", "1"})); }

    Outcome plan_gguf(uint64_t tensors, uint64_t keys, const std::string& rest = "") const {
        const fs::path file =
            home_.write("model.gguf", "GGUF" + bytes_of<uint32_t>({3}) + bytes_of<uint64_t>({tensors, keys}) + rest);
        fs::resize_file(file, 300 << 20);
        return run_confined(command({"plan", file, "--devices", "cpu"}));
    }
};

TEST_F(Limits, LeaveRoomForAnOrdinaryRun) { EXPECT_EQ(ask(model_).out, "Hello there!\n"); }

TEST_F(Limits, OfTheAddressSpaceBoundThePlan) {
    if (KERF_SANITIZED) GTEST_SKIP() << "a sanitizer needs the address space";
    const Arguments greedy = {"--ctx", "65536", "--parallel", "256", "-t", "1"};  // 4 GiB of cache, if that fits
    Command planning = on(model_, "plan", greedy), running = on(model_, "run", greedy);
    planning.arguments.emplace_back("--json");
    running.arguments.emplace_back("Hi");
    const Json plan = Json::parse(run_confined(planning).out, "the plan");
    EXPECT_LT(plan["devices"].array("devices").at(0)["budget"].integer("budget"), 1 << 30);
    EXPECT_EQ(run_confined(running).out, "Hello there!\n");
}

TEST_F(Limits, OfAPromptThatNeverEnds) {
    for (const Command& program :
         {on(model_, "run"), on(model_, "run", {"-f", "/dev/zero"}), on(model_, "perplexity", {"-f", "/dev/zero"}),
          command({"tokenize", model_.path(), "-f", "/dev/zero"})})
        EXPECT_TRUE(refused(run_confined(program, "/dev/zero"), 1, {"limit of 64.0 MiB"}));
    EXPECT_TRUE(mentions(run_confined(on(model_, "chat", {"-t", "1"}), "/dev/zero").err, {"limit of 64.0 MiB"}));
}

TEST_F(Limits, OfAModelsTextFiles) {
    for (const char* name : {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"}) {
        const ScriptedModel model;
        fs::resize_file(model.folder.write(name, "{"), 300 << 20);
        EXPECT_TRUE(refused(ask(model), 1, {name, "larger than the limit"}));
    }
}

TEST_F(Limits, OfJson) {
    model_.folder.write("config.json", std::string(1 << 20, '['));
    EXPECT_TRUE(refused(ask(model_), 1, {"config.json", "deeper than 128"}));
    std::string zeros = "0,";
    while (zeros.size() < 8 * Json::kMaxValues) zeros += zeros;
    model_.folder.write("config.json", "[" + zeros + "0]");
    EXPECT_TRUE(refused(ask(model_), 1, {"config.json", "more than 8000000 values"}));
}

TEST_F(Limits, OfHeaders) {
    const std::string key = bytes_of<uint64_t>({1}) + "k";
    EXPECT_TRUE(refused(plan_gguf(1ULL << 40, 0), 1, {"tensors", "limit of 2000000"}));
    EXPECT_TRUE(refused(plan_gguf(0, 1ULL << 40), 1, {"keys", "limit of 65536"}));
    EXPECT_TRUE(refused(plan_gguf(0, 1, bytes_of<uint64_t>({290 << 20})), 1, {"larger than 256 MiB"}));
    EXPECT_TRUE(refused(plan_gguf(0, 1, key + bytes_of<uint32_t>({9, 0, 290 << 20, 0})), 1, {"limit of 8000000"}));
    fs::resize_file(model_.folder.write("model.safetensors", bytes_of<uint64_t>({290 << 20})), 300 << 20);
    EXPECT_TRUE(refused(ask(model_), 1, {"model.safetensors", "header", "limit"}));
}

TEST_F(Limits, OfDimensions) {
    for (const char* key : {"hidden_size", "num_hidden_layers", "vocab_size", "intermediate_size"}) {
        ScriptedModel model;
        model.files.config.set(key, 1 << 30);
        model.save();
        EXPECT_TRUE(refused(ask(model), 1, {key, "must be between 1 and"}));
    }
}

TEST_F(Limits, OfWhatIsRepeatedForEachSettingOrLayer) {
    Json::Object many;
    for (int i = 0; i < 30'000; ++i) many.emplace_back(std::to_string(i), 0);
    const auto ask_with = [&](const char* key, const Json& value) {
        ScriptedModel model;
        model.files.config.set(key, value);
        model.save();
        return ask(model);
    };
    EXPECT_TRUE(refused(ask_with("rope_scaling", Json::Object{{std::string(100'000, 'x'), many}}), 1, {"256 bytes"}));
    EXPECT_TRUE(refused(ask_with("rope_scaling", many), 1, {"8192 settings"}));
    const Json gptq =
        Json::Object{{"quant_method", "gptq"}, {"bits", 4}, {"group_size", 32}, {"dynamic", Json::Object{{".", many}}}};
    EXPECT_TRUE(refused(ask_with("quantization_config", gptq), 1, {"256 settings"}));
    const Outcome quoted = ask_with("quantization_config", Json::Object{{"quant_method", std::string(100'000, 'x')}});
    EXPECT_TRUE(refused(quoted, 1, {"quant_method", "kerf reads"}));
    EXPECT_LT(quoted.err.size(), 5000U);

    Fixture sparse("qwen3_moe");
    sparse.config.set("num_hidden_layers", 1024);
    sparse.config.set("num_experts", 4096);
    sparse.config.set("num_local_experts", 4096);
    EXPECT_TRUE(fails_with(Status::unsupported, {"65536 in all"}, [&] { sparse.describe(); }));
}

TEST_F(Limits, OfATokenizer) {
    std::string numbers = "1e20,", merges = R"("a b",)";
    while (numbers.size() < 5 * Json::kMaxValues) numbers += numbers, merges += merges;
    model_.folder.write("tokenizer.json", R"({"x": [)" + numbers + "0]}");
    EXPECT_TRUE(refused(ask(model_), 1, {"tokenizer.json", "8000000 values"}));
    model_.folder.write("tokenizer.json", R"({"model": {"merges": [)" + merges + R"("a b"]}})");
    EXPECT_TRUE(refused(ask(model_), 1, {"tokenizer.json", "4194304 merges"}));
}

TEST_F(Limits, OfHowOftenAnIndexNamesOneFile) {
    model_.folder.write("empty.safetensors", safetensors_file(RawTensors()));
    for (const auto& [name, cause] :
         {std::pair{"./empty.safetensors", "no tensor"}, {"./model.safetensors", "twice"}}) {
        model_.folder.write("model.safetensors.index.json",
                            text(R"({{"weight_map": {{"a": "model.safetensors", "b": "{}"}}}})", name));
        EXPECT_TRUE(refused(ask(model_), 1, {cause}));
    }
}

TEST_F(Limits, OfANameThatEachResultRepeats) {
    const std::string request = text(R"({{"messages": [{{"role": "user", "content": "a"}},
        {{"role": "assistant", "tool_calls": [{{"function": {{"name": "{}"}}}}]}}, {{"role": "tool", "content": ""}}]}})",
                                     std::string(2000, 'f'));
    const Command tokenize = command({"tokenize", "tests/data/gemma", "--messages", home_.write("request", request)});
    EXPECT_TRUE(refused(run_confined(tokenize), 1, {"name", "1024 bytes"}));
}

TEST_F(Limits, OfATemplatesStepsAndOutput) {
    model_.folder.write("chat_template.jinja", "{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}");
    EXPECT_TRUE(refused(ask(model_), 1, {"chat_template.jinja", "50000000 steps"}));
    model_.folder.write("chat_template.jinja", "{% set a = 'a' * 99999 %}{% for i in range(999) %}{{ a }}{% endfor %}");
    EXPECT_TRUE(refused(ask(model_), 1, {"chat_template.jinja", "64.0 MiB"}));
}

TEST_F(Limits, OfAnImage) {
    const std::string png("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\xff\xff\0\0\xff\xff\x08\x02\0\0\0\0\0\0\0", 33);
    const ChatModel model("qwen3_5_vision");
    const auto show = [&](const std::string& file) {
        return run_confined(command({"run", model.path(), "Hi", "--devices", "cpu", "-t", "1", "--image", file}));
    };
    EXPECT_TRUE(refused(show(home_.write("wide.png", png)), 1, {"wide.png", "65535"}));
    fs::resize_file(home_.path() / "wide.png", uint64_t{1} << 31);
    EXPECT_TRUE(refused(show(home_.path() / "wide.png"), 1, {"wide.png", "64.0 MiB"}));
}

}  // namespace
}  // namespace kerf::test
