// Chat templates for the tests. The published ones are not ours to commit, so those in tests/data/chat have their
// markup and their habits.
#pragma once

#include "base/os/files.h"
#include "tests/support/support.h"

namespace kerf::test {

struct NamedTemplate {
    std::string name, source;
};

// Our own template, and then those of the published ones that are at hand.
inline std::vector<NamedTemplate> chat_templates(const std::string& own, const std::vector<std::string>& published) {
    std::vector<NamedTemplate> found = {{own, read_text_file("tests/data/chat/" + own)}};
    for (const std::string& name : published)
        if (const auto file = reference_file("templates/" + name)) found.push_back({name, read_text_file(*file)});
    return found;
}

inline std::vector<NamedTemplate> qwen_templates() {
    return chat_templates("qwen.jinja", {"qwen3.5-think.jinja", "qwen3.6.jinja"});
}

inline std::vector<NamedTemplate> gpt_oss_templates() { return chat_templates("gpt_oss.jinja", {"gpt-oss.jinja"}); }

}  // namespace kerf::test
