#include "cli/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "base/text.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

// Whether all of `value` is one number.
template <class T>
bool read_number(std::string_view value, T& number) {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    return error == std::errc() && end == value.data() + value.size();
}

}  // namespace

Flags::Flags(const std::string& command, const std::string& summary, std::vector<std::string> arguments)
    : app_(std::make_unique<CLI::App>(summary, "kerf " + command)), arguments_(std::move(arguments)) {
    app_->get_formatter()->column_width(34);
}

Flags::~Flags() = default;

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
}

void Flags::flag(const std::string& names, const std::string& help, bool& value) {
    app_->add_flag_callback(
            names, [&value] { value = true; }, help)
        ->group(group_);
}

void Flags::parse() {
    try {
        app_->parse(std::vector<std::string>(arguments_.rbegin(), arguments_.rend()));
    } catch (const CLI::CallForHelp&) {
        print(app_->help());
        throw HelpShown();
    } catch (const CLI::ParseError& error) {
        throw UsageError(error.what());
    }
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
