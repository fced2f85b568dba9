#include "runtime/chat/prompt_builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/setting.h"
#include "base/utf8.h"
#include "runtime/chat/overflow.h"
#include "runtime/chat/special_token_escape.h"
#include "runtime/text/token_count.h"

namespace kerf {
namespace {

// Unless its words already tell, counts the tokens of one chunk after another, until there are too many. `text` is
// UTF-8, in which special tokens may be masked.
void refuse_by_chunks(std::string_view text, const Tokenizer& tokenizer, int context) {
    // A cut changes only the tokens beside it, and a few are taken off for each, so the sum stays below the true count.
    constexpr size_t kChunkBytes = 32 << 10;
    constexpr int64_t kTokensPerCut = 32;
    const bool is_certain = surely_has_more_tokens(text, tokenizer, context);
    for (int64_t tokens = 0; !is_certain && tokens <= context;) {
        if (text.empty()) return;
        size_t size = std::min(kChunkBytes, text.size());
        while (size < text.size() && is_continuation_byte(text[size])) ++size;
        tokens += std::ssize(tokenizer.encode(SpecialTokenEscape::unmask(text.substr(0, size)))) - kTokensPerCut;
        text.remove_prefix(size);
    }
    throw Error(Status::context_full,
                "the prompt has more than {} tokens, which leaves no room for a reply in the context; shorten it, or "
                "raise {}",
                context, setting(Setting::context));
}

// Tokens average about four bytes, so hardly any prompt that fits is counted twice.
bool looks_too_long(std::string_view text, int context) { return text.size() > size_t{8} * context; }

}  // namespace

void refuse_far_too_long(std::string_view text, const Tokenizer& tokenizer, int context) {
    if (looks_too_long(text, context) && find_invalid_utf8(text) == text.npos)
        refuse_by_chunks(text, tokenizer, context);
}

PreparedPrompt PromptBuilder::chat(const Conversation& conversation, std::string_view salt) const {
    if (conversation.request().overflow == Overflow::drop) return fitted_chat(conversation, salt);
    return whole_chat(conversation.chat_template(), conversation.request(), salt);
}

PreparedPrompt PromptBuilder::whole_chat(const ChatTemplate& chat_template, const ChatRequest& request,
                                         std::string_view salt) const {
    // What makes a prompt far too long is usually its newest message, which every template shows. Rendering would copy
    // it several times.
    if (const Messages& messages = request.messages; !messages.empty() && messages.back().role != Role::assistant)
        for (const Message::Part& part : messages.back().parts)
            if (const auto* words = std::get_if<std::string>(&part)) refuse_far_too_long(*words, tokenizer_, context_);

    ChatTemplate::Rendered rendered = chat_template.render_for(tokenizer_, request);
    if (looks_too_long(rendered.text, context_)) refuse_by_chunks(rendered.text, tokenizer_, context_);
    std::vector<int> tokens = tokenizer_.encode(SpecialTokenEscape::unmask(rendered.text), &cache_, salt);
    return {images_.place(std::move(tokens), rendered.images, salt), std::move(rendered.parser)};
}

PreparedPrompt PromptBuilder::fitted_chat(const Conversation& conversation, std::string_view salt) const {
    const ChatRequest& whole = conversation.request();
    const auto prompt_from = [&](size_t cut) {
        const ChatRequest kept = without_turns_before(cut, whole);
        PreparedPrompt prepared = whole_chat(conversation.chat_template(), kept, salt);
        prepared.dropped = static_cast<int>(whole.messages.size() - kept.messages.size());
        return prepared;
    };
    const int room = room_for_prompt(context_);
    const auto is_too_long = [&](size_t cut) {
        try {
            return std::ssize(prompt_from(cut).prompt.tokens) > room;
        } catch (const Error& error) {
            if (error.status() != Status::context_full) throw;
            return true;
        }
    };
    if (!is_too_long(0)) return prompt_from(0);

    const auto count = [&](const std::string& words) {
        const Tokenizer::Piece piece{words, true};
        return std::ssize(tokenizer_.encode({&piece, 1}, &cache_, salt));
    };
    const std::vector<size_t> cuts = cuts_to_try(whole, room, {.of_text = count, .of_image = images_.most_tokens()});
    return prompt_from(*std::partition_point(cuts.begin(), cuts.end() - 1, is_too_long));
}

int64_t PromptBuilder::count_tokens(const Conversation& conversation, std::string_view salt) const {
    if (conversation.messages().empty()) return 0;
    try {
        return std::ssize(chat(conversation, salt).prompt.tokens);
    } catch (const Error& error) {
        if (error.status() != Status::context_full) throw;
    }
    const ChatTemplate::Rendered rendered = conversation.chat_template().render_for(tokenizer_, conversation.request());
    int64_t tokens = std::ssize(tokenizer_.encode(SpecialTokenEscape::unmask(rendered.text)));
    for (const ImageFile& file : rendered.images)
        tokens += images_.read(file, "an image", salt)->grid.cells() - 1;  // in place of its placeholder
    return tokens;
}

PreparedPrompt PromptBuilder::raw(std::string_view text, std::span<const ImageFile> images,
                                  std::string_view salt) const {
    refuse_far_too_long(text, tokenizer_, context_);
    const Tokenizer::Piece whole{std::string(text)};
    std::vector<int> tokens = tokenizer_.with_prefix(tokenizer_.encode({&whole, 1}, &cache_, salt));
    return {images_.place(std::move(tokens), images, salt), ReplyParser::create(ReplyFormat::plain, "", {})};
}

}  // namespace kerf
