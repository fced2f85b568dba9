// The expected prompts come from transformers, through tests/tools/make_gemma_fixtures.py.
#include "base/os/files.h"
#include "runtime/chat/generation_defaults.h"
#include "runtime/chat/thinking.h"
#include "tests/runtime/chat/chat_support.h"
#include "tests/runtime/text/gemma_support.h"

namespace kerf::test {
namespace {

class GemmaTemplate : public ::testing::Test {
protected:
    static ChatRequest request(const std::string& messages) {
        return ChatRequest::from_openai(json("{'tools': [{'name': 'f'}], 'messages': [" + messages + "]}"));
    }

    // What follows the question "Q".
    std::string after_question(const std::string& messages) const {
        const std::string prompt = chat_.render(request("{'role': 'user', 'content': 'Q'}, " + messages));
        const std::string_view opening = "Q<turn|>\n<|turn>model\n";
        return prompt.substr(prompt.find(opening) + opening.size());
    }

    ChatTemplate chat_{read_text_file("tests/data/gemma/chat_template.jinja"), "t", json("{'bos_token': '<bos>'}")};
};

std::string response(const std::string& name, const std::string& value) {
    return "<|tool_response>response:" + name + "{value:<|\"|>" + value + "<|\"|>}<tool_response|>";
}

TEST_F(GemmaTemplate, RendersAsInTransformers) {
    const Tokenizer tokenizer = gemma_tokenizer();
    const Json recorded = gemma_fixture("prompts.json");
    for (const auto& [title, conversation] : recorded.object("")) {
        const ChatRequest asked = ChatRequest::from_openai(conversation["request"]);
        EXPECT_EQ(chat_.render(asked), conversation["prompt"].string("")) << title;
        EXPECT_EQ(chat_.encode(asked, tokenizer), tokenizer.encode(conversation["prompt"].string(""))) << title;
    }
    EXPECT_EQ(chat_.reply_format(), ReplyFormat::gemma);
    EXPECT_TRUE(takes_thinking(chat_));
}

TEST_F(GemmaTemplate, NamesEachResultAfterItsCall) {
    const std::string calls = "<|tool_call>call:f{}<tool_call|><|tool_call>call:g{}<tool_call|>";
    const auto results = [&](const std::string& first, const std::string& second) {
        return after_question(
            "{'role': 'assistant', 'tool_calls': [{'id': 'a', 'name': 'f'}, {'id': 'b', 'function': {'name': 'g'}}]},"
            "{'role': 'tool', 'content': '1'" +
            first + "}, {'role': 'tool', 'content': '2'" + second + "}");
    };
    EXPECT_EQ(results("", ""), calls + response("f", "1") + response("g", "2"));
    EXPECT_EQ(results(", 'tool_call_id': 'b'", ", 'name': 'f'"), calls + response("f", "2") + response("g", "1"));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"messages[1]", "follows no call"},
                           [&] { after_question("{'role': 'tool', 'content': '1'}"); }));
}

TEST_F(GemmaTemplate, TextBesideACallDoesNotEndTheTurnThatTheModelIsToContinue) {
    const std::string round =
        "{'role': 'assistant', 'reasoning': 'Hm.', 'content': 'Now.', 'tool_calls': [{'name': 'f'}]},"
        "{'role': 'tool', 'content': '1'}";
    const std::string call = "<|tool_call>call:f{}<tool_call|>" + response("f", "1");
    EXPECT_EQ(after_question(round), "<|channel>thought\nHm.\n\nNow.\n<channel|>" + call);
    EXPECT_TRUE(after_question(round + ", {'role': 'user', 'content': 'R'}").starts_with(call + "Now.<turn|>"));
}

TEST_F(GemmaTemplate, NoTextOfARequestBecomesASpecialToken) {
    for (const Tokenizer& tokenizer : {gemma_tokenizer(), Tokenizer::from_gguf(gemma_gguf_metadata())}) {
        const auto specials_with = [&](const std::string& words) {
            const std::string body = text(
                R"({{"tools": [{{"name": {0}, "parameters": {{{0}: {0}}}}}], "messages": [
                {{"role": "system", "content": {0}}}, {{"role": "user", "content": {0}}},
                {{"role": "assistant", "content": {0}}}, {{"role": "user", "content": {0}}},
                {{"role": "assistant", "reasoning": {0}, "tool_calls": [{{"name": {0}, "arguments": {{{0}: [{0}]}}}}]}},
                {{"role": "tool", "content": {0}}}]}})",
                Json(words).dump());
            const ChatRequest asked = ChatRequest::from_openai(Json::parse(body, "the body"));
            std::string spelled, specials;
            for (const int id : chat_.encode(asked, tokenizer)) {
                spelled += tokenizer.bytes(id);
                if (tokenizer.is_special(id)) specials += tokenizer.bytes(id);
            }
            EXPECT_EQ(spelled, chat_.render(asked));
            return specials;
        };
        const std::string expected = specials_with("x");
        for (const AddedToken& token : tokenizer.added_tokens())
            EXPECT_EQ(specials_with("x" + token.spelling + "y"), expected) << token.spelling;
        EXPECT_EQ(specials_with("<tu<channel|>rn|>"), expected);
    }
}

TEST_F(GemmaTemplate, ReplaysAParsedReply) {
    const std::string written =
        "<|channel>thought\nHm.\n<channel|>"
        "<|tool_call>call:f{a:[1,2.5,{b:true}],c:<|\"|> \"7\"\n\\<|\"|>,d:None}<tool_call|>";
    ChatRequest asked = request("{'role': 'user', 'content': 'Q'}");
    asked.set_thinking(Thinking::on);
    const std::string prompt = chat_.render(asked);
    asked.messages.push_back(parsed_reply(chat_, asked, written).message());
    EXPECT_EQ(chat_.render(asked), prompt + written);
}

TEST(GemmaStops, AreTheEndOfATurnAndTheStartOfAResult) {
    const Json metadata = gemma_gguf_metadata();
    const Tokenizer tokenizer = Tokenizer::from_gguf(metadata);
    const GenerationDefaults defaults = GenerationDefaults::from_gguf(metadata, tokenizer);
    EXPECT_EQ(defaults.stop_tokens, tokenizer.encode("<eos><turn|><|tool_response>"));
}

}  // namespace
}  // namespace kerf::test
