#include "base/os/files.h"
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

using SlashCommands = ProgramTest;

TEST_F(SlashCommands, SystemReplacesTheFirstMessageAndOutlastsClear) {
    const Outcome outcome = run(on(model_, "chat", {"--system", "Old"}),
                                "A\n/system Be brief\n/system\nB\n/clear\nC\n/set system default\n/retry\n");
    EXPECT_TRUE(mentions(
        outcome.err,
        {"\nBe brief\n",
         prompt_size({{"system", "Be brief"}, {"user", "A"}, {"assistant", "Hello there!"}, {"user", "B"}}),
         prompt_size({{"system", "Be brief"}, {"user", "C"}}), prompt_size({{"system", "Old"}, {"user", "C"}})}));
}

TEST_F(SlashCommands, SetTakesTheCommandLinesOptionsAlsoInOllamasWords) {
    const Outcome outcome = run(on(model_, "chat", {"-n", "2"}),
                                "/set max-tokens 1\nA\n/set parameter num_predict default\nB\n/set stop \" th\"\nC\n"
                                "/set temperature 0.25\n/set plain\n/set plain off\n/set\n");
    EXPECT_EQ(outcome.out, "Hello\nHello there\nHello\n") << outcome;
    EXPECT_TRUE(mentions(outcome.err, {"temp 0.25", "max-tokens 2", "stop \" th\""}));
    for (const auto& [line, words] : {std::pair{"/set temp warm\n", "temp must be a number"},
                                      {"/set temp\n", "needs a value"},
                                      {"/set tmep 1\n", "did you mean temp?"},
                                      {"/set ctx 8k\n", "start again with --ctx"},
                                      {"/udno\n", "did you mean /undo?"},
                                      {"/undo\n", "nothing to undo"},
                                      {"/continue\n", "no reply to continue"}})
        EXPECT_TRUE(refused(run(on(model_, "chat"), line), 1, {words}));
}

TEST_F(SlashCommands, UndoTakesBackOneTurn) {
    const Outcome outcome =
        run(on(model_, "chat"), "/?\nOne\nA long second\n/undo\n/tokens\n/undo\nThird\n/bye\nNever\n");
    EXPECT_EQ(outcome.out, "Hello there!\nHello there!\nHello there!\n");
    const size_t left = ScriptedModel::prompt({{"user", "One"}, {"assistant", "Hello there!"}}).size();
    EXPECT_TRUE(mentions(outcome.err, {"/continue", text("takes {} of", left), prompt_size({{"user", "Third"}})}));
}

TEST_F(SlashCommands, ContinueGoesOnWithTheSameMessage) {
    const ScriptedModel letters({"a", "b", "c", "d", "<|im_end|>"});
    const Outcome outcome = run(on(letters, "chat", {"-n", "2"}), "Hi\n/set n 9\n/continue\n/export ~/chat.md\n");
    EXPECT_EQ(outcome.out, "ab\ncd\n") << outcome;
    EXPECT_EQ(read_file(home_.path() / "chat.md"), "## User\n\nHi\n\n## Assistant\n\nabcd\n");
}

TEST_F(SlashCommands, AFileGoesBeforeTheNextMessageInAFence) {
    home_.write("my notes.md", "\xEF\xBB\xBF```\ncode\n```");
    const Outcome outcome = run(on(model_, "chat"), "/file ~/my\\ notes.md\nWhy?\n/export ~/chat.JSON\n");
    const Json exported = Json::parse(read_file(home_.path() / "chat.JSON"), outcome.err);
    EXPECT_EQ(exported["messages"].array("")[0]["content"], "my notes.md:\n````\n```\ncode\n```\n````\n\nWhy?");
    home_.write("binary", std::string("a\0b", 3));
    EXPECT_TRUE(refused(run(on(model_, "chat"), "/file ~/binary\n"), 1, {"is not text"}));
    EXPECT_TRUE(refused(run(on(model_, "chat", {"--ctx", "20"}), "/file ~/my notes.md\n"), 1, {"--ctx"}));
}

TEST_F(SlashCommands, ExportReplacesOnlyItsOwnFile) {
    home_.write("notes.md", "mine");
    EXPECT_EQ(run(on(model_, "chat"), "A\n/export ~/new.md\nB\n/export ~/new.md\n").status, 0);
    EXPECT_TRUE(mentions(run(on(model_, "chat"), "A\n/export ~/notes.md\n").err, {"notes.md exists"}));
    EXPECT_TRUE(mentions(run(on(model_, "chat"), "A\n/save ~/a\n/export ~/a\n").err, {"is a saved conversation"}));
    EXPECT_EQ(read_file(home_.path() / "notes.md"), "mine");
}

TEST_F(SlashCommands, WithOverflowDropAChatOutlivesItsContextAndSaysSoSeldom) {
    std::string input;
    for (int turn = 0; turn < 60; ++turn) input += text("Message {}\n", turn);
    EXPECT_EQ(run(on(model_, "chat", {"--ctx", "1k"}), input).status, 1);
    const Outcome outcome =
        run(on(model_, "chat", {"--ctx", "1k", "--overflow", "drop"}), input + "/export ~/all.md\n");
    EXPECT_TRUE(mentions(outcome.err, {"Exported 120 messages"})) << outcome;
    int notes = 0, without_reuse = 0;
    for (const std::string& line : split(outcome.err, '\n')) {
        notes += line.find("are left out") != line.npos;
        without_reuse += line.starts_with("[cpu") && line.find("reused") == line.npos;
    }
    EXPECT_TRUE(notes >= 3 && notes <= 6) << notes;  // 2,500 tokens, of which 768 fit, cut about every 400
    EXPECT_LE(without_reuse, notes + 1);
}

using ShellCompletion = ProgramTest;

TEST_F(ShellCompletion, OffersCommandsOptionsAndTheirValues) {
    const auto offered = [&](const char* line) { return run(command({"completion", "--line", line})).out; };
    EXPECT_EQ(offered("kerf cha"), "chat\n");
    EXPECT_EQ(offered("kerf help tok"), "tokenize\n");
    EXPECT_EQ(offered("kerf  serve m --po"), "--port\n");
    EXPECT_EQ(offered("kerf chat m --overflow "), "refuse\ndrop\n");
    EXPECT_EQ(offered("kerf run m -f "), "");
    EXPECT_EQ(offered("kerf completion z"), "zsh\n");
    const char* script = R"(source <("$0" completion bash); COMP_LINE="kerf run m --pla"; COMP_POINT=99
                            _kerf "$0"; echo "${COMPREPLY[@]}")";
    EXPECT_EQ(run({{"bash", "-c", script, KERF_PROGRAM}}).out, "--plain\n");
}

}  // namespace
}  // namespace kerf::test
