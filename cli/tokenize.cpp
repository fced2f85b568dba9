#include "base/os/files.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "runtime/hub/opening.h"
#include "runtime/language.h"

namespace kerf::cli {

void tokenize(Flags& flags) {
    std::string model;
    std::optional<std::string> file, messages;
    add_model_argument(flags, model);
    flags.option("-f,--file", "FILE", "A text: no template, nothing added, special tokens recognised", text_into(file));
    flags.option("--messages", "FILE", "An OpenAI chat request, whose prompt is rendered with the chat template",
                 text_into(messages));
    std::filesystem::path chat_template;
    add_template_option(flags, chat_template);
    flags.parse();
    if (file.has_value() == messages.has_value()) throw UsageError("give either -f or --messages");

    const std::string content = read_text_file(file ? *file : *messages, Tokenizer::kMaxTextBytes);
    const LoadLog log = download_log();
    const OpenedModel opened = open_model(model, {}, Checkpoint::Contents::all, log.on_download, hub_settings({}, log));
    const Language language(*opened.checkpoint, chat_template, opened.text_folder);
    const std::vector<int> tokens =
        file ? language.tokenizer().encode(content)
             : language.chat_template().encode(ChatRequest::from_openai(Json::parse(content, *messages)),
                                               language.tokenizer());
    print(Json(Json::Array(tokens.begin(), tokens.end())).dump() + "\n");
}

}  // namespace kerf::cli
