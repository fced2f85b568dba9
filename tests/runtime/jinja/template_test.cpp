#include "runtime/jinja/template.h"

#include <pthread.h>

#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::jinja {
namespace {

using test::fails_with;

std::string render(const std::string& source, const Json& variables = {}, const RenderOptions& options = {}) {
    return Template(source, "t.jinja").render(variables, options);
}

std::string repeated(std::string_view part, int times) {
    std::string result;
    for (int i = 0; i < times; ++i) result += part;
    return result;
}

::testing::AssertionResult is_refused(const std::string& source, std::string_view word, const Limits& limits = {}) {
    return fails_with(Status::unsupported, {word}, [&] { render(source, {}, {.limits = limits}); });
}

class Snippets : public ::testing::TestWithParam<const char*> {};

TEST_P(Snippets, RenderAsInJinja2) {
    const Json variables = test::read_json("tests/data/jinja/variables.json");
    const Json recorded = test::read_json("tests/data/jinja/recorded.json");
    const std::tm now{.tm_sec = 7,
                      .tm_min = 6,
                      .tm_hour = 15,
                      .tm_mday = 4,
                      .tm_mon = 2,
                      .tm_year = 131,
                      .tm_wday = 2,
                      .tm_yday = 62};
    for (const Json& snippet : recorded[GetParam()].array("the topic")) {
        const std::string& source = snippet.array("")[0].string("");
        const Json& expected = snippet.array("")[1];
        try {
            EXPECT_EQ(Json(render(source, variables, {now})).dump(), expected.dump()) << source;
        } catch (const Error& error) {
            EXPECT_TRUE(expected.is_null()) << source << "\n" << error.what();
            EXPECT_TRUE(error.status() == Status::bad_file || error.status() == Status::invalid_argument)
                << error.what();
        }
    }
}

INSTANTIATE_TEST_SUITE_P(Jinja, Snippets,
                         ::testing::Values("WhiteSpace", "Literals", "Operators", "Lookups", "Undefined", "Loops",
                                           "Scopes", "Macros", "Json", "TextFilters", "SequenceFilters", "Tests",
                                           "Methods", "ChatIdioms"),
                         [](const auto& topic) { return topic.param; });

TEST(Jinja, RefusesWhatItLacksByNameAndLine) {
    const std::pair<const char*, const char*> cases[] = {
        {"{% include 'x' %}", "'include'"},
        {"{% extends 'x' %}", "'extends'"},
        {"{% call m() %}{% endcall %}", "'call'"},
        {"{% for x in y recursive %}{% endfor %}", "recursive"},
        {"{{ 1|wordwrap }}", "'wordwrap'"},
        {"{% if true %}{{ 1|wordwrap }}{% endif %}", "'wordwrap'"},
        {"{{ 1 is filter }}", "'filter'"},
        {"{{ f(*x) }}", "'*'"},
        {"{{ joiner() }}", "'joiner'"},
        {"{{ '{:>3}'.format(1) }}", "{:>3}"},
        {"{{ 2 ** 64 }}", "64 bits"},
        {"{{ range(3) }}", "'range'"},
    };
    for (const auto& [source, name] : cases)
        EXPECT_TRUE(fails_with(Status::unsupported, {"t.jinja, line 3", name},
                               [&, tail = source] { render(std::string("{# one\ntwo #}\n") + tail + "\n\nend"); }));
}

TEST(Jinja, RefusesAnUnknownFilterBeforeRendering) {
    EXPECT_TRUE(fails_with(Status::unsupported, {"'wordwrap'"}, [] { Template("{{ x|wordwrap }}", "t"); }));
}

TEST(Jinja, SaysWhereAndWhatWentWrong) {
    EXPECT_TRUE(fails_with(Status::bad_file, {"line 2", "'endfor'"}, [] { render("{% for x in y %}\nz"); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"UTF-8"}, [] { render("caf\xe9"); }));
    EXPECT_TRUE(
        fails_with(Status::invalid_argument, {"line 2", "'who' is undefined"}, [] { render("\n{{ who.name }}"); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"line 2", "No saws."}, [] {
        render("{% macro m() %}\n{{ raise_exception('No saws.') }}\n{% endmacro %}\n{{ m() }}");
    }));
}

TEST(Jinja, ReadsTheRealClockUnlessGivenOne) {
    const std::time_t before = std::time(nullptr);
    const std::time_t shown = std::stoll(render("{{ strftime_now('%s') }}"));
    EXPECT_GE(shown, before);
    EXPECT_LE(shown, std::time(nullptr));
}

TEST(Jinja, PassesAnInvalidCharacterThroughAsOne) {
    const std::string mark = "\xff\x80\x80\x80\xbc";
    EXPECT_EQ(
        render("{{ s|length }} {{ s|trim|upper|tojson(true) }} {{ [s[::-1]] }}", Json::Object{{"s", " a" + mark}}),
        "3 \"A" + mark + "\" ['" + mark + "a ']");
}

TEST(JinjaLimits, StopEndlessWork) {
    const Limits few{.steps = 100'000};
    EXPECT_TRUE(
        is_refused("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps", few));
    EXPECT_TRUE(
        is_refused("{% set s = 'a' * 9999 %}{% for a in range(999) %}{{ 'b' in s }}{% endfor %}", "steps", few));
    // Sixty doublings take little memory, since both halves are the same list.
    const std::string doubled = "{% set x = [] %}" + repeated("{% set x = [x, x] %}", 60);
    for (const char* use : {"{{ x == x }}", "{{ x }}", "{{ x|tojson }}"})
        EXPECT_TRUE(is_refused(doubled + use, "steps", few));
}

TEST(JinjaLimits, StopGrowth) {
    const Limits small{.text_bytes = 1 << 16, .memory_bytes = 1 << 20};
    EXPECT_TRUE(is_refused("{{ 'ab' * 9000000000000000000 }}", "64.0 MiB"));
    EXPECT_TRUE(is_refused("{% for i in range(999) %}{{ 'a' * 99 }}{% endfor %}", "text grows", small));
    EXPECT_TRUE(is_refused("{% set x = 'a' %}" + repeated("{% set x = x ~ x %}", 60), "text grows", small));
    EXPECT_TRUE(is_refused("{{ [1] * 9000000000000000000 }}", "memory", small));
    EXPECT_TRUE(is_refused("{% for i in range(9999) %}{% set n = namespace(a=1) %}{% endfor %}", "memory", small));
    EXPECT_TRUE(is_refused(std::string(kMaxSourceBytes + 1, 'a'), "larger than"));
    // Only what is alive counts.
    EXPECT_EQ(render("{% for i in range(999) %}{% set x = 'a' * 9999 %}{% endfor %}.", {}, {.limits = small}), ".");
}

TEST(JinjaLimits, RefuseWhatHasOutlivedItsBlock) {
    const std::string start = "{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}";
    EXPECT_TRUE(is_refused(start + "{% set ns.x = loop %}{% endfor %}{{ ns.x.last }}", "has ended"));
    EXPECT_TRUE(is_refused(start + "{% set ns.x = m %}{% endfor %}{{ ns.x() }}", "has ended"));
    EXPECT_EQ(render(start + "{% set ns.x = [ns, m, loop] %}{% endfor %}."), ".");  // a cycle, which must not leak
}

void try_deep_templates() {
    for (const char* opening : {"(", "[", "{1:", "not ", "-", "f(", "x[", "1 if 1 else ", "x is eq ("})
        EXPECT_TRUE(is_refused(
            "{{ " + repeated(opening, 5000) + "1" + repeated("}", opening[0] == '{' ? 5000 : 0) + " }}", "nesting"))
            << opening;
    for (const char* link : {"+1", "|abs", ".x", " or 1", " if 1", "()"})
        EXPECT_TRUE(is_refused("{{ x" + repeated(link, 5000) + " }}", "in a row")) << link;
    EXPECT_TRUE(is_refused(repeated("{% for x in y %}", 5000), "nesting"));
    EXPECT_EQ(render("{{ 0" + repeated("+1", kMaxChain - 1) + " }}"), std::to_string(kMaxChain - 1));

    for (const char* body :
         {"{{ m() }}", "{% for i in [1] if m() %}{% endfor %}", "{% set x %}{{ 1 + m() }}{% endset %}"})
        EXPECT_TRUE(is_refused(text("{{% macro m() %}}{}{{% endmacro %}}{{{{ m() }}}}", body), "recursion")) << body;
    EXPECT_TRUE(is_refused("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recursion"));
    for (const char* wrap : {"{% set x = [x] %}", "{% set x = {1: x}.get %}"})
        EXPECT_TRUE(is_refused(repeated(wrap, 5000), "nested deeper")) << wrap;
    // The deepest value, printed at the bottom of the deepest recursion.
    EXPECT_TRUE(is_refused("{% set x = 1 %}" + repeated("{% set x = {1: x} %}", kMaxValueDepth - 1) +
                               "{% macro m() %}{{ x }}{{ x|tojson }}{{ x == x }}{{ m() }}{% endmacro %}{{ m() }}",
                           "recursion"));
}

TEST(JinjaLimits, KeepToASmallStack) {
    // Instrumented frames are several times larger.
    constexpr size_t kStackBytes = KERF_SANITIZED ? size_t{8} << 20 : size_t{256} << 10;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_t thread;
    const auto run = [](void*) -> void* {
        try_deep_templates();
        return nullptr;
    };
    ASSERT_EQ(pthread_create(&thread, &attributes, run, nullptr), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace kerf::jinja
