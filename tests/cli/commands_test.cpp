#include <cmath>
#include <cstring>

#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;
using Commands = ProgramTest;

Json json_of(const Outcome& outcome) { return Json::parse(outcome.out, "stdout, with stderr " + outcome.err); }
Json as_json(const std::vector<int>& tokens) { return Json::Array(tokens.begin(), tokens.end()); }

TEST_F(Commands, HelpGoesToStdoutOnlyWhenAskedFor) {
    const Outcome asked = run(command({"--help"})), bare = run(command({}));
    EXPECT_EQ(asked.status, 0);
    EXPECT_EQ(bare.status, 2);
    EXPECT_EQ(bare.err, asked.out);
    EXPECT_EQ(bare.out + asked.err, "");
    for (const char* name : {"run", "chat", "plan", "pull", "devices", "bench", "perplexity", "tokenize", "logits"}) {
        EXPECT_TRUE(mentions(asked.out, {text("\n  {} ", name)}));
        const Outcome help = run(command({name, "--help"}));
        EXPECT_EQ(help.status, 0);
        EXPECT_TRUE(mentions(help.out.substr(help.out.find("Example:")), {text("kerf {}", name)}));
        EXPECT_EQ(run(command({"help", name})).out, help.out);
    }
    EXPECT_TRUE(run(command({"--version"})).out.starts_with("kerf "));
}

TEST_F(Commands, TheProgramStartsWithTheCAndCppLibrariesAlone) {
    if (KERF_SANITIZED) GTEST_SKIP() << "sanitizers bring libraries of their own";
    const Outcome listing = run({{"ldd", KERF_PROGRAM}});
    ASSERT_TRUE(mentions(listing.out, {"libc.so"}));
    for (const std::string& line : split(listing.out, '\n')) {
        bool allowed = line.empty();
        for (const char* name : {"linux-vdso.so", "ld-linux", "libc.so", "libm.so", "libgcc_s.so", "libstdc++.so"})
            allowed |= line.find(name) != std::string::npos;
        EXPECT_TRUE(allowed) << line;
    }
}

TEST_F(Commands, DevicesListsTheCpu) {
    const Outcome outcome = run(command({"devices"}));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(mentions(outcome.out, {"\ncpu ", "threads"}));
}

TEST_F(Commands, AVariablePicksTheCpusKernels) {
    Command plan = on(model_, "plan", {"--json"});
    plan.variables["KERF_CPU_KERNELS"] = "portable";
    EXPECT_TRUE(mentions(run(plan).out, {"portable was asked for"}));
    plan.variables["KERF_CPU_KERNELS"] = "mmx";
    EXPECT_TRUE(refused(run(plan), 1, {"'mmx'", "portable"}));
}

TEST_F(Commands, TokenizeRecognisesSpecialTokensInATextButNotInAMessage) {
    const std::string file = home_.write("text", "\xEF\xBB\xBFhé<|im_end|>");
    EXPECT_EQ(run(command({"tokenize", model_.path(), "-f", file})).out, "[104,195,169,257]\n");

    const std::string request = home_.write("request", R"({"messages": [{"role": "user", "content": "<|im_end|>"}]})");
    EXPECT_EQ(json_of(run(command({"tokenize", model_.path(), "--messages", request}))).dump(),
              as_json(ScriptedModel::prompt({{"user", "<|im_end|>"}})).dump());
    EXPECT_TRUE(refused(run(command({"tokenize", model_.path(), "--messages", file})), 1, {file}));
}

TEST_F(Commands, LogitsAreThoseOfTransformersInNumpysFormat) {
    const Fixture fixture("llama");
    const std::string output = home_.path() / "out.npy", list = as_json(fixture.tokens).dump();
    const int vocabulary = static_cast<int>(fixture.logits.size() / fixture.tokens.size());
    for (const char* chunk : {"1", "1000"}) {
        const Outcome outcome =
            run(command({"logits", fixture.folder / "model.gguf", "--tokens", list.substr(1, list.size() - 2),
                         "--chunk", chunk, "--precise", "-o", output}));
        ASSERT_EQ(outcome.status, 0) << outcome;
        const std::string file = read_file(output), header = file.substr(0, file.find('}'));
        ASSERT_TRUE(file.starts_with(std::string("\x93NUMPY\1\0", 8)));
        EXPECT_TRUE(mentions(header, {"'descr': '<f4'", "'fortran_order': False",
                                      text("'shape': ({}, {})", fixture.tokens.size(), vocabulary)}));
        const size_t start = 10 + static_cast<uint8_t>(file[8]) + 256 * static_cast<uint8_t>(file[9]);
        std::vector<float> logits(fixture.logits.size());
        ASSERT_EQ(file.size(), start + logits.size() * sizeof(float));
        std::memcpy(logits.data(), file.data() + start, file.size() - start);
        EXPECT_LT(worst_error(logits, fixture.logits, vocabulary), kPreciseTolerance);
    }
}

