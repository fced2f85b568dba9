// Replies as OpenAI's chat completions or text completions, whole or as the chunks of a stream.
#pragma once

#include "runtime/text/tokenizer.h"
#include "server/protocols/answer_tokens.h"
#include "server/protocols/prompt_scores.h"
#include "server/protocols/response_writer.h"

namespace kerf::server {

class CompletionsWriter final : public ResponseWriter {
public:
    // A prompt that goes before its completion.
    struct Echo {
        std::string text;
        std::string unwritten;                       // the spelling of a BOS token that was put before the text
        std::shared_ptr<const PromptScores> scores;  // null without log-probabilities
    };

    struct Form {
        std::string model;
        bool chat = false, stream = false, stream_usage = false, logprobs = false;
        size_t prompts = 1, choices_per_prompt = 1;  // the choices of one prompt are neighbours
        std::vector<Echo> echoes;                    // none, or one for each choice
    };

    CompletionsWriter(Form form, const Tokenizer& tokenizer);

    std::string add(size_t index, const Progress& progress) override;
    std::string opening() override;
    std::string keep_alive() override { return ": keep-alive\n\n"; }
    std::string failure(const Refusal& refusal) override;
    Json whole() const override;

private:
    struct Choice {
        Reply reply;
        AnswerTokens answer_tokens;
        std::vector<TokenLogprobs> logprobs;  // that have not been sent
        int64_t text_offset = 0;              // of the first of those, in characters
        bool has_echoed = false;
        Finish finish = Finish::not_yet;
        GenerationStats stats;
    };

    std::string echo(size_t index);
    std::string chunk(size_t index, Json content);
    Json delta(size_t index, const ReplyEvent& event) const;
    Json message(size_t index) const;
    Json tool_call(size_t index, size_t number, const std::string& arguments) const;
    Json logprobs(std::span<const TokenLogprobs> tokens, int64_t& offset) const;
    Json usage() const;
    Json envelope(Json::Array choices) const;
    Json choice_entry(size_t index, Json content, Json token_logprobs) const;

    const Form form_;
    const std::string id_ = random_id();
    const int64_t created_;
    const Tokenizer& tokenizer_;
    std::vector<Choice> choices_;
};

}  // namespace kerf::server
