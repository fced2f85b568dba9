// A chat with a model: the messages so far, and getting the next one.
#pragma once

#include "runtime/engine/generation.h"

namespace kerf {

// Only a value: the engine finds what it has computed by the tokens, so conversations may be copied, edited and take
// turns on one engine. Whatever throws leaves the conversation as it was.
class Conversation {
public:
    // `language` outlives it. Throws if the checkpoint has no usable chat template.
    explicit Conversation(const Language& language);

    const ChatRequest& request() const { return request_; }
    const Json::Array& messages() const { return request_.messages.array("messages"); }

    // These throw Status::invalid_argument, naming the field, for what is malformed. There may be no messages yet.
    void set_request(ChatRequest request);
    void add(Json message);
    // A tool's result gets the id of the first call that has no result yet.
    void add(const std::string& role, const std::string& content, const std::vector<std::string>& image_urls = {});

    // Removes the last message if it is the assistant's, so that `reply` gives another.
    void drop_reply();

    // With a placeholder for each image. Throws Status::invalid_argument if the template refuses the messages.
    std::vector<int> prompt() const { return template_.encode(request_, language_->tokenizer()); }
    std::unique_ptr<ReplyParser> reply_parser() const { return template_.reply_parser(request_); }

    // Generates the assistant's next message and adds it, unless it is cancelled before it has any text. Its calls get
    // ids that are new to the conversation.
    ReplyOutcome reply(Engine& engine, const GenerationOptions& options, const ReplyListener& listener);

    // A prompt that begins as the next one will, whatever is said next. Empty if there can be none.
    std::vector<int> likely_next_prompt(const ImageReader& images) const;

private:
    const Language* language_;
    ChatTemplate template_;
    ChatRequest request_{Json::Array()};
};

}  // namespace kerf
