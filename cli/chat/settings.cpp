#include "cli/chat/settings.h"

#include <algorithm>

#include "base/ascii.h"
#include "cli/loading.h"
#include "cli/spelling.h"

namespace kerf::cli {
namespace {

std::string take_word(std::string_view& words) {
    const std::string_view word = words.substr(0, words.find_first_of(" =\n"));
    words = ascii::trim(words.substr(std::min(word.size() + 1, words.size())));
    return std::string(word);
}

std::string own_name(std::string name) {
    constexpr std::pair<std::string_view, const char*> kSynonyms[] = {
        {"temperature", "temp"}, {"num-predict", "max-tokens"}, {"n", "max-tokens"}, {"num-ctx", "ctx"}};
    name.erase(0, name.find_first_not_of('-'));
    std::ranges::replace(name, '_', '-');
    for (const auto& [foreign, own] : kSynonyms)
        if (name == foreign) return own;
    return name;
}

bool is_for_loading(const std::string& name) {
    Flags flags("chat", "", {});
    Loader(flags).add_options(flags);
    return std::ranges::any_of(flags.declared(), [&](const auto& flag) { return flag.names.back() == "--" + name; });
}

}  // namespace

ChatSettings::ChatSettings(const ReplyFlags& given) : given_(given), current_(given) {
    Flags flags("chat", "", {});
    current_.declare(flags);
    options_ = flags.declared();
}

std::vector<std::string> ChatSettings::names() const {
    std::vector<std::string> all;
    all.reserve(options_.size());
    for (const DeclaredFlag& option : options_) all.push_back(option.names.back().substr(2));
    return all;
}

bool ChatSettings::takes_value(const std::string& name) const {
    const auto is_it = [&](const DeclaredFlag& option) { return option.names.back() == "--" + name; };
    return !std::ranges::find_if(options_, is_it)->placeholder.empty();
}

ChatSettings::Change ChatSettings::parse(std::string_view words) const {
    std::string name = take_word(words);
    if (name == "parameter") name = take_word(words);
    if (name == "nothink") return {"think", "off"};
    name = own_name(name);

    const std::vector<std::string> known = names();
    const auto found = std::ranges::find(known, name);
    if (found == known.end() && is_for_loading(name))
        throw Error(Status::invalid_argument,
                    "{0} is fixed once the model is loaded; /save the chat, and start again with --{0} and --load",
                    name);
    if (found == known.end()) {
        const std::optional<std::string> meant = nearest_word(name, known);
        throw Error(Status::invalid_argument, "there is no setting '{}'{}; /set lists them", name,
                    meant ? text(" (did you mean {}?)", *meant) : "");
    }
    if (!words.empty()) return {name, std::string(words)};
    if (name == "think" || !takes_value(name)) return {name, "on"};
    throw Error(Status::invalid_argument, "/set {} needs a value, or the word default", name);
}

void ChatSettings::apply(const Change& change) {
    std::map<std::string, std::string> changes = changes_;
    changes[change.name] = change.value;
    if (change.value == "default") changes.erase(change.name);

    std::vector<std::string> arguments;
    for (const auto& [name, value] : changes) {
        if (takes_value(name))
            arguments.insert(arguments.end(), {"--" + name, value});
        else
            arguments.push_back(text("--{}={}", name, value));
    }
    ReplyFlags changed = given_;
    Flags flags("chat", "", arguments);
    changed.declare(flags);
    try {
        flags.parse();
    } catch (const UsageError& error) {
        const std::string_view problem = error.what();
        throw Error(Status::invalid_argument, "{}", problem.substr(problem.starts_with("--") ? 2 : 0));
    }
    current_ = changed;
    changes_ = changes;
}

}  // namespace kerf::cli
