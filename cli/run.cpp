#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/prompt_input.h"
#include "cli/replying.h"
#include "cli/terminal.h"

namespace kerf::cli {

void run(Flags& flags) {
    Loader loader(flags);
    PromptSources sources;
    flags.option("PROMPT", "", "The prompt. It follows any text that is piped in, and that of -f",
                 text_into(sources.argument));
    flags.option("-f,--file", "FILE", "Read the prompt, or a text for it to follow, from a file",
                 text_into(sources.file));
    flags.repeatable("--image", "FILE", "A PNG or JPEG to show before the prompt; repeatable", sources.image_files);
    flags.flag("--raw", "Continue the prompt as it is, without the chat template", sources.raw);
    GenerationFlags generation_flags(flags);
    loader.add_options(flags);
    flags.parse();
    if (!sources.argument && !sources.file && is_terminal(stdin))
        throw UsageError("give a prompt: as an argument, with -f, or on stdin");
    if (sources.raw && generation_flags.needs_template())
        throw UsageError("--system, --think and --think-budget need the chat template, which --raw skips");

    const std::string prompt = read_prompt(sources);
    loader.model();  // a model that kerf cannot run is the first thing to report
    const Language language = loader.language();
    const std::vector<std::string> images = loader.expect_images(sources.image_files);
    std::vector<int> tokens;
    std::unique_ptr<ReplyParser> parser;
    if (sources.raw) {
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
