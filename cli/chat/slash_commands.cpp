#include "cli/chat/slash_commands.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "cli/chat/paths.h"
#include "cli/spelling.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

using Kind = SlashCommand::Kind;

struct Entry {
    Kind kind;
    std::string_view name, operand, help;
    std::string_view example;  // of a file, which is then required
};

constexpr Entry kEntries[] = {
    {Kind::system, "/system", "[TEXT]", "show or replace the system message"},
    {Kind::set, "/set", "[NAME VALUE]", "list the settings or change one, as in /set temp 0.2"},
    {Kind::file, "/file", "FILE", "put a text file before the next message", "notes.txt"},
    {Kind::image, "/image", "FILE", "show an image with the next message", "photo.jpg"},
    {Kind::retry, "/retry", "", "answer the last message again"},
    {Kind::go_on, "/continue", "", "go on with a reply that was cut off"},
    {Kind::undo, "/undo", "", "take back the last message and its reply"},
    {Kind::clear, "/clear", "", "start a new conversation"},
    {Kind::save, "/save", "FILE", "save the conversation, with what the model has computed", "notes.kerf"},
    {Kind::load, "/load", "FILE", "go on from a saved conversation", "notes.kerf"},
    {Kind::export_to, "/export", "FILE", "write it as Markdown, or as JSON if FILE ends in .json", "chat.md"},
    {Kind::tokens, "/tokens", "", "show how full the context is"},
    {Kind::help, "/help", "", "show this list"},
    {Kind::exit, "/exit", "", "leave, as Ctrl-D does"},
};

// Those of Ollama and llama.cpp.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"/?", "/help"}, {"/bye", "/exit"}, {"/quit", "/exit"}, {"/regen", "/retry"}, {"/read", "/file"}};

const Entry* entry_named(std::string_view name) {
    for (const auto& [foreign, own] : kSynonyms)
        if (name == foreign) name = own;
    const auto* found = std::ranges::find(kEntries, name, &Entry::name);
    return found == std::end(kEntries) ? nullptr : found;
}

std::vector<std::string> all_names(bool with_spaces) {
    std::vector<std::string> names;
    for (const Entry& entry : kEntries)
        names.push_back(text("{}{}", entry.name, with_spaces && !entry.operand.empty() ? " " : ""));
    return names;
}

Completions complete_setting(const std::string& typed, const std::vector<DeclaredFlag>& settings) {
    const size_t space = typed.find(' ');
    std::vector<std::string> names;
    for (const DeclaredFlag& setting : settings) {
        names.push_back(setting.names.back().substr(2) + ' ');
        if (!typed.starts_with(names.back())) continue;
        const std::string value = typed.substr(space + 1);
        return {value,
                setting.placeholder == "FILE" ? paths_beginning(value) : words_beginning(value, setting.choices())};
    }
    return {typed, words_beginning(typed, names)};
}

}  // namespace

std::optional<SlashCommand> parse_slash_command(const std::string& line) {
    const std::string name = line.substr(0, line.find(' '));
    const bool is_word = name.size() > 1 && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == name.npos;
    if (!line.starts_with('/') || !is_word || (line.find('\n') != line.npos && name != "/system")) return std::nullopt;

    const Entry* entry = entry_named(name);
    if (!entry) {
        const std::optional<std::string> meant = nearest_word(name, all_names(false));
        throw Error(Status::invalid_argument,
                    "there is no command {}{}; /help lists them, and a space before it makes it a message", name,
                    meant ? text(" (did you mean {}?)", *meant) : "");
    }
    const std::string argument(ascii::trim(std::string_view(line).substr(name.size())));
    if (argument.empty() && !entry->example.empty())
        throw Error(Status::invalid_argument, "{0} needs a file, as in {0} {1}", name, entry->example);
    if (!argument.empty() && entry->operand.empty() && entry->kind != Kind::help)
        throw Error(Status::invalid_argument, "{} takes nothing after it", name);
    return SlashCommand{entry->kind, argument};
}

std::string slash_command_help() {
    std::vector<std::vector<std::string>> rows;
    for (const Entry& entry : kEntries)
        rows.push_back({text("{} {}", entry.name, entry.operand), std::string(entry.help)});
    return table(rows) +
           "Ctrl-C stops a reply, and Tab completes commands and paths.\n"
           R"(For several lines, paste them, end each with \, or put them between """ and """.)";
}

std::optional<Completions> complete_slash_command(const std::string& line, const std::vector<DeclaredFlag>& settings) {
    if (!line.starts_with('/') || line.find('\n') != line.npos) return std::nullopt;
    const size_t space = line.find(' ');
    if (space == line.npos) return Completions{line, words_beginning(line, all_names(true))};
    const Entry* entry = entry_named(std::string_view(line).substr(0, space));
    const std::string typed = line.substr(std::min(line.find_first_not_of(' ', space), line.size()));
    if (entry && entry->kind == Kind::set) return complete_setting(typed, settings);
    if (entry && !entry->example.empty()) return Completions{typed, paths_beginning(typed)};
    return std::nullopt;
}

}  // namespace kerf::cli
