// Standard streams as shells really leave them: piped, redirected, closed, or never read.
#include "base/os/files.h"
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

// Runs the command as "$@" in a script.
Command in_shell(const char* script, Command command) {
    command.arguments.insert(command.arguments.begin(), {"sh", "-c", script, "sh"});
    return command;
}

class Streams : public ProgramTest {
protected:
    // The template refuses every prompt, and quotes it.
    std::string message_of(const Command& command, const std::string& input = "") const {
        model_.folder.write("chat_template.jinja", "{{ raise_exception('<<' + messages[-1].content + '>>') }}");
        const std::string err = run(command, input).err;
        const size_t start = err.find("<<"), end = err.rfind(">>");
        return start == err.npos ? err : err.substr(start + 2, end - start - 2);
    }
};

TEST_F(Streams, APromptFollowsWhatIsPipedInAndThenTheFile) {
    const std::string file = home_.write("note", "At noon.");
    EXPECT_EQ(message_of(in_shell("cat | \"$@\"", on(model_, "run", {"When?"})), "Lunch.\n"), "Lunch.\n\nWhen?");
    EXPECT_EQ(message_of(on(model_, "run", {"-f", file, "When?"})), "At noon.\n\nWhen?");
    EXPECT_EQ(message_of(on(model_, "run", {"-f", file, "When?"}), "Lunch."), "Lunch.\n\nAt noon.\n\nWhen?");
    for (const char* stdin_name : {"-", "/dev/stdin"})
        EXPECT_EQ(message_of(on(model_, "run", {"-f", stdin_name, "When?"}), "Lunch."), "Lunch.\n\nWhen?");
    EXPECT_EQ(message_of(in_shell("\"$@\" <&-", on(model_, "run", {"When?"}))), "When?");
}

TEST_F(Streams, ARawPromptFollowsThePipeDirectlyAndAnEmptyFileIsAnError) {
    EXPECT_TRUE(mentions(run(on(model_, "run", {"--raw", "de"}), "abc").err, {"prompt 5 tokens"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {"-f", home_.write("note", ""), "When?"})), 1, {"note is empty"}));
}

TEST_F(Streams, ABadCommandEndsAPipedChat) {
    EXPECT_TRUE(refused(run(on(model_, "chat"), "/sav x\nHi\n"), 1, {"no command /sav"}));
    EXPECT_TRUE(refused(run(on(model_, "chat"), "/retry\nHi\n"), 1, {"nothing to retry"}));
    EXPECT_TRUE(refused(run(in_shell("\"$@\" </", on(model_, "chat"))), 1, {"cannot read the standard input"}));
}

TEST_F(Streams, ALongLineIsWholeWhereverTheOutputGoes) {
    const std::string line(4200, 'a');
    for (const char* script : {"\"$@\" | cat", "\"$@\" 2>&1 | cat"}) {
        Terminal terminal(in_shell(script, on(model_, "chat", {"-t", "1"})));
        terminal.await_prompt();
        terminal.type("\033[200~" + line + "\033[201~\r");
        terminal.read_until(prompt_size({{"user", line}}));
    }
}

TEST_F(Streams, ClosedOnesAreEmptyToReadAndAnErrorToWrite) {
    const Outcome without_input = run(in_shell("\"$@\" <&-", on(model_, "chat")));
    EXPECT_EQ(without_input.status, 0);
    EXPECT_EQ(without_input.out + without_input.err, "");
    EXPECT_TRUE(refused(run(in_shell("\"$@\" >&-", on(model_, "run", {"Hi"}))), 1, {"cannot write the output"}));
}

using SavingAChat = ProgramTest;

TEST_F(SavingAChat, OnAPipeReplacesOnlyAFileThatThisConversationLoadedOrSaved) {
    ASSERT_EQ(run(on(model_, "chat"), "One\n/save ~/week\nTwo\n/save ~/./week\n/save ~/other\n").status, 0);
    const std::string week = read_file(home_.path() / "week");
    for (const char* slip : {"/save ~/week\n", "Hi\n/save ~/week\n", "/load ~/week\n/clear\n/save ~/week\n",
                             "/load ~/week\n/load ~/other\n/save ~/week\n"}) {
        const Outcome outcome = run(on(model_, "chat"), slip);
        EXPECT_EQ(outcome.status, 1) << slip;
        EXPECT_TRUE(mentions(outcome.err, {"neither loaded nor saved"}));
        EXPECT_TRUE(read_file(home_.path() / "week") == week);
    }
    EXPECT_TRUE(mentions(run(on(model_, "chat"), "/load ~/week\nThree\n/save ~/week\n").err, {"Saved 6 messages"}));
}

TEST_F(SavingAChat, NeverOffersToReplaceAFileOfAnotherKind) {
    home_.write("notes", "mine");
    EXPECT_TRUE(refused(run(on(model_, "chat"), "/save ~/notes\n"), 1, {"is no saved conversation"}));
}

TEST_F(SavingAChat, AtATerminalAsksAlsoIfAnotherChatHasSavedThereSince) {
    Terminal terminal(on(model_, "chat"));
    const auto answer = [&](const char* prompt, const char* keys) {
        terminal.await_prompt(prompt);
        terminal.type(keys);
    };
    answer("> ", "/save ~/week\r");
    terminal.read_until("Saved 0");
    ASSERT_EQ(run(on(model_, "chat"), "/load ~/week\nOne\n/save ~/week\n").status, 0);
    const std::string week = read_file(home_.path() / "week");
    answer("> ", "/save ~/week\r");
    answer("[y/N] ", "\r");
    terminal.read_until("choose another name");
    EXPECT_TRUE(read_file(home_.path() / "week") == week);
    answer("> ", "/save ~/week\r");
    answer("[y/N] ", "y\r");
    terminal.read_until("Saved 0");
}

}  // namespace
}  // namespace kerf::test
