// The oracle for the tokens is ChatTemplate::encode, which has no cache.
#include "runtime/chat/prompt_builder.h"

#include <random>

#include "runtime/text/token_count.h"
#include "tests/runtime/chat/chat_support.h"
#include "tests/runtime/text/gemma_support.h"
#include "tests/support/templates.h"

namespace kerf::test {
namespace {

// With `mirrored`, every token but the added ones has another id. Text that it takes from a cache which the usual
// tokenizer has filled thus differs from what it tokenizes itself.
Tokenizer chat_tokenizer(bool mirrored) {
    Json file = read_json("tests/data/tokenizer/tokenizer.json"), model = file["model"];
    Json::Object vocabulary = model["vocab"].object("");
    if (mirrored)
        for (auto& [spelling, id] : vocabulary) id = kFirstAddedId - 1 - id.integer("");
    model.set("vocab", std::move(vocabulary));
    file.set("model", std::move(model));
    return tokenizer_with({"<|im_start|>", "<|im_end|>", "<|image_pad|>"}, {"<think>", "</think>"}, std::move(file));
}

class Prompts : public ::testing::Test {
protected:
    std::vector<int> cold(const Tokenizer& tokenizer) const {
        return chat_.chat_template().encode(chat_.request(), tokenizer);
    }

    Tokenizer tokenizer_ = chat_tokenizer(false), mirror_ = chat_tokenizer(true);
    TokenCache cache_{size_t{64} << 20};
    ImageReader images_{{.patch = 4, .merge = 2, .placeholder = kFirstAddedId + 2}, 4, 1000};
    PromptBuilder prompts_{tokenizer_, cache_, images_, 1000}, mirrored_{mirror_, cache_, images_, 1'000'000};
    Conversation chat_{ChatTemplate(qwen_templates()[0].source, "t")};
};

TEST_F(Prompts, AreThoseOfAColdRunWhateverCameBefore) {
    const char* const pieces[] = {"a",          " ",       "\n",       "e\u0301", "锯", "<",
                                  "<|im_end|>", "<turn|>", "</think>", "the",     "7"};
    const std::pair<Tokenizer, std::string> models[] = {
        {tokenizer_, qwen_templates()[0].source},
        {gemma_tokenizer(), read_text_file("tests/data/gemma/chat_template.jinja")}};
    for (const auto& [tokenizer, source] : models) {
        TokenCache cache(1 << 20);
        const PromptBuilder prompts(tokenizer, cache, images_, 100'000);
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
    const Tokenizer tokenizer =
        Tokenizer::from_folder(TempFolder().write("tokenizer.json", file.dump()).parent_path(), "");
    TokenCache cache(1 << 20);
    for (const bool literal : {false, true, false}) {
        const Tokenizer::Piece piece{"a<|end|>", literal};
        EXPECT_EQ(tokenizer.encode({&piece, 1}, &cache).back() == 930, !literal);
    }
}

TEST_F(Prompts, ATurnTokenizesItsNewMessageAloneAndSaltsShareNothing) {
    for (int i = 0; i < 20; ++i) chat_.add({Role::user, {text("Message {}", i)}});
    prompts_.chat(chat_, "mine");
    chat_.add({Role::user, {"One more"}});
    const std::vector<int> usual = cold(tokenizer_), tokens = mirrored_.chat(chat_, "mine").prompt.tokens;
    ASSERT_EQ(tokens.size(), usual.size());
    std::string tokenized;
    for (size_t i = 0; i < tokens.size(); ++i)
        if (tokens[i] != usual[i]) tokenized += mirror_.bytes(tokens[i]);
    EXPECT_EQ(tokenized, "user\nOne more");
    EXPECT_EQ(mirrored_.chat(chat_, "yours").prompt.tokens, cold(mirror_));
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
    EXPECT_TRUE(mirrored_.raw(huge).prompt.tokens == mirror_.encode(huge));  // so none of it was in the cache
    EXPECT_TRUE(mirrored_.chat(chat_).prompt.tokens == cold(mirror_));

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
