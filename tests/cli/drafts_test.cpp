// --draft and --draft-tokens, in each command that shows them.
#include <cstring>

#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"

namespace kerf::test {
namespace {

class DraftFlags : public ProgramTest {
protected:
    Outcome repeat(Arguments flags) const {
        flags.insert(flags.begin(), {"--raw", "abcabc", "-n", "33"});
        return run(on(endless_, "run", flags));
    }

    const ScriptedModel endless_{{"a", "b", "c"}};
};

TEST_F(DraftFlags, ARunDraftsByDefaultAndCountsThat) {
    const Outcome plain = repeat({"--draft", "off"});
    EXPECT_FALSE(mentions(plain.err, {"drafts"}));
    for (const auto& [flags, count] : {std::pair<Arguments, const char*>{{}, " drafts accepted) at "},
                                       {{"--draft", "lookup", "--draft-tokens", "3"}, "(24 of 24 drafts accepted)"},
                                       {{"--draft", endless_.path(), "--draft-tokens", "7"}, "(28 of 28 drafts"}}) {
        const Outcome drafted = repeat(flags);
        EXPECT_EQ(drafted.out, plain.out);
        EXPECT_TRUE(mentions(drafted.err, {"reply 33 tokens", count}));
    }
}

TEST_F(DraftFlags, MistakesAreNamed) {
    EXPECT_TRUE(refused(repeat({"--draft", "mtp"}), 1, {"--draft mtp needs an MTP head", "a llama model has none"}));
    EXPECT_TRUE(refused(repeat({"--draft", "./nowhere"}), 1, {"nowhere"}));
    EXPECT_TRUE(refused(repeat({"--draft", "none"}), 1, {"--draft takes auto, off,", "no file or folder", "none"}));
    EXPECT_TRUE(refused(repeat({"--draft", "off", "--draft-tokens", "2"}), 2, {"--draft-tokens", "--draft off"}));
    EXPECT_TRUE(refused(repeat({"--draft-tokens", "16"}), 2, {"from 1 to 15"}));
}

TEST_F(DraftFlags, ALoneReplyGetsAllItsDraftsHoweverManyMightRun) {
    const Outcome outcome = repeat({"--draft", "lookup", "--draft-tokens", "15", "--parallel", "256"});
    EXPECT_TRUE(mentions(outcome.err, {"(30 of 30 drafts accepted)"}));
}

TEST_F(DraftFlags, APlanAndTheBenchRefuseADrafterWithOtherTokensAsARunDoes) {
    const ScriptedModel richer({"xx", "yy", "zz", "ww", "vv", "uu"});
    for (const char* verb : {"plan", "bench"})
        EXPECT_TRUE(refused(run(on(richer, verb, {"--draft", endless_.path()})), 1, {"cannot draft for", "differ"}));
}

TEST_F(DraftFlags, LogitsWritesTheRowsOfAHeadInAFileOfItsOwnAndOtherwiseTheModels) {
    const std::string model = Fixture("qwen3_5").folder / "model.gguf", output = home_.path() / "out.npy";
    std::string head = read_file(model);
    head.at(head.find("blk.0.attn_norm")) = 'x';  // which leaves a head without its model
    const auto logits_with = [&](const std::string& drafter) {
        const Outcome outcome =
            run(command({"logits", model, "--tokens", "1,2,3", "--draft", drafter, "--precise", "-o", output}));
        EXPECT_EQ(outcome.status, 0) << outcome;
        return read_file(output);
    };
    EXPECT_TRUE(logits_with(home_.write("head.gguf", head)) == logits_with("mtp"));
    EXPECT_TRUE(logits_with("auto") == logits_with("off"));
    EXPECT_LT(logits_with("mtp").size(), logits_with("off").size());
}

TEST_F(DraftFlags, TheBenchCountsRounds) {
    const Outcome outcome =
        run(on(endless_, "bench", {"-p", "0", "-n", "200", "-r", "1", "--json", "--draft", "lookup"}));
    const Json row = Json::parse(outcome.out, outcome.err).array("the rows").at(0);
    const auto figure = [&](const char* key) { return row[key].number(key); };
    EXPECT_GT(figure("tokens_per_round"), 4);
    EXPECT_NEAR(figure("rounds_per_second") * figure("tokens_per_round") / figure("tokens_per_second"), 1, 1e-6);
}

TEST_F(DraftFlags, ThePlanListsTheHeadAndLogitsWritesItsRows) {
    const Fixture fixture("qwen3_5");
    const std::string model = fixture.folder / "model.gguf", output = home_.path() / "out.npy";
    EXPECT_TRUE(mentions(run(command({"plan", model, "--devices", "cpu"})).out, {"drafts: mtp, lookup", "eh_proj"}));

    const std::string tokens = text("{},{},{}", fixture.tokens[0], fixture.tokens[1], fixture.tokens[2]);
    const Outcome outcome =
        run(command({"logits", model, "--tokens", tokens, "--draft", "mtp", "--precise", "-o", output}));
    ASSERT_EQ(outcome.status, 0) << outcome;
    const std::string file = read_file(output), recorded = read_file(fixture.folder / "head_logits.f32");
    constexpr int kVocabulary = 101, kHeaderBytes = 128;
    std::vector<float> got(2 * kVocabulary), expected(got.size());
    ASSERT_TRUE(mentions(file.substr(0, kHeaderBytes), {"'shape': (2, 101)"}));
    ASSERT_EQ(file.size(), kHeaderBytes + got.size() * sizeof(float));
    std::memcpy(got.data(), &file[kHeaderBytes], got.size() * sizeof(float));
    std::memcpy(expected.data(), recorded.data(), got.size() * sizeof(float));
    EXPECT_LT(worst_error(got, expected, kVocabulary), kPreciseTolerance);
}

}  // namespace
}  // namespace kerf::test
