#include "cli/commands.h"

#include <algorithm>

#include "base/text.h"
#include "cli/spelling.h"

namespace kerf::cli {
namespace {

constexpr Command kCommands[] = {
    {"run", run, "Stream one reply to a prompt; at a terminal without one, chat",
     R"(git diff | kerf run org/name "Write a commit message for this.")"},
    {"chat", chat, "Hold a conversation in the terminal",
     R"(kerf chat org/name:Q4_K_M --system "Be brief." --ctx 16k)"},
    {"serve", serve, "Serve one model or all: a chat page, and OpenAI's and Anthropic's APIs",
     "kerf serve org/name --port 8080 --api-key KEY"},
    {"embed", embed, "Print the embeddings of texts, as JSON", "kerf embed Qwen/Qwen3-Embedding-0.6B < lines.txt"},
    {"plan", plan, "Show what would be loaded where, without loading it", "kerf plan org/name --devices sm_86,sm_86"},
    {"pull", pull, "Download a model from Hugging Face", "kerf pull org/name:Q8_0"},
    {"list", list, "List the downloaded models", "kerf list --json"},
    {"rm", rm, "Remove a downloaded model", "kerf rm org/name:Q8_0"},
    {"show", show, "Show what a model is, what it can do, and whether it is downloaded", "kerf show org/name --json"},
    {"devices", devices, "List the devices", "kerf devices"},
    {"check", check, "Test and time this machine's devices, and print a report to share",
     "kerf check org/name > report.md"},
    {"bench", bench, "Measure prefill and decode speed", "kerf bench org/name -p 512,4096 -n 128"},
    {"perplexity", perplexity, "Measure perplexity over a text", "kerf perplexity org/name -f article.txt"},
    {"tokenize", tokenize, "Print the token ids of a text or a conversation", "kerf tokenize org/name -f prompt.txt"},
    {"logits", logits, "Write the logits at every position to a .npy file",
     "kerf logits org/name --tokens 1,2,3 -o logits.npy"},
    {"completion", completion, "Print the completion script for a shell", "source <(kerf completion bash)"},
};

// Ollama's.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {{"ls", "list"}, {"start", "serve"}};
constexpr std::pair<std::string_view, std::string_view> kAbsent[] = {
    {"ps stop", "kerf has no daemon: a model stays loaded as long as the command that runs it"},
    {"create cp push quantize convert",
     "kerf runs a checkpoint folder or a GGUF file as it is, and takes --system, --chat-template and --quantize when "
     "it loads one"},
};

}  // namespace

std::span<const Command> all_commands() { return kCommands; }

std::vector<std::string> command_names() {
    std::vector<std::string> names;
    for (const Command& command : kCommands) names.emplace_back(command.name);
    return names;
}

const Command* find_command(std::string_view name) {
    for (const auto& [foreign, own] : kSynonyms)
        if (name == foreign) name = own;
    const auto* found = std::ranges::find_if(kCommands, [&](const Command& command) { return name == command.name; });
    return found == std::end(kCommands) ? nullptr : found;
}

std::string no_such_command(const std::string& name) {
    const std::string problem = text("there is no command '{}'", name);
    for (const auto& [names, reason] : kAbsent)
        if (std::ranges::count(split(names, ' '), name) > 0) return text("{}; {}", problem, reason);
    if (name.find('/') != name.npos || name.ends_with(".gguf"))
        return text("{}; to talk to that model, run `kerf chat {}`", problem, name);
    if (name.starts_with('-')) return problem + "; the command comes first, as in `kerf run MODEL PROMPT`";
    const std::optional<std::string> meant = nearest_word(name, command_names());
    return meant ? text("{} (did you mean {}?)", problem, *meant) : problem;
}

}  // namespace kerf::cli
