#include <algorithm>

#include "base/os/files.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

constexpr int kDefaultParallel = 16;

// A blank line keeps its place, so that vector N belongs to line N.
std::vector<std::string> lines_of_stdin() {
    std::vector<std::string> lines = split(read_standard_input(kMaxTextFileBytes), '\n');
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
    std::vector<std::string> texts;
    EmbeddingOptions options;
    flags.words("TEXT", "Each argument is one text; without any, each line of stdin is", texts);
    flags.option("--prompt-name", "NAME", "Put this prompt of the checkpoint's, such as query, before each text",
                 text_into(options.prompt_name));
    flags.option("--dimensions", "N", "Keep the first N, if the model was trained for that",
                 integer_into(options.dimensions, 1));
    loader.add_options(flags);
    flags.parse();
    if (texts.empty() && is_terminal(stdin)) throw UsageError("give texts: as arguments, or one on each line of stdin");
    const char* noun = texts.empty() ? "line" : "text";
    if (texts.empty()) texts = lines_of_stdin();

    const Tokenizer& tokenizer = loader.language().tokenizer();
    const ModelInfo& info = loader.model().info();
    const Embedder embedder(info.pooling.value(), info.width, tokenizer, options);
    std::vector<std::vector<int>> inputs;
    int longest = 1;
    for (const std::string& words : texts) {
        const int context = load.plan.context ? load.plan.context : info.max_context;
        inputs.push_back(embedder.tokens_of(words, text("{} {}", noun, inputs.size() + 1), context));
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
