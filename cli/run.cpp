#include "base/error.h"
#include "base/os/files.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/replying.h"
#include "cli/terminal.h"

namespace kerf::cli {

void run(Flags& flags) {
    Loader loader(flags);
    std::optional<std::string> argument, file;
    bool raw = false;
    std::vector<std::string> image_files;
    flags.option("PROMPT", "", "The prompt; without it or -f, it is read from stdin", text_into(argument));
    flags.option("-f,--file", "FILE", "Read the prompt from a file", text_into(file));
    flags.repeatable("--image", "FILE", "A PNG or JPEG to show before the prompt; repeatable", image_files);
    flags.flag("--raw", "Continue the prompt as it is, without the chat template", raw);
    GenerationFlags generation_flags(flags);
    loader.add_options(flags);
    flags.parse();
    if (argument && file) throw UsageError("give the prompt as an argument or with -f, not both");
    if (!argument && !file && is_terminal(stdin))
        throw UsageError("give a prompt: as an argument, with -f, or on stdin");
    if (raw && generation_flags.needs_template())
        throw UsageError("--system, --think and --think-budget need the chat template, which --raw skips");

    const std::string prompt = argument              ? *argument
                               : file && file != "-" ? read_text_file(*file, Tokenizer::kMaxTextBytes)
                                                     : read_standard_input(Tokenizer::kMaxTextBytes);
    if (prompt.empty()) throw Error(Status::invalid_argument, "the prompt is empty");
    loader.model();  // a model that kerf cannot run is the first thing to report
    const Language language(loader.checkpoint());
    const std::vector<std::string> images = loader.expect_images(image_files);
    std::vector<int> tokens;
    std::unique_ptr<ReplyParser> parser;
    if (raw) {
        tokens = language.encode_raw(prompt);
        parser = ReplyParser::create(ReplyFormat::plain, prompt, {});
    } else {
        Conversation conversation = generation_flags.new_conversation(language);
        conversation.add("user", prompt, images);
        tokens = conversation.prompt();
        parser = conversation.reply_parser();
    }

    loader.snapshot_memory() = 0;  // there is no second prompt
    Engine engine = loader.load();
    Generation generation(engine, 0, language, engine.images().place(std::move(tokens), images), std::move(parser),
                          generation_flags.options(language));
    stream_reply(engine, stderr, nullptr, [&](const ReplyListener& shown) { return generation.run(shown); });
}

}  // namespace kerf::cli
