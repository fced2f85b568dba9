// Declaring and parsing a command's flags. CLI11 is slow to compile, so only flags.cpp includes it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace kerf::cli {

// Wrong usage: exit status 2.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Thrown by `parse` once it has printed the help.
struct HelpShown {};

// An option or a positional argument, for completing it.
struct DeclaredFlag {
    std::vector<std::string> names;  // "-t" and "--threads", or "MODEL"
    std::string placeholder;         // empty if it takes no value

    std::vector<std::string> choices() const;  // of a placeholder such as "auto|fp8"
};

// Thrown by `parse` in place of parsing, if the flags were only to be listed.
struct FlagsListed {
    std::vector<DeclaredFlag> flags;
};

// `names` is "-t,--threads", or a bare word for a positional argument. `placeholder` stands for the value in the help.
class Flags {
public:
    using Reader = std::function<void(const std::string& value)>;

    Flags(const std::string& command, const std::string& summary, std::vector<std::string> arguments);
    ~Flags();

    void set_example(const std::string& example);  // with which the help ends
    void list_only() { lists_only_ = true; }

    // The heading under which the flags that follow are listed.
    void group(std::string heading) { group_ = std::move(heading); }

    // A reader throws UsageError("must be ...") to refuse a value.
    void option(const std::string& names, const std::string& placeholder, const std::string& help, const Reader& read,
                bool required = false);
    void repeatable(const std::string& names, const std::string& placeholder, const std::string& help,
                    std::vector<std::string>& values);
    void flag(const std::string& names, const std::string& help, bool& value);

    // The last positional argument. It takes all words that are left, with a space between them, so it needs no quotes.
    void phrase(const std::string& name, const std::string& help, std::optional<std::string>& value);
    // The same, with each word apart.
    void words(const std::string& name, const std::string& help, std::vector<std::string>& values);

    const std::vector<DeclaredFlag>& declared() const { return declared_; }

    void parse();

private:
    void read_remaining();

    std::vector<DeclaredFlag> declared_;
    Reader read_word_;  // of those that are left
    bool lists_only_ = false;
    std::unique_ptr<CLI::App> app_;
    std::vector<std::string> arguments_;
    std::string group_ = "Options";
};

int64_t parse_integer(const std::string& value, int64_t low, int64_t high);
float parse_number(const std::string& value, float low, float high);
std::vector<int> parse_integers(const std::string& list, int low);
int parse_tokens(const std::string& value, int high);  // "8192", "8k"
uint64_t parse_size(const std::string& value);         // "24G", "1.5G", "512M", "1000"
size_t parse_choice(const std::string& value, const std::vector<std::string>& choices);

// Readers for the common cases. The target may be an optional.
template <class Target>
Flags::Reader text_into(Target& target) {
    return [&target](const std::string& value) { target = value; };
}

template <class Target>
Flags::Reader integer_into(Target& target, int low, int high = INT32_MAX) {
    return
        [&target, low, high](const std::string& value) { target = static_cast<int>(parse_integer(value, low, high)); };
}

template <class Target>
Flags::Reader number_into(Target& target, float low, float high) {
    return [&target, low, high](const std::string& value) { target = parse_number(value, low, high); };
}

inline Flags::Reader tokens_into(int& target, int high) {
    return [&target, high](const std::string& value) { target = parse_tokens(value, high); };
}

inline Flags::Reader integers_into(std::vector<int>& target, int low) {
    return [&target, low](const std::string& value) { target = parse_integers(value, low); };
}

// `choices` names the enumerators, in order.
template <class Enum>
Flags::Reader choice_into(Enum& target, const std::vector<std::string>& choices) {
    return [&target, choices](const std::string& value) { target = static_cast<Enum>(parse_choice(value, choices)); };
}

}  // namespace kerf::cli
