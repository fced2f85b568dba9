#include "quant/formats/module_rules.h"

#include "base/error.h"

namespace kerf {
namespace {

constexpr uint32_t kMaxMatchSteps = 100'000;
constexpr std::string_view kPrefixes[] = {"model.language_model.", "language_model.model.", "model."};

}  // namespace

std::vector<std::string> module_aliases(const std::string& module) {
    std::vector<std::string> aliases = {module};
    for (const std::string_view own : kPrefixes) {
        if (!module.starts_with(own)) continue;
        for (const std::string_view other : kPrefixes)
            if (other != own) aliases.push_back(std::string(other) + module.substr(own.size()));
        break;
    }
    return aliases;
}

void ModuleRules::add_pattern(const std::string& pattern, bool anchored, size_t rule) {
    if (patterns_.size() == kMaxPatterns)
        throw Error(Status::unsupported, "quantization_config has more than {} patterns", kMaxPatterns);
    try {
        patterns_.push_back(
            {pattern, Regex(pattern, anchored ? Regex::Kind::bytes_from_start : Regex::Kind::bytes), rule});
    } catch (const Error& error) {
        throw Error(Status::bad_file, "quantization_config: \"{}\" is too large, or no regular expression: {}", pattern,
                    error.what());
    }
    compiled_bytes_ += patterns_.back().regex.compiled_bytes();
    if (compiled_bytes_ > kMaxCompiledBytes)
        throw Error(Status::unsupported, "quantization_config: its patterns compile to more than {}",
                    bytes_text(kMaxCompiledBytes));
}

std::optional<size_t> ModuleRules::find(const std::string& module) const {
    const std::vector<std::string> aliases = module_aliases(module);
    for (const std::string& alias : aliases)
        if (const auto named = names_.find(alias); named != names_.end()) return named->second;
    if (patterns_.empty()) return std::nullopt;

    RegexSearcher searcher({.steps = steps_left_, .backtracks_per_search = kMaxMatchSteps});
    for (const std::string& alias : aliases) {
        for (const Pattern& pattern : patterns_) {
            try {
                const bool matches = searcher.find(pattern.regex, alias).has_value();
                steps_left_ = searcher.steps_left();
                if (matches) return pattern.rule;
            } catch (const Error&) {
                if (searcher.steps_left() < 0)
                    throw Error(Status::unsupported, "quantization_config: its patterns take too many steps in all");
                throw Error(Status::unsupported,
                            "quantization_config: the pattern \"{}\" takes more than {} steps on {}", pattern.source,
                            kMaxMatchSteps, module);
            }
        }
    }
    return std::nullopt;
}

}  // namespace kerf
