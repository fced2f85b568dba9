#include <algorithm>

#include "base/os/files.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/prompt_input.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

constexpr int kDefaultParallel = 16;

// A blank line keeps its place, so that vector N belongs to line N.
std::vector<std::string> piped_lines() {
    if (is_terminal(stdin)) return {};
    std::vector<std::string> lines = split(read_piped_text(kMaxTextFileBytes), '\n');
    if (lines.back().empty()) lines.pop_back();
    for (std::string& line : lines)
        if (line.ends_with('\r')) line.pop_back();
    return lines;
}

// Each number has the fewest digits that give its float back.
std::string as_json(const std::vector<float>& vector) {
    std::string numbers;
    for (const float number : vector) numbers += text("{}{}", numbers.empty() ? "" : ",", number);
    return "[" + numbers + "]";
}

}  // namespace

void embed(Flags& flags) {
    Loader loader(flags);
    LoadOptions& load = loader.options();
    load.use = ModelUse::embeddings;
    load.plan.parallel = kDefaultParallel;
    std::vector<std::string> arguments;
    EmbeddingOptions options;
    flags.words("TEXT", "Each argument is one text. They follow the lines that are piped in", arguments);
    flags.option("--prompt-name", "NAME", "Put this prompt of the checkpoint's, such as query, before each text",
                 text_into(options.prompt_name));
    flags.option("--dimensions", "N", "Keep the first N, if the model was trained for that",
                 integer_into(options.dimensions, 1));
    loader.add_options(flags);
    flags.parse();
    if (arguments.empty() && is_terminal(stdin))
        throw UsageError("give texts: as arguments, or one on each line of stdin");
    std::vector<std::string> texts = piped_lines();
    const size_t lines = texts.size();
    texts.insert(texts.end(), arguments.begin(), arguments.end());

    const Tokenizer& tokenizer = loader.language().tokenizer();
    const ModelInfo& info = loader.model().info();
    const Embedder embedder(info.pooling.value(), info.width, tokenizer, options);
    std::vector<std::vector<int>> inputs;
    int longest = 1;
    for (const std::string& words : texts) {
        const int context = load.plan.context ? load.plan.context : info.max_context;
        const size_t number = inputs.size() + 1;
        const std::string name = number <= lines ? text("line {}", number) : text("text {}", number - lines);
        inputs.push_back(embedder.tokens_of(words, name, context));
        longest = std::max(longest, static_cast<int>(inputs.back().size()));
    }
    if (inputs.empty()) return print("[]\n");
    if (!load.plan.context) load.plan.context = longest;  // so that the memory goes to the batch

    const std::unique_ptr<LoadedModel> model = loader.load();
    ProgressBar bar(ProgressBar::Unit::texts);
    size_t done = 0;
    const auto write = [&](const std::vector<float>& vector) {
        print((done++ ? ",\n" : "[") + as_json(vector));
        if (!is_terminal(stdout)) bar.update("embedding", done, texts.size());
    };
    embedder.embed(model->engine(), std::move(inputs), write, nullptr);
    print("]\n");
}

}  // namespace kerf::cli
