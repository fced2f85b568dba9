// Shell completion. Each script passes the line to `kerf completion --line`, so it knows this release's flags and
// today's models. The shell completes a file's name when kerf offers nothing.
#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/spelling.h"
#include "cli/terminal.h"
#include "runtime/hub/library.h"

namespace kerf::cli {
namespace {

// Bash takes a colon for the end of a word, so what is typed up to there is cut from each candidate.
constexpr std::string_view kBash = R"sh(_kerf() {
    local line=${COMP_LINE:0:COMP_POINT} typed=
    [[ $COMP_WORDBREAKS == *:* && ${line##* } == *:* ]] && typed=${line##* } && typed=${typed%:*}:
    mapfile -t COMPREPLY < <("${1/#\~/$HOME}" completion --line "$line" 2>/dev/null)
    COMPREPLY=("${COMPREPLY[@]#"$typed"}")
}
complete -o default -F _kerf kerf
)sh";

constexpr std::string_view kZsh = R"sh(#compdef kerf
_kerf() {
    local -a found
    found=(${(f)"$(${~words[1]} completion --line "${words[1,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _kerf ]]; then _kerf "$@"; else compdef _kerf kerf; fi
)sh";

constexpr std::string_view kFish = R"sh(function __kerf_complete
    set -l found (kerf completion --line (commandline -cp | string collect) 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path (commandline -ct)
    end
end
complete -c kerf -f -a '(__kerf_complete)'
)sh";

std::vector<DeclaredFlag> flags_of(const Command& command) {
    Flags flags(command.name, "", {});
    flags.list_only();
    try {
        command.function(flags);
    } catch (const FlagsListed& listed) {
        return listed.flags;
    }
    return {};
}

std::vector<std::string> values_for(const DeclaredFlag& flag) {
    std::vector<std::string> values = flag.choices();
    if (flag.names[0] == "MODEL" || flag.placeholder.ends_with("MODEL"))
        for (const KeptModel& model : list_models(HubSettings::from_environment())) values.push_back(model.name);
    return values;
}

// `words` follow the command's name, and the last is being typed.
std::vector<std::string> candidates_for(const Command& command, std::span<const std::string> words) {
    std::vector<DeclaredFlag> options, positionals;
    for (const DeclaredFlag& flag : flags_of(command))
        (flag.names[0].starts_with('-') ? options : positionals).push_back(flag);

    const DeclaredFlag* awaiting = nullptr;  // its value
    size_t position = 0;
    for (const std::string& word : words.first(words.size() - 1)) {
        if (std::exchange(awaiting, nullptr)) continue;
        position += !word.starts_with('-');
        for (const DeclaredFlag& option : options)
            if (!option.placeholder.empty() && std::ranges::count(option.names, word) > 0) awaiting = &option;
    }
    if (awaiting) return values_for(*awaiting);
    if (!words.back().starts_with('-'))
        return position < positionals.size() ? values_for(positionals[position]) : std::vector<std::string>();
    std::vector<std::string> names{"--help"};
    for (const DeclaredFlag& option : options) names.push_back(option.names.back());
    return names;
}

std::vector<std::string> completions_of(const std::string& line) {
    std::vector<std::string> words = split(line, ' ');
    words.erase(std::remove(words.begin(), words.end() - 1, ""), words.end() - 1);
    if (words.size() < 2) return {};
    if (words.size() == 2 || (words.size() == 3 && words[1] == "help"))
        return words_beginning(words.back(), command_names());
    const Command* command = find_command(words[1]);
    if (!command) return {};
    return words_beginning(words.back(), candidates_for(*command, std::span(words).subspan(2)));
}

}  // namespace

void completion(Flags& flags) {
    std::optional<size_t> shell;
    std::optional<std::string> line;
    flags.option("SHELL", "bash|zsh|fish", "The shell that is to read the script", [&](const std::string& name) {
        shell = parse_choice(name, {"bash", "zsh", "fish"});
    });
    flags.option("--line", "TEXT", "Print the words that may end this command line, as the scripts ask",
                 text_into(line));
    flags.parse();
    if (shell.has_value() == line.has_value()) throw UsageError("name the shell: bash, zsh or fish");
    if (shell) return print(std::array{kBash, kZsh, kFish}[*shell]);
    for (const std::string& word : completions_of(*line)) print(word + "\n");
}

}  // namespace kerf::cli
