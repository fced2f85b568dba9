#include <csignal>

#include "base/os/files.h"
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

using ChatCommand = ProgramTest;

constexpr const char *kControlC = "\003", *kControlD = "\004", *kArrowUp = "\033[A", *kBackspace = "\177";

TEST_F(ChatCommand, EachLineOfAPipeIsATurnOfOneConversation) {
    const Outcome outcome = run(on(model_, "chat", {"--system", "Be brief"}), "\xEF\xBB\xBFOne\r\n\nTwo\\\nlines");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out, "Hello there!\nHello there!\n");
    const std::string second =
        prompt_size({{"system", "Be brief"}, {"user", "One"}, {"assistant", "Hello there!"}, {"user", "Two\nlines"}});
    const size_t first = ScriptedModel::prompt({{"system", "Be brief"}, {"user", "One"}}).size();
    EXPECT_TRUE(mentions(outcome.err, {text("{} ({} reused)", second, first)}));
}

TEST_F(ChatCommand, CommandsRetryClearAndLeave) {
    const Outcome outcome = run(on(model_, "chat"), "/help\nOne\n/retry\n/clear\nThree\n/exit\nFour\n");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out, "Hello there!\nHello there!\nHello there!\n");
    EXPECT_TRUE(
        mentions(outcome.err, {"Ctrl-C", prompt_size({{"user", "One"}}) + " (", prompt_size({{"user", "Three"}})}));
}

TEST_F(ChatCommand, OnAPipeAMessageThatDoesNotFitIsAnError) {
    EXPECT_TRUE(refused(run(on(model_, "chat", {"--ctx", "30"}), std::string(40, 'a') + "\nHi\n"), 1, {"--ctx"}));
}

// Types a message at the next prompt, and gives what appears up to the end of the line of timings.
std::string say(Terminal& terminal, const std::string& keys) {
    terminal.await_prompt();
    terminal.type(keys + "\r");
    const std::string reply = terminal.read_until("[cpu: ");
    return reply + terminal.read_until("]");
}

TEST_F(ChatCommand, ATerminalHasEditingAndHistoryAndControlDLeaves) {
    Terminal terminal(on(model_, "chat"));
    terminal.read_until("/help");
    EXPECT_TRUE(
        mentions(say(terminal, text("Grüßü{}e", kBackspace)), {"Hello there!", prompt_size({{"user", "Grüße"}})}));
    EXPECT_TRUE(mentions(say(terminal, kArrowUp),
                         {prompt_size({{"user", "Grüße"}, {"assistant", "Hello there!"}, {"user", "Grüße"}})}));
    terminal.await_prompt();
    terminal.type(kControlD);
    EXPECT_EQ(terminal.wait(), 0);
    EXPECT_TRUE(terminal.is_cooked());
}

TEST_F(ChatCommand, ControlCStopsAReplyAndTheChatGoesOn) {
    // Far more than a terminal buffers, so the reply cannot end by itself while nothing reads it.
    const ScriptedModel endless({std::string(60, 'x'), "\n"});
    Terminal terminal(on(endless, "chat"));
    for (int turn = 0; turn < 2; ++turn) {
        terminal.await_prompt();
        terminal.type("Go on\r");
        terminal.read_until("xxx");
        terminal.type(kControlC);
        EXPECT_FALSE(mentions(terminal.read_until("[cpu: "), {"cut off"}));
        terminal.await_prompt();
        terminal.type("/clear\r");
    }
    terminal.await_prompt();
    terminal.type("/exit\r");
    EXPECT_EQ(terminal.wait(), 0);
}

TEST_F(ChatCommand, ControlCAtThePromptDiscardsOnlyTheMessage) {
    Terminal terminal(on(model_, "chat"));
    say(terminal, "Hi");
    terminal.await_prompt();
    terminal.type("first line\\\r");
    terminal.await_prompt(". ");
    terminal.type(text("unsent{}", kControlC));
    terminal.read_until("/exit leaves");
    EXPECT_TRUE(
        mentions(say(terminal, "Go"), {prompt_size({{"user", "Hi"}, {"assistant", "Hello there!"}, {"user", "Go"}})}));
}

