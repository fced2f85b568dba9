// SmolLM2-135M-Instruct against what transformers gave in f32 (tests/tools/record_real_model.py).
#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

class RealModel : public ProgramTest {
protected:
    void SetUp() override {
        const auto folder = real_model();
        if (!folder) GTEST_SKIP() << "KERF_TEST_MODEL does not name SmolLM2-135M-Instruct";
        folder_ = *folder;
    }

    // As a multiple of transformers'.
    double perplexity(Arguments flags) const {
        flags.insert(flags.begin(), {"perplexity", folder_, "-f", "tests/data/perplexity.txt"});
        const Outcome outcome = run(command(flags));
        EXPECT_TRUE(mentions(outcome.out, {text("over {} tokens", recorded_["predicted_tokens"].dump())})) << outcome;
        return std::stod(split(outcome.out, ' ').at(1)) / recorded_["perplexity"].number("perplexity");
    }

    const Json recorded_ = read_json("tests/data/real_model.json");
    std::string folder_;
};

TEST_F(RealModel, PreciseGreedyReplyIsThatOfTransformers) {
    const Outcome outcome = run(command({"run", folder_, recorded_["prompt"].string("prompt"), "--precise", "--temp",
                                         "0", "-n", recorded_["reply_tokens"].dump()}));
    EXPECT_EQ(outcome.out, recorded_["reply"].string("reply") + "\n") << outcome;
}

TEST_F(RealModel, AChatAtATerminalRemembersStopsAndGoesOn) {
    Terminal terminal(command({"chat", folder_, "--devices", "cpu", "--temp", "0"}));
    const auto say = [&](const std::string& message, std::string_view until) {
        terminal.await_prompt();
        terminal.type(message + "\r");
        terminal.read_until(message);
        return terminal.read_until(until);
    };
    EXPECT_TRUE(mentions(say("What is the capital of France?", "tok/s]"), {"Paris"}));
    say("Write a long story about a carpenter who lives there.", "Paris");
    terminal.type("\003");
    EXPECT_TRUE(mentions(terminal.read_until("tok/s]"), {"reused"}));
    EXPECT_TRUE(mentions(say("/save ~/chat", "tokens to"), {"Saved 4 messages"}));
    say("/clear", "\n");
    say("/load ~/chat", "Loaded 4 messages and the state");
    EXPECT_TRUE(mentions(say("What is the capital of Italy?", "tok/s]"), {"Rome", "reused"}));
    say("/exit", "\n");
    EXPECT_EQ(terminal.wait(), 0);
}

TEST_F(RealModel, AReplyTakesAPasteAndAResizeInItsStride) {
    Terminal terminal(command({"chat", folder_, "--devices", "cpu", "--temp", "0", "-n", "150"}));
    terminal.await_prompt();
    terminal.type("Write a long story about a carpenter.\r");
    terminal.read_until("carpenter.");
    terminal.read_until(" a ");
    terminal.type("Qq one\rQq two\rQq three\rQq four\r");
    terminal.resize(30, 24);
    const std::string reply = terminal.read_until("[cpu: ");
    EXPECT_FALSE(mentions(reply, {"Qq"}));
    const std::vector<std::string> rows = split(reply, '\n');
    ASSERT_GT(rows.size(), 10) << reply;
    for (const std::string& row : std::span(rows).last(8)) EXPECT_LE(row.size(), 30) << reply;

    terminal.read_until("Qq four");
    terminal.type("\r");
    terminal.read_until("[cpu: ");
    terminal.await_prompt();
    terminal.type("/export ~/chat.md\r");
    terminal.read_until("Exported 4 messages");
    EXPECT_TRUE(mentions(read_file(home_.path() / "chat.md"), {"## User\n\nQq one\nQq two\nQq three\nQq four\n\n"}));
}

// f32 throughout: only the order of sums differs.
TEST_F(RealModel, PrecisePerplexityIsThatOfTransformers) { EXPECT_NEAR(perplexity({"--precise"}), 1, 1e-4); }

TEST_F(RealModel, TunedPerplexityIsWithinHalfAPercent) { EXPECT_NEAR(perplexity({}), 1, 0.005); }

// No outside figure exists for these. Eight bits were measured to cost under 1%.
// A wrong scale or layout multiplies the perplexity many times over.
TEST_F(RealModel, Int8CostsLittle) { EXPECT_NEAR(perplexity({"--quantize", "int8"}), 1, 0.02); }
TEST_F(RealModel, Fp8CostsLittle) { EXPECT_NEAR(perplexity({"--quantize", "fp8"}), 1, 0.02); }
TEST_F(RealModel, AnFp8CacheCostsLittle) { EXPECT_NEAR(perplexity({"--kv-cache", "fp8"}), 1, 0.02); }

// llama.cpp's Q4_K raises this model's perplexity by 26% on the whole text, and its Q4_0 by 21%.
TEST_F(RealModel, Int4CostsLessThanLlamaCppsFourBits) {
    const double ratio = perplexity({"--quantize", "int4"});
    EXPECT_GT(ratio, 1.02);  // or nothing was quantized
    EXPECT_LT(ratio, 1.2);
}

}  // namespace
}  // namespace kerf::test
