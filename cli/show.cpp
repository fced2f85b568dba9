#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

Json as_json(const ModelFacts& facts, const ModelStatus& files) {
    return Json::Object{{"name", facts.name},
                        {"architecture", facts.architecture},
                        {"quantization", facts.quantization},
                        {"trained_context", facts.trained_context},
                        {"chat", facts.chats},
                        {"tools", facts.takes_tools},
                        {"reasoning", facts.reasons},
                        {"images", facts.has_vision},
                        {"mtp", facts.has_draft_head},
                        {"embedding_dimensions", facts.embedding_dimensions},
                        {"path", files.path.empty() ? Json() : Json(files.path.string())},
                        {"size", files.size},
                        {"to_download", files.to_download}};
}

std::string as_table(const ModelFacts& facts, const ModelStatus& files) {
    std::vector<std::string> powers;
    for (const auto& [has, power] : {std::pair{facts.chats, "chat"},
                                     {facts.takes_tools, "tools"},
                                     {facts.reasons, "reasoning"},
                                     {facts.has_vision, "images"},
                                     {facts.has_draft_head, "drafts (MTP)"}})
        if (has) powers.emplace_back(power);
    if (facts.embedding_dimensions) powers = {text("embeddings of {} dimensions", facts.embedding_dimensions)};
    if (powers.empty()) powers = {"raw text"};
    return table({{"name", facts.name},
                  {"architecture", facts.architecture},
                  {"quantization", facts.quantization},
                  {"trained context", text("{} tokens", facts.trained_context)},
                  {"can do", join(powers, ", ")},
                  {"size", bytes_text(files.size)},
                  files.path.empty() ? std::vector<std::string>{"to download", bytes_text(files.to_download)}
                                     : std::vector<std::string>{"path", files.path.string()}});
}

}  // namespace

void show(Flags& flags) {
    Loader loader(flags);
    bool json = false;
    flags.flag("--json", "Print JSON", json);
    flags.parse();
    loader.plan_only();
    const ModelStatus files = model_status(loader.name(), hub_settings({}, {}));
    const ModelFacts facts = loader.model().facts(loader.options());
    print(json ? as_json(facts, files).dump(2) + "\n" : as_table(facts, files));
}

}  // namespace kerf::cli
