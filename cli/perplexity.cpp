#include <algorithm>

#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "ggml/base/error.h"
#include "ggml/base/os.h"
#include "runtime/language.h"

namespace kerf::cli {
namespace {

double negative_log_probability(std::span<const float> logits, int token) {
    const float largest = *std::max_element(logits.begin(), logits.end());
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - largest);
    return std::log(total) + largest - logits[token];
}

}  // namespace

// Every token but the first is predicted once. A text longer than the context is scored in consecutive windows, each of
// which starts afresh.
void perplexity(Flags& flags) {
    Loader loader(flags);
    std::string file;
    flags.option("-f,--file", "FILE", "The text; nothing is added to it", text_into(file), true);
    loader.add_options(flags);
    flags.parse();

    const std::string content = read_text_file(file);
    const ModelInfo& info = loader.model().info();
    const std::vector<int> tokens = Language(loader.checkpoint()).tokenizer().encode(content);
    const int predicted = static_cast<int>(tokens.size()) - 1;
    if (predicted < 1)
        throw Error(Status::invalid_argument, "{} has {} tokens, and perplexity needs at least two", file,
                    tokens.size());
    if (const int largest = *std::max_element(tokens.begin(), tokens.end()); largest >= info.vocabulary)
        throw Error(Status::bad_file, "the tokenizer gives id {}, but the model has only {} tokens", largest,
                    info.vocabulary);
    loader.options().all_logits = true;
    if (loader.options().context == 0 && predicted <= std::min(kDefaultContext, info.max_context))
        loader.options().context = predicted;

    loader.expect_images({});
    Engine engine = loader.load();
    if (predicted > engine.context())
        note(
            text("the text has {} tokens, so it is scored in separate windows of {}", tokens.size(), engine.context()));
    ProgressBar bar(ProgressBar::Unit::tokens);
    const size_t vocabulary = engine.vocabulary();
    double loss = 0;
    for (int window = 0; window < predicted; window += engine.context()) {
        score(engine, std::span(tokens).subspan(window, std::min(engine.context(), predicted - window)),
              [&](int first, std::span<const float> rows) {
                  int position = window + first;
                  for (size_t at = 0; at < rows.size(); at += vocabulary)
                      loss += negative_log_probability(rows.subspan(at, vocabulary), tokens[++position]);
                  bar.update("scoring", position, predicted);
              });
    }
    bar.erase();
    print(text("perplexity {:.4f} over {} tokens\n", std::exp(loss / predicted), predicted));
}

}  // namespace kerf::cli
