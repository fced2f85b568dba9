#include "base/os/files.h"
#include "runtime/jinja/template.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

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
    for (const std::string name :
         {"gpt-oss.jinja", "qwen3.jinja", "qwen3.5-think.jinja", "qwen3.5-nothink.jinja", "qwen3.6.jinja"}) {
        const auto file = test::reference_file("templates/" + name);
        if (!file) GTEST_SKIP() << "needs the reference templates";
        SCOPED_TRACE(name);
        expect_recorded_prompts(read_text_file(*file), name);
    }
}

TEST(PublishedTemplates, SmolLm2RendersAsInTransformers) {
    const auto folder = test::real_model();
    if (!folder) GTEST_SKIP() << "needs KERF_TEST_MODEL";
    expect_recorded_prompts(test::read_json(*folder / "tokenizer_config.json")["chat_template"].string(""), "smollm2");
}

}  // namespace
}  // namespace kerf::jinja
