#include "cli/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "base/text.h"
#include "cli/spelling.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

// Whether all of `value` is one number.
template <class T>
bool read_number(std::string_view value, T& number) {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    return error == std::errc() && end == value.data() + value.size();
}

// "-5" and "- item" may be words of a prompt.
bool looks_like_flag(std::string_view word) {
    const size_t start = word.find_first_not_of('-');
    return (start == 1 || start == 2) && std::isalpha(static_cast<unsigned char>(word[start]));
}

}  // namespace

std::vector<std::string> DeclaredFlag::choices() const {
    std::vector<std::string> words = split(placeholder, '|');
    std::erase_if(words, [](const std::string& word) { return word.empty() || std::isupper(word[0]); });
    return words;
}

Flags::Flags(const std::string& command, const std::string& summary, std::vector<std::string> arguments)
    : app_(std::make_unique<CLI::App>(summary, "kerf " + command)), arguments_(std::move(arguments)) {
    app_->get_formatter()->column_width(34);
    app_->allow_extras();
}

Flags::~Flags() = default;

void Flags::set_example(const std::string& example) { app_->footer("Example:\n  " + example); }

void Flags::option(const std::string& names, const std::string& placeholder, const std::string& help,
                   const Reader& read, bool required) {
    const auto read_named = [read, name = names.substr(names.rfind(',') + 1)](const CLI::results_t& values) {
        try {
            read(values.back());
        } catch (const UsageError& error) {
            throw UsageError(text("{} {}", name, error.what()));
        }
        return true;
    };
    app_->add_option(names, read_named, help)->type_name(placeholder)->group(group_)->required(required);
    declared_.push_back({split(names, ','), placeholder});
}

void Flags::repeatable(const std::string& names, const std::string& placeholder, const std::string& help,
                       std::vector<std::string>& values) {
    const auto read = [&values](const CLI::results_t& given) {
        values = given;
        return true;
    };
    app_->add_option(names, read, help)
        ->type_name(placeholder)
        ->group(group_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    declared_.push_back({split(names, ','), placeholder});
}

void Flags::flag(const std::string& names, const std::string& help, bool& value) {
    const auto read = [&value](int64_t given) { value = given > 0; };  // --flag=off gives -1
    app_->add_flag_function(names, read, help)->group(group_);
    declared_.push_back({split(names, ',')});
}

void Flags::phrase(const std::string& name, const std::string& help, std::optional<std::string>& value) {
    read_word_ = [&value](const std::string& word) { value = value ? *value + " " + word : word; };
    option(name, "", help, read_word_);
}

void Flags::words(const std::string& name, const std::string& help, std::vector<std::string>& values) {
    read_word_ = [&values](const std::string& word) { values.push_back(word); };
    option(name, "...", help, read_word_);
}

// CLI11 would take a word such as "[a,b]" apart if it read the list itself.
void Flags::read_remaining() {
    std::vector<std::string> names;
    for (const DeclaredFlag& flag : declared_)
        if (flag.names.back().starts_with("--")) names.push_back(flag.names.back());
    names.emplace_back("--help");

    bool among_flags = true;
    for (const std::string& word : app_->remaining()) {
        if (among_flags && word == "--") {
            among_flags = false;
        } else if (among_flags && looks_like_flag(word)) {
            const std::string name = word.substr(0, word.find('='));
            const std::optional<std::string> meant = nearest_word(name, names);
            throw UsageError(text("there is no option {}{}", name, meant ? text(" (did you mean {}?)", *meant) : ""));
        } else if (read_word_) {
            read_word_(word);
        } else {
            throw UsageError(text("'{}' is one argument too many", word));
        }
    }
}

void Flags::parse() {
    if (lists_only_) throw FlagsListed{declared_};
    try {
        app_->parse(std::vector<std::string>(arguments_.rbegin(), arguments_.rend()));
    } catch (const CLI::CallForHelp&) {
        print(app_->help());
        throw HelpShown();
    } catch (const CLI::ParseError& error) {
        throw UsageError(error.what());
    }
    read_remaining();
}

int64_t parse_integer(const std::string& value, int64_t low, int64_t high) {
    int64_t number = 0;
    if (read_number(value, number) && number >= low && number <= high) return number;
    throw UsageError(text("must be a whole number from {} to {}, not '{}'", low, high, value));
}

float parse_number(const std::string& value, float low, float high) {
    float number = 0;
    if (read_number(value, number) && number >= low && number <= high) return number;
    throw UsageError(text("must be a number from {} to {}, not '{}'", low, high, value));
}

std::vector<int> parse_integers(const std::string& list, int low) {
    std::vector<int> numbers;
    for (std::string& item : split(list, ',')) {
        item.erase(0, item.find_first_not_of(' '));
        numbers.push_back(static_cast<int>(parse_integer(item, low, INT32_MAX)));
    }
    return numbers;
}

int parse_tokens(const std::string& value, int high) {
    constexpr int kThousand = 1024;
    int64_t thousands = 0;
    if ((value.ends_with('k') || value.ends_with('K')) &&
        read_number(std::string_view(value).substr(0, value.size() - 1), thousands) && thousands >= 1 &&
        thousands <= high / kThousand)
        return static_cast<int>(thousands * kThousand);
    return static_cast<int>(parse_integer(value, 1, high));
}

uint64_t parse_size(const std::string& value) {
    const size_t unit = value.empty() ? std::string::npos
                                      : std::string_view("KMGT").find(static_cast<char>(std::toupper(value.back())));
    const bool has_unit = unit != std::string::npos;
    double number = 0;
    if (read_number(std::string_view(value).substr(0, value.size() - has_unit), number)) {
        number = std::ldexp(number, has_unit ? 10 * static_cast<int>(unit + 1) : 0);
        if (number >= 1 && number < 0x1p60) return static_cast<uint64_t>(number);
    }
    throw UsageError(text("must be a size such as 24G or 512M, not '{}'", value));
}

size_t parse_choice(const std::string& value, const std::vector<std::string>& choices) {
    const auto found = std::find(choices.begin(), choices.end(), value);
    if (found == choices.end()) throw UsageError(text("must be one of {}, not '{}'", join(choices, ", "), value));
    return found - choices.begin();
}

}  // namespace kerf::cli
