// What a constraint costs the host: compiling its grammar, and making the mask for each token of a typical reply.
//
//   masks_bench MODEL
//
// Only the model's tokenizer is used. Times are CPU time, so they hold on a busy machine too.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <numeric>

#include "base/text.h"
#include "runtime/constraints/reply_grammar.h"
#include "runtime/language.h"

namespace kerf::test {
namespace {

constexpr int kTools = 20;

constexpr const char* kCode = R"(def read_pairs(path: str) -> dict[str, int]:
    """Reads lines of the form "name = 12", and skips comments."""
    pairs = {}
    for line in open(path, encoding="utf-8"):
        if line.strip() and not line.startswith("#"):
            name, _, value = line.partition("=")
            pairs[name.strip()] = min(int(value), 1 << 20)
    return pairs)";

constexpr const char* kSchema = R"({"required": ["name", "born", "fields", "summary"], "properties": {
    "name": {"type": "string"},
    "born": {"type": "integer", "minimum": 0, "maximum": 2100},
    "fields": {"type": "array", "items": {"enum": ["mathematics", "computing", "physics"]}},
    "summary": {"type": "string"}}})";

constexpr const char* kRecord = R"({"name": "Ada Lovelace", "born": 1815, "fields": ["mathematics", "computing"], )"
                                R"("summary": "She wrote the notes on the Analytical Engine, which hold the first )"
                                R"(published program, and saw that such a machine could work on more than numbers."})";

struct Case {
    const char* title;
    Constraint constraint;
    ReplyForm form;
    std::string reply;
};

Json::Array strict_tools() {
    const Json parameters = Json::parse(R"({"required": ["path", "content"], "properties": {
        "path": {"type": "string"}, "content": {"type": "string"}, "append": {"type": "boolean"}}})",
                                        "the parameters");
    Json::Array tools;
    for (int i = 0; i < kTools; ++i) {
        const Json function = Json::Object{{"name", text("write_{}", i)}, {"parameters", parameters}, {"strict", true}};
        tools.emplace_back(Json::Object{{"type", "function"}, {"function", function}});
    }
    return tools;
}

std::vector<Case> cases() {
    const auto schema = [](const std::string& source) { return Constraint::of_schema(Json::parse(source, ""), ""); };
    std::string bounded = kSchema;
    bounded.insert(bounded.size() - 3, R"(, "maxLength": 500)");
    const std::string lead = text("<think>\nThe file needs this:\n{}\n</think>\n\nI will write the file.\n", kCode);
    const std::string in_json =
        text(R"({{"name": "write_7", "arguments": {{"path": "src/pairs.py", "content": {}}}}})", Json(kCode).dump());
    const std::string in_xml = text(
        "<function=write_7>\n<parameter=path>\nsrc/pairs.py\n</parameter>\n<parameter=content>\n{}\n</parameter>\n"
        "</function>",
        kCode);
    const auto call = [&](const std::string& body) { return text("{}<tool_call>\n{}\n</tool_call>", lead, body); };
    return {{"any object", Constraint::of_any_object(""), {}, kRecord},
            {"a schema", schema(kSchema), {}, kRecord},
            {"the same with a maxLength", schema(bounded), {}, kRecord},
            {"strict tools, in JSON", {}, {.format = ReplyFormat::qwen, .tools = strict_tools()}, call(in_json)},
            {"strict tools, in XML",
             {},
             {.format = ReplyFormat::qwen, .tools = strict_tools(), .calls_in_xml = true},
             call(in_xml)}};
}

template <class Step>
double milliseconds(const Step& step) {
    const std::clock_t start = std::clock();
    step();
    return 1000.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void measure(const Language& language, const Case& given) {
    const Tokenizer& tokenizer = language.tokenizer();
    std::unique_ptr<TokenMasks> masks;
    const auto compile = [&] {
        masks = language.grammars().masks(*reply_grammar(given.constraint, given.form, false, tokenizer), {});
    };
    const double first = milliseconds(compile), again = milliseconds(compile);
    std::vector<uint32_t> mask(mask_words(tokenizer.size()));
    std::vector<double> times;
    for (const int token : tokenizer.encode(given.reply)) {
        times.push_back(milliseconds([&] { masks->fill({}, mask); }));
        masks->check();
        masks->accept(token);
    }
    std::printf("%-28s %10.0f %10.2f %10.3f %10.3f\n", given.title, first, again,
                std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()), std::ranges::max(times));
}

void measure(const char* model) {
    const Language language(*Checkpoint::open(model));
    const Grammar nothing{.rules = text("{} ::= \"a\"\n", Grammar::kRoot)};
    std::printf("preparing %d tokens: %.0f ms\n", language.tokenizer().size(),
                milliseconds([&] { language.grammars().masks(nothing, {}); }));
    std::printf("%-28s %10s %10s %10s %10s\n", "ms", "compile", "cached", "mean mask", "slowest");
    for (const Case& each : cases()) measure(language, each);
}

}  // namespace
}  // namespace kerf::test

int main(int count, char** words) try {
    if (count != 2) {
        std::fprintf(stderr, "usage: masks_bench MODEL\n");
        return 2;
    }
    kerf::test::measure(words[1]);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
