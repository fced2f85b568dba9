#include "cli/serving.h"

#include "base/setting.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "cli/wording.h"

namespace kerf::cli {
namespace {

using namespace server;

void prepare_chat(ServedModel& model, const GenerationFlags& defaults, const LoadLog& log) {
    try {
        const ChatTemplate found = model.language.chat_template();
        if (found.takes_tools() && found.reply_format() == ReplyFormat::plain)
            log.on_warning("kerf does not know this model's format for tool calls, so they will come as text");
    } catch (const Error& error) {
        if (defaults.needs_template()) throw;
        model.why_no_conversation = text("only /v1/completions can be used, because {}", error.what());
        return log.on_warning(model.why_no_conversation);
    }
    model.new_conversation = defaults.new_conversation(model.language);
}

}  // namespace

Resident open_for_serving(const Offer& offer, const LoadOptions& options, const GenerationFlags& defaults,
                          const LoadLog& registry_log, bool shows_progress) {
    ProgressBar bar(ProgressBar::Unit::bytes);
    std::vector<std::string> warnings;
    LoadLog log = registry_log;
    log.on_load = [&](uint64_t done, uint64_t total) {
        registry_log.on_load(done, total);
        if (shows_progress) bar.update("loading", done, total);
    };
    log.on_note = [](const std::string& line) {
        if (starts_with_setting(line)) note("note: " + line);  // `kerf plan` shows the others
    };
    log.on_warning = [&](const std::string& line) {
        bar.erase();
        note("warning: " + line);
        warnings.push_back(with_flags(line));
    };

    DescribedModel described = DescribedModel::open(offer.source, options, download_log());
    const Language& language = described.read_language(options, log);
    ServedModel served{.name = offer.name, .language = language, .default_options = [&defaults, &language] {
                           return defaults.options(language);
                       }};
    if (!described.info().pooling) prepare_chat(served, defaults, log);  // which may refuse, before the long load
    std::unique_ptr<LoadedModel> loaded = LoadedModel::open(std::move(described), options, log);
    served.loaded = loaded.get();
    return {.loaded = std::move(loaded), .served = std::move(served), .warnings = std::move(warnings)};
}

}  // namespace kerf::cli
