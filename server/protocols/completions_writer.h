// A reply in OpenAI's shapes, whole or as the chunks of a stream.
#pragma once

#include "server/protocols/request.h"

namespace kerf::server {

class Response {
public:
    Response(Endpoint endpoint, const CompletionRequest& request, std::string model, const Tokenizer& tokenizer);

    // For a stream: the server-sent events that open it, and those that tell of more progress, to the very end.
    std::string opening() const;
    std::string events(const Progress& progress);

    // Otherwise: takes each progress, and then gives the body.
    void gather(const Progress& progress);
    Json whole() const;

    // These two are known once the reply has ended.
    const char* finish_reason() const;
    const GenerationStats& stats() const { return stats_; }

private:
    Json delta(const ReplyEvent& event) const;
    Json message() const;
    Json tool_call(size_t index, const std::string& arguments) const;
    Json logprobs(std::span<const TokenLogprobs> tokens, size_t& offset) const;
    Json usage() const;
    Json envelope(Json::Array choices) const;
    Json with_choice(Json content, Json token_logprobs, Json reason) const;
    Json no_content() const;

    const bool chat_, streamed_, stream_usage_, wants_logprobs_;
    const std::string id_, model_;
    const int64_t created_;
    const Tokenizer& tokenizer_;

    Reply reply_;
    std::vector<TokenLogprobs> logprobs_;  // that have not been sent
    size_t text_offset_ = 0;               // of the first of those, in characters
    Finish finish_ = Finish::not_yet;
    GenerationStats stats_;
};

}  // namespace kerf::server
