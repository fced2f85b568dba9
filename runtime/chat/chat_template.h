// A checkpoint's own chat template: turns a conversation into the prompt that the model was trained on.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "runtime/chat/chat_request.h"
#include "runtime/chat/reply_parser.h"

namespace kerf {

class Tokenizer;

// Immutable: cheap to copy, and safe to use from several threads.
class ChatTemplate {
public:
    // `name` stands for the template in errors. `special_tokens` is null or an object such as {"bos_token": "<s>"}.
    // `tool_source`, unless empty, is the template for requests with tools.
    // Throws Status::bad_file or Status::unsupported, with the line, if a template does not parse.
    ChatTemplate(const std::string& source, const std::string& name, const Json& special_tokens = {},
                 const std::string& tool_source = {});

    // From chat_template.jinja, tokenizer_config.json or chat_template.json. Nothing if the folder has no template.
    // A `replacement` is a template's file that is used instead, exactly as it is written, even for GPT-OSS.
    // Both also throw Status::bad_file for a template that shows no message.
    static std::optional<ChatTemplate> from_folder(const std::filesystem::path& folder,
                                                   const std::filesystem::path& replacement = {});
    static std::optional<ChatTemplate> from_gguf(const Json& metadata, const std::filesystem::path& replacement = {});

    // The prompt as text, for display. Throws Status::invalid_argument if the template refuses the conversation.
    std::string render(const ChatRequest& request) const;

    struct Rendered {
        std::string text;               // for SpecialTokenEscape::unmask
        std::vector<ImageFile> images;  // in the order of their placeholders
        std::unique_ptr<ReplyParser> parser;
    };

    // The same for a model. The spelling of a special token anywhere in the request stays text, so it cannot open or
    // close a turn.
    Rendered render_for(const Tokenizer& tokenizer, const ChatRequest& request) const;

    // Its tokens, with a placeholder for each image, and with the BOS token only if the template writes it.
    std::vector<int> encode(const ChatRequest& request, const Tokenizer& tokenizer) const;

    // False if the template never mentions `tools`, so that the model would not learn of them.
    bool takes_tools() const;

    // False if it mentions neither `tools` nor `tool_calls`, so that the calls of earlier messages would vanish.
    bool takes_calls() const;

    ReplyFormat reply_format() const;

private:
    struct Variant;
    explicit ChatTemplate(const std::shared_ptr<const Variant>& only) : default_(only), tool_use_(only) {}
    static ChatTemplate from_file(const std::filesystem::path& file, const Json& special_tokens);
    ChatTemplate checked() &&;
    const Variant& variant_for(const ChatRequest& request) const;

    std::shared_ptr<const Variant> default_, tool_use_;  // the same, unless the checkpoint has two templates
};

}  // namespace kerf
