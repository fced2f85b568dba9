// Finding the entry of a quantization config that applies to a module.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/regex.h"

namespace kerf {

// The module's name, then its names under the other prefixes of a language model. A config is often written for the
// multimodal model and its tensors saved from the text model, or the other way round.
std::vector<std::string> module_aliases(const std::string& module);

// Rules are numbered by the caller. Names come before patterns, and patterns in the order in which they were added.
class ModuleRules {
public:
    static constexpr size_t kMaxPatterns = 4096, kMaxCompiledBytes = 8 << 20;

    // `steps` is for all searches together: `.*a.*b.*` takes some hundreds on one name.
    explicit ModuleRules(int64_t steps = 1'000'000'000) : steps_left_(steps) {}

    void add_name(std::string name, size_t rule) { names_.try_emplace(std::move(name), rule); }

    // A regular expression of Python's, matched at the start of a name if `anchored` and else anywhere in it.
    void add_pattern(const std::string& pattern, bool anchored, size_t rule);

    std::optional<size_t> find(const std::string& module) const;

private:
    struct Pattern {
        std::string source;
        Regex regex;
        size_t rule;
    };

    std::unordered_map<std::string, size_t> names_;
    std::vector<Pattern> patterns_;
    size_t compiled_bytes_ = 0;
    mutable int64_t steps_left_;
};

}  // namespace kerf