TEST_F(ChatCommand, PastedLinesAreOneMessageThatCanBeAddedTo) {
    Terminal terminal(on(model_, "chat"));
    terminal.read_until("\033[?2004h");
    EXPECT_TRUE(mentions(say(terminal, "See \033[200~/exit\r\n\tzwölf\r\rend\033[201~!"),
                         {"\033[?2004l", prompt_size({{"user", "See /exit\n\tzwölf\n\nend!"}})}));
}

TEST_F(ChatCommand, WhatIsPastedDuringAReplyWaitsUnseenAndIsOneMessage) {
    const ScriptedModel wordy({std::string(200, 'x'), "\n"});  // the reply waits until the terminal is read
    wordy.folder.write("chat_template.jinja", "{{ messages[-1].content }}");  // that reply would not fit a prompt
    Terminal terminal(on(wordy, "chat", {"--max-tokens", "1000", "-t", "1", "--plain"}));
    terminal.await_prompt();
    terminal.type("Go on\r");
    terminal.read_until("xxx");
    const std::string long_line(4200, 'z');
    terminal.type(text("/exit\r\n\tzwölfq{}\r{}\r{}end\r", kBackspace, long_line, kArrowUp));
    EXPECT_FALSE(mentions(terminal.read_until("[cpu: "), {"z"}));
    terminal.read_until("end");  // the editor shows only the last screenful
    terminal.type("!\r");
    terminal.read_until("xxx");
    terminal.type(kControlC);
    terminal.read_until("[cpu: ");
    terminal.await_prompt();
    terminal.type("/export ~/chat.json\r");
    terminal.read_until("Exported 4 messages");
    const Json exported = Json::parse(read_file(home_.path() / "chat.json"), "the export");
    EXPECT_EQ(exported["messages"].array("")[2]["content"], Json(text("/exit\n\tzwölf\n{}\nend!", long_line)));
}

