// A tiny Gemma 4 that was taught a few conversations, against transformers (tests/tools/make_gemma_checkpoint.py).
#include "tests/cli/program.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

constexpr const char* kQuestion = "Cut the oak.";

class GemmaProgram : public ProgramTest, public ::testing::WithParamInterface<const char*> {
protected:
    Outcome kerf(const char* name, Arguments arguments) const {
        arguments.insert(arguments.begin(), {name, GetParam()});
        return run(command(arguments));
    }

    size_t size(const char* lesson, const char* part) const { return recorded_[lesson][part].array(part).size(); }

    // With the scalar kernels, and with those of the best device.
    void expect_reply(const char* lesson, Arguments flags, const std::string& reasoning = "") const {
        flags.insert(flags.end(), {"--temp", "0"});
        for (const char* kernels : {"--precise", "--devices=auto", "--devices=cpu,cpu"}) {
            Arguments arguments = flags;
            arguments.emplace_back(kernels);
            const Outcome outcome = kerf("run", arguments);
            const std::string thought = reasoning.empty() ? "" : text("<|channel>thought\n{}\n<channel|>", reasoning);
            EXPECT_EQ(text("{}{}<turn|>", thought, outcome.out.substr(0, outcome.out.rfind('\n'))),
                      recorded_[lesson]["text"].string("text"))
                << outcome;
            EXPECT_TRUE(mentions(outcome.err, {reasoning, text("prompt {} tokens", size(lesson, "prompt")),
                                               text("reply {} tokens", size(lesson, "reply"))}));
        }
    }

    const Json recorded_ = read_json("tests/data/gemma/replies.json");
};

INSTANTIATE_TEST_SUITE_P(, GemmaProgram, ::testing::Values("tests/data/gemma", "tests/data/gemma/model.gguf"),
                         [](const auto& model) { return model.index == 0 ? "safetensors" : "gguf"; });

TEST_P(GemmaProgram, PromptsHaveTheIdsOfTransformersAndOneBos) {
    for (const char* lesson : {"question", "instructed", "thinking", "call", "result"}) {
        const Outcome outcome =
            kerf("tokenize", {"--messages", home_.write("request", recorded_[lesson]["request"].dump())});
        EXPECT_EQ(outcome.out, recorded_[lesson]["prompt"].dump() + "\n") << outcome;
        EXPECT_TRUE(outcome.out.starts_with("[2,") && !mentions(outcome.out, {",2,"}));
    }
}

TEST_P(GemmaProgram, GreedyRepliesAreThoseOfTransformersAndEndWithTheTurn) {
    expect_reply("question", {kQuestion});
    expect_reply("instructed", {kQuestion, "--system", "Be brief."});
    expect_reply("thinking", {kQuestion, "--think", "on"}, "The rip blade.");
}

TEST_P(GemmaProgram, ARawPromptGetsOneBos) {
    const std::string prompt = text("<|turn>user\n{}<turn|>\n<|turn>model\n<|channel>thought\n<channel|>", kQuestion);
    for (const char* bos : {"", "<bos>"}) expect_reply("question", {"--raw", bos + prompt});
}

TEST_P(GemmaProgram, PerplexityBeginsEachWindowWithOneBos) {
    const Json& scored = recorded_["scored"];
    for (const auto& [context, expected] : scored["perplexity"].object("perplexity")) {
        for (const char* bos : {"", "<bos>"}) {
            const std::string file = home_.write("text", bos + scored["text"].string("text"));
            const Outcome outcome = kerf("perplexity", {"-f", file, "--precise", "--ctx", context});
            ASSERT_TRUE(mentions(outcome.out, {text("over {} tokens", scored["tokens"].dump())})) << outcome;
            // f32 throughout: only the order of sums differs.
            EXPECT_NEAR(std::stod(split(outcome.out, ' ').at(1)) / expected.number(context), 1, 1e-4) << context;
        }
    }
    EXPECT_TRUE(mentions(kerf("perplexity", {"-f", home_.write("text", "a")}).out, {"over 1 tokens"}));
    EXPECT_TRUE(refused(kerf("perplexity", {"-f", home_.write("text", "")}), 1, {"0 tokens", "at least one"}));
}

TEST_P(GemmaProgram, AnImageIsRefusedByName) {
    EXPECT_TRUE(
        refused(kerf("run", {kQuestion, "--image", "tests/data/images/wide.png"}), 1, {"gemma4", "text alone"}));
}

}  // namespace
}  // namespace kerf::test
