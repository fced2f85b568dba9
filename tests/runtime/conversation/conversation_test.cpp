#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace kerf::test {
namespace {

class ConversationTest : public ::testing::Test {
protected:
    ConversationTest() { conversation_.add({Role::user, {"Hi"}}); }

    ReplyOutcome reply(const ReplyListener& listener = {}) {
        return reply_to(conversation_, talker_.prompts, talker_.engine, talker_.language, {}, listener);
    }

    Talker talker_{ScriptedModel().path(), {.context = 64, .chunk = 4}};
    Conversation conversation_ = talker_.new_conversation();
};

TEST_F(ConversationTest, ThePromptsProgressComesBeforeTheReply) {
    std::string heard;
    reply({[&](const ReplyEvent& event) { return !(heard += event.text).empty(); },
           [&](int done, int total) { heard += text("{}/{} ", done, total); }});
    EXPECT_EQ(heard, "0/20 4/20 8/20 12/20 16/20 20/20 Hello there!");
    EXPECT_EQ(conversation_.messages().back().text(), "Hello there!");
}

TEST_F(ConversationTest, ACancelledReplyIsKeptAsFarAsItWasHeard) {
    EXPECT_EQ(reply({[](const ReplyEvent& event) { return event.text != " there"; }}).finish, Finish::cancelled);
    EXPECT_EQ(conversation_.messages().back().text(), "Hello there");
}

TEST_F(ConversationTest, AReplyThatIsCancelledInThePromptAddsNothing) {
    std::atomic<bool> cancel = false;
    EXPECT_TRUE(reply({{}, [&](int done, int) { cancel = done == 8; }, &cancel}).is_withdrawn());
    EXPECT_EQ(conversation_.messages().size(), 1);
    EXPECT_EQ(reply().reply.answer, "Hello there!");
}

TEST_F(ConversationTest, WhatTheModelWouldNotSeeIsRefused) {
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"role"}, [&] { parse_role("narrator", "role"); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"UTF-8"}, [&] { Message::checked(Role::user, "caf\xe9"); }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"no tools"},
                           [&] { conversation_.set_request({.tools = Json::parse(R"([{"name": "look"}])", "")}); }));
    EXPECT_EQ(conversation_.messages().size(), 1);
    conversation_.add({Role::user, {ImageFile(""), "Look"}});
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"no images"}, [&] { reply(); }));
}

TEST_F(ConversationTest, AResultGetsTheIdOfTheFirstCallThatIsOpen) {
    conversation_.add(message_from(R"({"role": "assistant", "tool_calls": [{"id": "a", "name": "f"},
        {"id": "b", "name": "f"}, {"id": "c", "name": "f"}, {"id": "d", "name": "f"}]})"));
    conversation_.add(message_from(R"({"role": "tool", "content": "", "tool_call_id": "c"})"));
    conversation_.add(message_from(R"({"role": "tool", "content": ""})"));
    for (const char* id : {"b", "d", ""}) {
        conversation_.add({Role::tool, {"Done"}});
        EXPECT_EQ(conversation_.messages().back().call_id, id);
    }
}

TEST(TokenWithoutAnEmbedding, IsRefusedByItsSpellingAndCostsNoState) {
    const ScriptedModel model;
    model.outgrow_embeddings();
    Talker talker(model.path());
    Conversation conversation = talker.new_conversation();
    conversation.add({Role::user, {"Hi"}});
    Conversation again = conversation;
    const int prompt = talker.reply(conversation).prompt;
    conversation.add({Role::user, {"What is <pad288>?"}});
    EXPECT_TRUE(
        fails_with(Status::invalid_argument, {"<pad288>", "no embedding"}, [&] { talker.reply(conversation); }));
    EXPECT_EQ(talker.reply(again).reused, prompt - 1);
}

TEST(ThinkBudget, HoldsWhenTheModelBeginsToReasonAgain) {
    const ScriptedModel model({"<|end|><|start|>assistant<|channel|>analysis<|message|>", "one", " two", " three"});
    Talker talker(model.path());
    Request request{
        byte_tokens("a"), ReplyParser::create(ReplyFormat::harmony, "", {}), {.max_tokens = 300, .think_budget = 2}};
    EXPECT_EQ(talker.engine.submit(talker.language, std::move(request)).drain().reply.reasoning, "one two");
}

}  // namespace
}  // namespace kerf::test
