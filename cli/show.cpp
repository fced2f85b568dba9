#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

Json as_json(const ModelFacts& facts, const ModelStatus& files, bool is_complete) {
    const auto if_known = [&](bool fact) { return is_complete ? Json(fact) : Json(); };
    return Json::Object{{"name", facts.name},
                        {"architecture", facts.architecture},
                        {"quantization", facts.quantization},
                        {"trained_context", facts.trained_context},
                        {"chat", if_known(facts.chats)},
                        {"tools", if_known(facts.takes_tools)},
                        {"reasoning", if_known(facts.reasons)},
                        {"images", facts.has_vision},
                        {"mtp", facts.has_draft_head},
                        {"embedding_dimensions", facts.embedding_dimensions},
                        {"path", files.path.empty() ? Json() : Json(files.path.string())},
                        {"size", files.size},
                        {"to_download", files.to_download}};
}

std::string as_table(const ModelFacts& facts, const ModelStatus& files, bool is_complete) {
    std::vector<std::string> powers;
    for (const auto& [has, power] : {std::pair{facts.chats, "chat"},
                                     {facts.takes_tools, "tools"},
                                     {facts.reasons, "reasoning"},
                                     {facts.has_vision, "images"},
                                     {facts.has_draft_head, "drafts (MTP)"}})
        if (has) powers.emplace_back(power);
    if (facts.embedding_dimensions) powers = {text("embeddings of {} dimensions", facts.embedding_dimensions)};
    if (!is_complete) powers.emplace_back("what its chat template allows, once that is downloaded");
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
    const bool is_complete =
        !files.path.empty() || loader.model().checkpoint().container() == Checkpoint::Container::gguf;
    print(json ? as_json(facts, files, is_complete).dump(2) + "\n" : as_table(facts, files, is_complete));
}

}  // namespace kerf::cli
