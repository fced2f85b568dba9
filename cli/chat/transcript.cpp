#include "cli/chat/transcript.h"

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/files.h"
#include "base/utf8.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/text/tokenizer.h"

namespace kerf::cli {
namespace {

// The fence is longer than any within the text.
std::string fenced(std::string_view content) {
    size_t longest = 2, run = 0;
    for (const char c : content) longest = std::max(longest, run = c == '`' ? run + 1 : 0);
    return text("{0}\n{1}{2}{0}", std::string(longest + 1, '`'), content, content.ends_with('\n') ? "" : "\n");
}

std::string markdown_of(const Message& message) {
    constexpr const char* kHeadings[] = {"System", "User", "Assistant", "Tool"};
    std::vector<std::string> blocks{text("## {}", kHeadings[static_cast<size_t>(message.role)])};
    if (const std::string_view reasoning = message.reasoning ? ascii::trim(*message.reasoning) : ""; !reasoning.empty())
        blocks.push_back("> " + join(split(reasoning, '\n'), "\n> "));
    for (const Message::Part& part : message.parts) {
        const auto* words = std::get_if<std::string>(&part);
        if (!words)
            blocks.emplace_back("*(an image)*");
        else if (!words->empty())
            blocks.push_back(message.role == Role::tool ? fenced(*words) : *words);
    }
    for (const Message::Call& call : message.calls)
        blocks.push_back(fenced(text("{}({})", call.name, call.arguments.dump())));
    return join(blocks, "\n\n");
}

}  // namespace

std::string exported(const ChatRequest& request, const std::filesystem::path& file) {
    if (ascii::lower(file.extension().string()) == ".json") {
        Json body = Json::Object{{"messages", write_history(request.messages)}};
        if (!request.tools.is_null()) body.set("tools", request.tools);
        if (!request.variables.is_null()) body.set("chat_template_kwargs", request.variables);
        return body.dump(2) + '\n';
    }
    std::vector<std::string> sections;
    sections.reserve(request.messages.size());
    for (const Message& message : request.messages) sections.push_back(markdown_of(message));
    return join(sections, "\n\n") + '\n';
}

std::string quoted_file(const std::filesystem::path& file) {
    const std::string content = read_text_file(file, Tokenizer::kMaxTextBytes);
    if (content.empty()) throw Error(Status::invalid_argument, "{} is empty", file.string());
    if (content.find('\0') != content.npos || find_invalid_utf8(content) != content.npos)
        throw Error(Status::invalid_argument, "{} is not text in UTF-8 or UTF-16; /image shows a picture",
                    file.string());
    return text("{}:\n{}", file.filename().string(), fenced(content));
}

}  // namespace kerf::cli