TEST_F(Commands, LogitsThatFailLeaveAnEarlierFileAsItWas) {
    const std::string output = home_.write("out.npy", "earlier");
    EXPECT_TRUE(refused(run(on(model_, "logits", {"--tokens", "1,9999", "-o", output})), 1, {"9999", "vocabulary"}));
    EXPECT_EQ(read_file(output), "earlier");
    EXPECT_TRUE(refused(run(on(model_, "logits", {"--tokens", "1", "-o", output + "/x"})), 1, {"cannot write"}));
}

TEST_F(Commands, PerplexityCountsEachTokenButTheFirstOnceInAnyWindow) {
    const ScriptedModel model({"a", "b", "c"});
    const std::string file = home_.write("text", "abcabcab?abc");  // the model expects all but the '?'
    const double total = std::exp(ScriptedModel::kLogit) + ScriptedModel::kVocabulary - 1;
    const double expected = total / std::exp(ScriptedModel::kLogit * 10 / 11);
    for (const char* context : {"11", "4"}) {
        const Outcome outcome = run(on(model, "perplexity", {"-f", file, "--precise", "--ctx", context}));
        EXPECT_EQ(outcome.out, text("perplexity {:.4f} over 11 tokens\n", expected));
        EXPECT_EQ(outcome.err.empty(), context == std::string("11")) << outcome;
    }
    EXPECT_TRUE(refused(run(on(model, "perplexity", {"-f", home_.write("text", "a")})), 1, {"at least two"}));
}

