#include "runtime/constraints/constraint.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace kerf::test {
namespace {

class Continuing : public ::testing::Test {
protected:
    void start(const std::vector<std::string>& script, const char* chat_template = nullptr) {
        const ScriptedModel model(script);
        if (chat_template) model.folder.write("chat_template.jinja", chat_template);
        talker_.emplace(model.path(), PlanOptions{.context = 256});
        conversation_ = talker_->new_conversation();
        conversation_->add({Role::user, {"Hi"}});
    }

    ReplyOutcome go_on() {
        const auto hear = [this](const ReplyEvent& event) { return !(heard_ += event.text).empty(); };
        return continue_reply(*conversation_, talker_->prompts, talker_->engine, talker_->language, {}, {hear});
    }

    const Message& last() const { return conversation_->messages().back(); }

    std::optional<Talker> talker_;
    std::optional<Conversation> conversation_;
    std::string heard_;
};

TEST_F(Continuing, AReplyThatWasCutOffInItsReasoningGoesOnThere) {
    start({"<think>", "a", "\n", "b", "</think>", "Y", "<|im_end|>"});
    reply_to(*conversation_, talker_->prompts, talker_->engine, talker_->language, {.max_tokens = 2}, {});
    ASSERT_EQ(last().reasoning, "a");
    go_on();
    EXPECT_EQ(conversation_->messages().size(), 2);
    EXPECT_EQ(last().reasoning, "a\nb");
    EXPECT_EQ(last().text(), "Y");
}

TEST_F(Continuing, AConstraintHoldsAnAnswerThatHasNotBegun) {
    start({"<think>", "a", "b", "</think>", "Y", "<|im_end|>"});
    const GenerationOptions held{.constraint =
                                     std::make_shared<Constraint>(Constraint::of_grammar("root ::= \"N\"", "g"))};
    const auto go_on_held = [&] {
        continue_reply(*conversation_, talker_->prompts, talker_->engine, talker_->language, held, {});
    };
    conversation_->add({.role = Role::assistant, .reasoning = "a"});
    go_on_held();
    EXPECT_EQ(last().text(), "N");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"continued"}, go_on_held));
}

// A strict tool's grammar takes its syntax from the parser.
TEST_F(Continuing, ReasoningThatTheModelOpenedKeepsTheTemplatesSyntaxForCalls) {
    start({"x"},
          "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}{# <think></think><tool_call><function= #}");
    conversation_->add({.role = Role::assistant, .reasoning = "a"});
    ChatRequest request = conversation_->request();
    request.end = PromptEnd::inside_reasoning;
    const auto rendered = conversation_->chat_template().render_for(talker_->language.tokenizer(), request);
    EXPECT_TRUE(rendered.parser->form().calls_in_xml);
    EXPECT_EQ(rendered.parser->form().opening, ReplyForm::Opening::reasoning);
}

TEST_F(Continuing, WhiteSpaceThatTheTemplateTrimsCountsOnce) {
    start({"x", " red", "<|im_end|>"}, "{% for m in messages %}{{ m.content | trim }}<|im_end|>{% endfor %}");
    conversation_->add({Role::assistant, {"x "}});
    EXPECT_EQ(go_on().reply.answer, "red");
    EXPECT_EQ(heard_, "red");
    EXPECT_EQ(last().text(), "x red");
}

TEST_F(Continuing, NeedsAnAnswerOfTheAssistantsAndAnEmptyOneBeginsAnew) {
    start({"Hello", "<|im_end|>"});
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"not the assistant's"}, [&] { go_on(); }));
    conversation_->add({Role::assistant, {""}});
    go_on();
    EXPECT_EQ(conversation_->messages().size(), 2);
    EXPECT_EQ(last().text(), "Hello");
}

class Overflowing : public ::testing::Test {
protected:
    Overflowing() {
        conversation_.set_overflow(Overflow::drop);
        conversation_.add({Role::system, {"Rules"}});
    }

    std::string shown(const PreparedPrompt& prepared) const {
        std::string all;
        for (const int token : prepared.prompt.tokens) all += talker_.language.tokenizer().bytes(token);
        return all;
    }

    static constexpr int kContext = 2048;
    ChatModel model_{"qwen3"};
    Talker talker_{model_.path(), {.context = 64}};
    PromptBuilder prompts_{talker_.language.tokenizer(), talker_.token_cache, talker_.engine.images(), kContext};
    Conversation conversation_ = talker_.new_conversation();
};

TEST_F(Overflowing, WholeTurnsGoWithTheirResultsAndSeldom) {
    int drops = 0, dropped = 0;
    for (int turn = 0; turn < 50; ++turn) {
        conversation_.add({Role::user, {text("question {}?", turn)}});
        conversation_.add({.role = Role::assistant, .calls = {{.id = "c", .name = "f", .arguments = Json::Object()}}});
        conversation_.add({Role::user, {"hurry"}});  // between a call and its result
        conversation_.add({Role::tool, {text("result {}.", turn)}});
        const PreparedPrompt prepared = prompts_.chat(conversation_);
        ASSERT_LE(prepared.prompt.tokens.size(), kContext * 3 / 4);
        EXPECT_EQ(prompts_.count_tokens(conversation_), prepared.prompt.tokens.size());
        ASSERT_EQ(prepared.dropped % 5, 0);
        ASSERT_GE(prepared.dropped, dropped);
        drops += std::exchange(dropped, prepared.dropped) != prepared.dropped;
        const std::string prompt = shown(prepared);
        for (const std::string& kept :
             {std::string("Rules"), text("question {}?", dropped / 5), text("result {}.", turn)})
            EXPECT_NE(prompt.find(kept), prompt.npos) << kept;
        EXPECT_EQ(prompt.find(text("result {}.", dropped / 5 - 1)), prompt.npos);
        conversation_.add({Role::assistant, {"Done"}});
    }
    EXPECT_TRUE(drops >= 2 && drops <= 8) << drops;
}

TEST_F(Overflowing, ALastTurnThatCannotFitIsRefusedButCanBeCounted) {
    conversation_.add({Role::user, {"Hi"}});
    conversation_.add({Role::assistant, {"Hello"}});
    std::string endless;
    for (int i = 0; i < 10 * kContext; ++i) endless += " 1";
    conversation_.add({Role::user, {endless}});
    EXPECT_TRUE(fails_with(Status::context_full, {"tokens"}, [&] { prompts_.chat(conversation_); }));
    EXPECT_GT(prompts_.count_tokens(conversation_), 10 * kContext);
}

}  // namespace
}  // namespace kerf::test
