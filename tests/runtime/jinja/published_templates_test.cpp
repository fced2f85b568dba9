#include "runtime/jinja/template.h"
#include "tests/support/json.h"
#include "tests/support/templates.h"

namespace kerf::jinja {
namespace {

// The size in bytes, and the 64-bit FNV-1a hash.
std::string fingerprint(const std::string& prompt) {
    uint64_t state = 0xcbf29ce484222325;
    for (const char byte : prompt) state = (state ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return text("{} {:016x}", prompt.size(), state);
}

void expect_recorded_prompts(const std::string& source, const std::string& name) {
    const Template compiled(source, name);
    const RenderOptions options{std::tm{.tm_mday = 4, .tm_mon = 2, .tm_year = 131}};
    const Json recorded = test::read_json("tests/data/chat/prompts.json");
    for (const auto& [title, conversation] : recorded.object("")) {
        SCOPED_TRACE(title);
        const auto render = [&, &variables = conversation["variables"]] { return compiled.render(variables, options); };
        if (const Json& expected = conversation["prompts"][name]; expected.is_null()) {
            EXPECT_TRUE(test::fails_with(Status::invalid_argument, {name}, render));
        } else {
            EXPECT_EQ(fingerprint(render()), expected.string("")) << render();
        }
    }
}

TEST(PublishedTemplates, RenderAsInTransformers) {
    const auto older_qwens = test::chat_templates("qwen.jinja", {"qwen3.jinja", "qwen3.5-nothink.jinja"});
    for (const auto& family : {test::gpt_oss_templates(), test::qwen_templates(), older_qwens}) {
        for (const auto& [name, source] : family) {
            SCOPED_TRACE(name);
            expect_recorded_prompts(source, name);
        }
    }
}

TEST(PublishedTemplates, SmolLm2RendersAsInTransformers) {
    const auto folder = test::real_model();
    if (!folder) GTEST_SKIP() << "needs KERF_TEST_MODEL";
    expect_recorded_prompts(test::read_json(*folder / "tokenizer_config.json")["chat_template"].string(""), "smollm2");
}

}  // namespace
}  // namespace kerf::jinja
