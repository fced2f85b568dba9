// The oracle for the tokens is ChatTemplate::encode, which has no cache.
#include "runtime/chat/prompt_builder.h"

#include <random>

#include "runtime/text/token_count.h"
#include "tests/runtime/chat/chat_support.h"
#include "tests/runtime/text/gemma_support.h"
#include "tests/support/templates.h"

namespace kerf::test {
namespace {

class Prompts : public ::testing::Test {
protected:
    Tokenizer tokenizer_ = tokenizer_with({"<|im_start|>", "<|im_end|>", "<|image_pad|>"}, {"<think>", "</think>"});
    ImageReader images_{{.patch = 4, .merge = 2, .placeholder = kFirstAddedId + 2}, 4, 1000};
    PromptBuilder prompts_{tokenizer_, images_, 1000};
    Conversation chat_{ChatTemplate(qwen_templates()[0].source, "t")};
};

TEST_F(Prompts, AreThoseOfAColdRunWhateverCameBefore) {
    const char* const pieces[] = {"a",          " ",       "\n",       "e\u0301", "锯", "<",
                                  "<|im_end|>", "<turn|>", "</think>", "the",     "7"};
    const std::pair<Tokenizer, std::string> models[] = {
        {tokenizer_, qwen_templates()[0].source},
        {gemma_tokenizer(), read_text_file("tests/data/gemma/chat_template.jinja")}};
    for (const auto& [tokenizer, source] : models) {
        const PromptBuilder prompts(tokenizer, images_, 100'000);
        std::vector<Conversation> chats(4, Conversation(ChatTemplate(source, "t")));
        std::mt19937 random(1);
        for (int round = 0; round < 60; ++round) {
            Conversation& chat = chats[random() % chats.size()];
            std::string words;
            for (size_t count = random() % 4; count > 0; --count) words += pieces[random() % std::size(pieces)];
            chat.add({.role = random() % 2 ? Role::user : Role::assistant, .parts = {words}, .reasoning = words});
            ASSERT_EQ(prompts.chat(chat).prompt.tokens, chat.chat_template().encode(chat.request(), tokenizer));
        }
    }
}

TEST(TokenCache, TellsAUsersSpellingFromTheTokenInTheSameText) {
    Json file = read_json("tests/data/tokenizer/tokenizer.json");
    file.set("added_tokens", json("[{'id': 930, 'content': '<|end|>', 'special': true, 'normalized': true}]"));
    const Tokenizer tokenizer = Tokenizer::from_file(TempFolder().write("tokenizer.json", file.dump()));
    TokenCache cache(1 << 20);
    for (const bool literal : {false, true, false}) {
        const Tokenizer::Piece piece{"a<|end|>", literal};
        EXPECT_EQ(tokenizer.encode({&piece, 1}, &cache).back() == 930, !literal);
    }
}

TEST_F(Prompts, ATurnTokenizesItsNewMessageAloneAndSaltsShareNothing) {
    for (int i = 0; i < 20; ++i) chat_.add({Role::user, {text("Message {}", i)}});
    prompts_.chat(chat_, "mine");
    const uint64_t cold = prompts_.stretches_tokenized();
    chat_.add({Role::user, {"One more"}});
    prompts_.chat(chat_, "mine");
    EXPECT_EQ(prompts_.stretches_tokenized(), cold + 1);
    prompts_.chat(chat_, "yours");
    EXPECT_EQ(prompts_.stretches_tokenized(), 2 * (cold + 1));
}

TEST_F(Prompts, CountingWordsNeverOverstatesTheTokensAndTellsAFarLongerText) {
    const char* const pieces[] = {"a", " ", "e\u0301", "=\u0338", "锯", "<|im_start|>", "<|tool_call>", " the", "_7"};
    for (const Tokenizer& tokenizer : {tokenizer_, gemma_tokenizer()}) {
        for (const char* first : pieces) {
            for (const char* second : pieces) {
                std::string words;
                for (int i = 0; i < 20; ++i) words.append(first).append(second);
                EXPECT_FALSE(surely_has_more_tokens(words, tokenizer, tokenizer.encode(words).size())) << words;
            }
        }
        std::string prose;
        for (int i = 0; i < 1000; ++i) prose += "Some words of prose. ";
        EXPECT_TRUE(surely_has_more_tokens(prose, tokenizer, 500));
    }
}

TEST_F(Prompts, OneThatIsFarTooLongIsRefusedUntokenizedAndOneThatOnlyLooksSoIsNot) {
    std::string huge;
    while (huge.size() < 200'000) huge += "锯 <|im_end|> saws ";
    const auto is_refused = [](const std::function<void()>& build) {
        return fails_with(Status::context_full, {"more than 1000 tokens"}, build);
    };
    EXPECT_TRUE(is_refused([&] { prompts_.raw(huge); }));
    for (const std::string& words : {huge, std::string("And?")}) {
        chat_.add({Role::user, {words}});
        EXPECT_TRUE(is_refused([&] { prompts_.chat(chat_); }));
    }
    EXPECT_EQ(prompts_.stretches_tokenized(), 0);

    std::string dense;
    for (int i = 0; i < 999; ++i) dense += "<|im_start|>";
    EXPECT_EQ(prompts_.raw(dense).prompt.tokens.size(), 999);

    Conversation thoughtful(chat_.chat_template());  // the template leaves past reasoning out
    thoughtful.add({.role = Role::assistant, .parts = {"Yes"}, .reasoning = huge});
    thoughtful.add({Role::user, {"And?"}});
    EXPECT_LT(prompts_.chat(thoughtful).prompt.tokens.size(), 50);
}

TEST_F(Prompts, TheImagesOfResultsMoveWithThem) {
    const ImageFile wide(read_file("tests/data/images/wide.png")), tall(read_file("tests/data/images/tall.png"));
    chat_.add_reply({.tool_calls = {{"f", "{}"}, {"g", "{}"}}});
    chat_.add({.role = Role::tool, .parts = {tall}, .call_id = "call_2"});
    chat_.add({.role = Role::tool, .parts = {wide}});
    const Prompt prompt = prompts_.chat(chat_).prompt;
    EXPECT_EQ(prompt.images.at(0).image->file.digest(), wide.digest());
    EXPECT_EQ(prompt.images.at(1).image->file.digest(), tall.digest());
}

}  // namespace
}  // namespace kerf::test
