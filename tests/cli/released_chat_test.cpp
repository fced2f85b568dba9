// Every release must pass this unchanged. kerf 0.1.0 wrote the file, with
//   printf 'Cut the oak.\n/save FILE\n' | kerf chat tests/data/gemma/model.gguf --devices cpu --think on --temp 0
#include "base/os/files.h"
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

using ReleasedChat = ProgramTest;

TEST_F(ReleasedChat, OpensWithItsMessagesReasoningAndSettings) {
    const Outcome outcome = run(command({"chat", "tests/data/gemma/model.gguf", "--devices", "cpu", "--temp", "0"}),
                                "/load tests/data/conversation/saved_by_0.1.0.kerf\n/save ~/again\n/retry\n");
    EXPECT_EQ(outcome.out, "Along the grain.\n") << outcome;  // the model says this only if thinking is on
    EXPECT_TRUE(mentions(outcome.err, {"Loaded 2 messages", "The rip blade."}));
    EXPECT_TRUE(mentions(read_file(home_.path() / "again"),
                         {"Cut the oak.", "The rip blade.", "Along the grain.", "enable_thinking", "1798586388"}));
}

}  // namespace
}  // namespace kerf::test
