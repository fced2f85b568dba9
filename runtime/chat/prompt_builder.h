// From a conversation, or from raw text, to what the engine takes: tokens, placed images and a parser for the reply.
#pragma once

#include "base/lru_cache.h"
#include "runtime/chat/conversation.h"
#include "runtime/images/reader.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

struct PreparedPrompt {
    Prompt prompt;
    std::unique_ptr<ReplyParser> parser;
    int dropped = 0;  // the oldest messages that Overflow::drop has left out
};

// Throws Status::context_full if `text` is so long that a part of it has more than `context` tokens. That costs no more
// than tokenizing one context. Text that passes may still be too long.
void refuse_far_too_long(std::string_view text, const Tokenizer& tokenizer, int context);

// One serves a loaded model, and any number of threads. It keeps the tokens of recent messages in a cache, so that a
// turn tokenizes only what is new in it. Calls with different salts share nothing.
//
// Both methods throw as ImageReader::place and refuse_far_too_long do. A prompt that is only somewhat too long is
// returned, so that the engine can refuse it with its exact length.
class PromptBuilder {
public:
    // `cache` and `images` outlive it.
    PromptBuilder(const Tokenizer& tokenizer, TokenCache& cache, const ImageReader& images, int context)
        : tokenizer_(tokenizer), cache_(cache), images_(images), context_(context) {}

    // Also throws Status::invalid_argument if the template refuses the messages.
    PreparedPrompt chat(const Conversation& conversation, std::string_view salt = {}) const;

    // The length of that prompt, even if it is far too long.
    int64_t count_tokens(const Conversation& conversation, std::string_view salt = {}) const;

    // With no template. The text has a placeholder for each image, and all of the reply is its answer.
    PreparedPrompt raw(std::string_view text, std::span<const ImageFile> images = {}, std::string_view salt = {}) const;

private:
    PreparedPrompt whole_chat(const ChatTemplate& chat_template, const ChatRequest& request,
                              std::string_view salt) const;
    PreparedPrompt fitted_chat(const Conversation& conversation, std::string_view salt) const;

    Tokenizer tokenizer_;
    TokenCache& cache_;
    const ImageReader& images_;
    int context_;
};

}  // namespace kerf