TEST_F(ChatCommand, TripleQuotesHoldSeveralLinesAndNoCommand) {
    Terminal terminal(on(model_, "chat"));
    terminal.await_prompt();
    terminal.type("/system \"\"\"Be\r");
    terminal.await_prompt(". ");
    terminal.type("brief\"\"\"\r");
    terminal.await_prompt();
    terminal.type("\"\"\"\r/exit\\\r\r\"\"\"\r");
    terminal.read_until(prompt_size({{"system", "Be\nbrief"}, {"user", "/exit\\\n"}}));
    terminal.await_prompt();
    terminal.type("/clear\r");
    const std::string module = R"("""A docstring.""" and code)";
    EXPECT_TRUE(mentions(say(terminal, module), {prompt_size({{"system", "Be\nbrief"}, {"user", module}})}));
}

TEST_F(ChatCommand, TabCompletesCommandsSettingsAndPaths) {
    home_.write("my notes/ärger.txt", "Some text");
    home_.write("my notes/über.txt", "More");
    Terminal terminal(on(model_, "chat"));
    const auto shows = [&](const char* keys, const char* words) {
        terminal.await_prompt();
        terminal.type(keys);
        terminal.read_until(words);
    };
    shows("/fi\t~/my\t\t", "my notes/ärger.txt  ~/my notes/über.txt");
    shows("ä\t\r", "ärger.txt, in 29 tokens");
    shows("/se\tov\td\t\r", "\n");
    shows("/set\r", "overflow drop");
    shows("/undo\r", "nothing attached");
    EXPECT_TRUE(mentions(say(terminal, "a\tb"), {prompt_size({{"user", "a\tb"}})}));
}

TEST_F(ChatCommand, TheHistoryLastsBetweenRunsInAFileOfItsOwnersUnlessTurnedOff) {
    const std::filesystem::path file = home_.path() / ".local/state/kerf/history";
    const auto chat = [&](const Command& command, const std::string& keys) {
        Terminal terminal(command);
        return say(terminal, keys);
    };
    Command by_variable = on(model_, "chat");
    by_variable.variables["KERF_NO_HISTORY"] = "1";
    chat(by_variable, "Secret");
    chat(on(model_, "chat", {"--no-history"}), "Secret");
    run(on(model_, "chat"), "Piped\n");
    EXPECT_FALSE(exists(file));
    chat(on(model_, "chat"), "\033[200~two\rlines\033[201~");
    EXPECT_EQ(status(file).permissions(), std::filesystem::perms(0600));
    EXPECT_TRUE(mentions(chat(on(model_, "chat"), kArrowUp), {prompt_size({{"user", "two\nlines"}})}));
}

TEST_F(ChatCommand, ATerminalGetsMarkdownRenderedAndAPipeGetsItAsItIs) {
    const ScriptedModel model({"# Title\n", "- **bo", "ld** &#27;[2J", "<|im_end|>"});
    Command styled = on(model, "run", {"Hi"});
    styled.variables.erase("NO_COLOR");
    EXPECT_TRUE(mentions(Terminal(styled).read_until("[cpu: "), {"mTitle\033[0m", "• \033[0;1mbold\033[0m", "␛[2J"}));
    EXPECT_FALSE(mentions(Terminal(on(model, "run", {"Hi"})).read_until("[cpu: "), {"\033[0"}));
    const std::string written = "# Title\n- **bold** &#27;[2J\n";
    EXPECT_EQ(run(styled).out, written);
    styled.arguments.emplace_back("--plain");
    EXPECT_TRUE(mentions(Terminal(styled).read_until("[cpu: "), {"# Title\r\n- **bold** &#27;[2J"}));
}

TEST_F(ChatCommand, LoadingShowsWhereTheChatStood) {
    ASSERT_EQ(run(on(model_, "chat", {"First", "words"}), "Second\n/save ~/chat\n").status, 0);
    Terminal terminal(on(model_, "chat", {"--load", home_.path() / "chat"}));
    const std::string shown = terminal.read_until("Ready");
    EXPECT_TRUE(mentions(shown, {"Loaded 4 messages", "> Second\r\nHello there!"}));
    EXPECT_FALSE(mentions(shown, {"First"}));
    EXPECT_TRUE(refused(run(on(model_, "chat", {"--load", "nowhere"})), 1, {"nowhere"}));
}

TEST_F(ChatCommand, ASignalThatEndsItDuringAReplyLeavesTheTerminalAsItWas) {
    const ScriptedModel endless({std::string(60, 'x'), "\n"});
    Terminal terminal(on(endless, "chat"));
    terminal.await_prompt();
    terminal.type("Go on\r");
    terminal.read_until("xxx");
    terminal.send(SIGTERM);
    EXPECT_EQ(terminal.wait(), 128 + SIGTERM);
    EXPECT_TRUE(terminal.is_cooked());
}

TEST_F(ChatCommand, ASavedChatGoesOnInAnotherProcess) {
    EXPECT_TRUE(mentions(run(on(model_, "chat"), "One\n/save ~/my chat\n").err, {"Saved 2 messages"}));
    const Outcome outcome = run(on(model_, "chat"), "/load ~/my chat\nTwo\n");
    const std::string size = prompt_size({{"user", "One"}, {"assistant", "Hello there!"}, {"user", "Two"}});
    const size_t saved = ScriptedModel::prompt({{"user", "One"}}).size();
    EXPECT_TRUE(mentions(outcome.err, {"Loaded 2 messages", text("{} ({} reused)", size, saved)}));
    EXPECT_TRUE(refused(run(on(ScriptedModel({"x"}), "chat"), "/load ~/my chat\n"), 1, {"another model"}));
    EXPECT_TRUE(refused(run(on(model_, "chat"), "/save\n"), 1, {"needs a file"}));
}

TEST_F(ChatCommand, AtATerminalAMessageThatDoesNotFitIsLeftOut) {
    Terminal terminal(on(model_, "chat", {"--ctx", "30"}));
    terminal.await_prompt();
    terminal.type(std::string(40, 'a') + "\r");
    EXPECT_TRUE(mentions(terminal.read_until("/clear"), {"kerf: ", "--ctx"}));
    EXPECT_TRUE(mentions(say(terminal, "Hi"), {"Hello there!", prompt_size({{"user", "Hi"}})}));
}

}  // namespace
}  // namespace kerf::test
