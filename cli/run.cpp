#include "cli/chat/session.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/prompt_input.h"
#include "cli/replying.h"
#include "cli/terminal.h"

namespace kerf::cli {

void run(Flags& flags) {
    Loader loader(flags);
    PromptSources sources;
    flags.phrase("PROMPT", "The prompt. It follows any text that is piped in, and that of -f", sources.argument);
    flags.option("-f,--file", "FILE", "Read the prompt, or a text for it to follow, from a file",
                 text_into(sources.file));
    flags.repeatable("--image", "FILE", "An image to show before the prompt; repeatable", sources.image_files);
    flags.flag("--raw", "Continue the prompt as it is, without the chat template", sources.raw);
    ChatStart start;
    start.add_history_flag(flags);
    ReplyFlags generation_flags(flags);
    loader.add_options(flags);
    flags.parse();
    if (!sources.argument && !sources.file && is_terminal(stdin)) {
        if (sources.raw) throw UsageError("give a prompt: as an argument, with -f, or on stdin");
        start.image_files = sources.image_files;
        return hold_chat(loader, generation_flags, start);
    }
    if (sources.raw && generation_flags.needs_template())
        throw UsageError("--system, --think and --think-budget need the chat template, which --raw skips");

    const std::string prompt = read_prompt(sources);
    const Language& language = loader.language();
    const GenerationOptions options = generation_flags.options(language);
    const std::vector<ImageFile> images = loader.expect_images(sources.image_files);
    const int context = loader.options().plan.context;
    refuse_far_too_long(prompt, language.tokenizer(), context ? context : kDefaultContext);  // before the long load
    std::optional<Conversation> conversation;
    if (!sources.raw) {
        conversation = generation_flags.new_conversation(language);
        conversation->add(Message::checked(Role::user, prompt, images));
    }

    loader.options().engine = {.snapshot_memory = 0, .interruptible = false};  // there is no second prompt
    const std::unique_ptr<LoadedModel> model = loader.load();
    PreparedPrompt prepared =
        conversation ? model->prompts().chat(*conversation) : model->prompts().raw(prompt, images);
    Stream reply = model->submit({std::move(prepared.prompt), std::move(prepared.parser), options});
    const ReplyDisplay display{.renders = !sources.raw && generation_flags.renders(options)};
    stream_reply(model->engine(), display, [&](const ReplyListener& shown) { return reply.drain(shown); });
}

}  // namespace kerf::cli