TEST_F(Commands, PlanAccountsForEveryByteAndExitsWithOneIfTheyDoNotFit) {
    const Json plan = json_of(run(on(model_, "plan", {"--json", "--ctx", "100", "--memory", "1G"})));
    EXPECT_TRUE(plan["fits"].boolean("fits"));
    EXPECT_EQ(plan["context"].integer("context"), 100);
    const Json& device = plan["devices"].array("devices").at(0);
    const auto bytes = [&](const char* key) { return device[key].integer(key); };
    EXPECT_EQ(device["name"].string("name"), "cpu");
    EXPECT_EQ(bytes("budget"), 1 << 30);
    EXPECT_EQ(bytes("total"), bytes("weights") + bytes("cache") + bytes("scratch"));
    EXPECT_TRUE(mentions(plan["tensors"].dump(), {"lm_head", R"("shape":[288,64],"padded":[)", R"("kernel":")"}));

    const Outcome tight = run(on(model_, "plan", {"--json", "--memory", "1K"}));
    EXPECT_EQ(tight.status, 1);
    EXPECT_FALSE(json_of(tight)["fits"].boolean("fits"));
    EXPECT_TRUE(tight.err.starts_with("kerf: the model does not fit")) << tight;
    EXPECT_TRUE(mentions(run(on(model_, "plan")).out, {"llama", "32768", "down_proj", "budget"}));
}

TEST_F(Commands, PlanListsEveryShardOfASplitThatThenGivesTheSameReply) {
    const Json plan =
        json_of(run(command({"plan", model_.path(), "--json", "--devices", "cpu,cpu", "--split", "3,1"})));
    std::vector<int64_t> head_rows;
    for (const Json& shard : plan["tensors"].array("tensors")) {
        if (shard["name"] != "lm_head") continue;
        EXPECT_EQ(shard["device"].integer("device"), std::ssize(head_rows));
        head_rows.push_back(shard["shape"].array("shape")[0].integer("rows"));
    }
    EXPECT_EQ(head_rows, (std::vector<int64_t>{224, 64}));
    EXPECT_GT(plan["devices"].array("devices").at(1)["replicated"].integer("replicated"), 0);
    EXPECT_TRUE(mentions(run(command({"plan", model_.path(), "--devices", "cpu,cpu", "--split", "3,1"})).out,
                         {"75% of 1 layer"}));

    for (const char* mode : {"tensor", "layer"})
        EXPECT_EQ(run(command({"run", model_.path(), "Hi", "--devices", "cpu,cpu,cpu", "--split-mode", mode})).out,
                  run(on(model_, "run", {"Hi"})).out);
}

TEST_F(Commands, TheScriptThatChecksASplitComparesEachWayOfRunningIt) {
    const auto check = [&](const std::string& program) {
        Command script = command({model_.path(), "cpu,cpu"});
        script.arguments[0] = "tools/check_split.sh";
        script.variables["KERF"] = program;
        return run(script);
    };
    const Outcome agreeing = check(KERF_PROGRAM);
    EXPECT_EQ(agreeing.status, 0) << agreeing;
    EXPECT_TRUE(mentions(agreeing.out, {"cpu alone", "by layers", "by tensors", "The results agree"}));

    const std::string wrong = home_.write(
        "wrong",
        "#!/bin/sh\ncase \"$*\" in perplexity*tensor*) echo 'perplexity 1.5 over 9 tokens';;\n*) exec " KERF_PROGRAM
        " \"$@\";; esac\n");
    std::filesystem::permissions(wrong, std::filesystem::perms::owner_all);
    const Outcome differing = check(wrong);
    EXPECT_EQ(differing.status, 1);
    EXPECT_TRUE(mentions(differing.err, {"by tensors", "differs"}));
}

TEST_F(Commands, ARefusalOffersTheMildestQuantizationThatFits) {
    const auto plan = [&](const std::string& memory, const std::string& quantize) {
        return run(on(model_, "plan", {"--json", "--ctx", "1", "--memory", memory, "--quantize", quantize}));
    };
    for (const char* quantize : {"int8", "int4"}) {
        const std::string needed = json_of(plan("1G", quantize))["devices"].array("devices").at(0)["total"].dump();
        EXPECT_TRUE(mentions(plan(needed, "none").err, {text("--quantize {} fits", quantize)}));
    }
    EXPECT_FALSE(mentions(plan("1K", "none").err, {"--quantize"}));
}

TEST_F(Commands, BenchMeasuresEachLengthAtEachDepth) {
    const Json rows = json_of(run(on(model_, "bench", {"-p", "3,9", "-n", "2", "-d", "0,5", "-r", "2", "--json"})));
    std::string tests;
    for (const Json& row : rows.array("rows")) {
        tests += text("{}+{}@{} ", row["prompt"].dump(), row["generated"].dump(), row["depth"].dump());
        EXPECT_GT(row["tokens_per_second"].number("the rate"), 0);
    }
    EXPECT_EQ(tests, "3+0@0 9+0@0 0+2@0 3+0@5 9+0@5 0+2@5 ");
    EXPECT_TRUE(mentions(run(on(model_, "bench", {"-p", "0", "-n", "2", "--parallel", "2"})).out, {"tokens/s"}));
}

TEST_F(Commands, BenchProfilesTheCpuAndEachPartOfASplit) {
    const auto profile = [&](const char* devices, const char* mode) {
        return run(command({"bench", model_.path(), "-p", "0", "-n", "2", "--profile", "--devices", devices,
                            "--split-mode", mode}))
            .err;
    };
    EXPECT_TRUE(mentions(profile("cpu", "tensor"), {"us each", "attention", "the whole step"}));
    EXPECT_TRUE(mentions(profile("cpu,cpu", "tensor"), {"on cpu:", "all_reduce", "gather"}));
    EXPECT_TRUE(mentions(profile("cpu,cpu", "layer"), {"on cpu:", "embed", "sample"}));
}

TEST_F(Commands, BenchReplaysAgentsWhoComputeEachTokenOfTheirChatsOnce) {
    const Json rows = json_of(run(on(model_, "bench", {"--agent", "--opening", "480", "--rounds", "2", "--json"})));
    ASSERT_EQ(rows.array("rows").size(), 2);
    for (const Json& row : rows.array("rows")) {
        const auto figure = [&](const char* name) { return row[name].number(name); };
        EXPECT_GT(figure("median_first_token_seconds"), 0);
        EXPECT_LE(figure("median_first_token_seconds"), figure("worst_first_token_seconds"));
        EXPECT_LT(figure("worst_first_token_seconds"), figure("seconds"));
        EXPECT_LE(figure("computed_tokens"), figure("prompt_tokens") - 2 * 480 * figure("agents"));
    }
    EXPECT_TRUE(refused(run(on(model_, "bench", {"--agent", "-p", "3"})), 2, {"do not go with --agent"}));
}

}  // namespace
}  // namespace kerf::test
