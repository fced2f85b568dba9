// Gemma 4's markup in the hands of the engine.
#include <set>

#include "base/os/files.h"
#include "runtime/engine/turns.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace kerf::test {
namespace {

// Each prefix that is worth a snapshot, less the one before.
std::vector<std::string> snapshot_stretches(const std::string& prompt) {
    const ScriptedModel model;
    model.folder.write("tokenizer.json", read_text_file("tests/data/gemma/tokenizer.json"));
    const Language language(*Checkpoint::open(model.path()));
    const std::vector<int> tokens = language.encode_raw(prompt);
    std::vector<std::string> stretches;
    int at = 0;
    const Turns turns = find_turns(language, tokens);
    for (const int point : std::set{turns.before_first_user, turns.before_last_user, turns.after_last_user, turns.last})
        for (stretches.emplace_back(); at < point; ++at) stretches.back() += language.tokenizer().bytes(tokens[at]);
    return stretches;
}

TEST(GemmaSnapshots, AreAtTheEndsOfTurnsAndOfResults) {
    using Stretches = std::vector<std::string>;
    const std::string system = "<bos><|turn>system\nS<turn|>", user = "\n<|turn>user\nQ<turn|>";
    const std::string model = "\n<|turn>model\n", turn = user + model + "A<turn|>";
    const std::string round = "<|tool_call>call:f{}<tool_call|><|tool_response>response:f{}", end = "<tool_response|>";
    EXPECT_EQ(snapshot_stretches(system + turn + user + model), (Stretches{system, turn, user}));
    EXPECT_EQ(snapshot_stretches(system + user + model + round + end), (Stretches{system, user, model + round}));
    EXPECT_EQ(snapshot_stretches(system + user + model + round + end + "<|channel>thought\n"),
              (Stretches{system, user, model + round + end}));
}

TEST(GemmaThinkBudget, ClosesTheChannel) {
    // The tokenizer spells the closing tag in bytes, of which the last leads on to the answer.
    const ScriptedModel model({"<|channel>", "thought", "\n", "one", " two", " three", ">", "Yes", "<|im_end|>"});
    Talker talker(model.path());
    for (const auto& [budget, reasoning] : {std::pair{0, ""}, {2, "one two"}}) {
        Request request{byte_tokens("a"),
                        ReplyParser::create(ReplyFormat::gemma, "", {}),
                        {.max_tokens = 99, .think_budget = budget}};
        EXPECT_EQ(talker.engine.submit(talker.language, std::move(request)).drain().reply, (Reply{reasoning, "Yes"}));
    }
}

}  // namespace
}  // namespace kerf::test
