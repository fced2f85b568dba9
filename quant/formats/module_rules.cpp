#include "quant/formats/module_rules.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <new>

#include "ggml/base/error.h"

namespace kerf {
namespace {

constexpr uint32_t kMaxMatchSteps = 100'000;
constexpr std::string_view kPrefixes[] = {"model.language_model.", "language_model.model.", "model."};

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(const std::string& string) { return reinterpret_cast<PCRE2_SPTR>(string.data()); }

// Called before each item of a pattern.
int spend_step(pcre2_callout_block* /*block*/, void* left) {
    return --*static_cast<int64_t*>(left) < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

}  // namespace

struct ModuleRules::Pattern {
    std::string source;
    Owned<pcre2_code> code;
    size_t rule;
};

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
    int error = 0;
    PCRE2_SIZE offset = 0;
    Owned<pcre2_code> code(
        pcre2_compile(code_units(pattern), pattern.size(), (anchored ? PCRE2_ANCHORED : 0) | PCRE2_AUTO_CALLOUT, &error,
                      &offset, nullptr),
        pcre2_code_free);
    if (!code)
        throw Error(Status::bad_file,
                    "quantization_config: \"{}\" is too large, or no regular expression (at character {})", pattern,
                    offset);
    size_t bytes = 0;
    pcre2_pattern_info(code.get(), PCRE2_INFO_SIZE, &bytes);
    compiled_bytes_ += bytes;
    if (compiled_bytes_ > kMaxCompiledBytes)
        throw Error(Status::unsupported, "quantization_config: its patterns compile to more than {}",
                    bytes_text(kMaxCompiledBytes));
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where that fails, the interpreter runs
    patterns_.push_back(std::make_shared<Pattern>(Pattern{pattern, std::move(code), rule}));
}

std::optional<size_t> ModuleRules::find(const std::string& module) const {
    const std::vector<std::string> aliases = module_aliases(module);
    for (const std::string& alias : aliases)
        if (const auto named = names_.find(alias); named != names_.end()) return named->second;
    if (patterns_.empty()) return std::nullopt;

    const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!match || !context) throw std::bad_alloc();
    pcre2_set_match_limit(context.get(), kMaxMatchSteps);
    pcre2_set_callout(context.get(), spend_step, &steps_left_);
    for (const std::string& alias : aliases) {
        for (const auto& pattern : patterns_) {
            const int result =
                pcre2_match(pattern->code.get(), code_units(alias), alias.size(), 0, 0, match.get(), context.get());
            if (result >= 0) return pattern->rule;
            if (--steps_left_ < 0)
                throw Error(Status::unsupported, "quantization_config: its patterns take too many steps in all");
            if (result != PCRE2_ERROR_NOMATCH)
                throw Error(Status::unsupported,
                            "quantization_config: the pattern \"{}\" takes more than {} steps on {}", pattern->source,
                            kMaxMatchSteps, module);
        }
    }
    return std::nullopt;
}

}  // namespace kerf
