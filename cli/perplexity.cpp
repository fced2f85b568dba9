#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "runtime/engine/softmax.h"
#include "runtime/language.h"

namespace kerf::cli {
namespace {

// The sum of the negative log-probabilities that the rows of `logits` give to `targets`, one each.
double loss_of(std::span<const float> logits, std::span<const int> targets, size_t vocabulary, ThreadPool& pool) {
    std::vector<double> losses(targets.size());
    pool.for_each(static_cast<int>(targets.size()), [&](int row, int) {
        const std::span<const float> own = logits.subspan(row * vocabulary, vocabulary);
        losses[row] = log_sum_exp(own) - own[targets[row]];
    });
    return total_of(losses);
}

}  // namespace

// A text longer than the context is scored in consecutive windows, each of which starts afresh: from the tokenizer's
// BOS, or without one from the token before it. So each token is predicted once, but for a first that nothing precedes.
void perplexity(Flags& flags) {
    Loader loader(flags);
    std::string file;
    flags.option("-f,--file", "FILE", "The text; only a BOS token is added, if the model has one", text_into(file),
                 true);
    loader.options().set_draft("off");
    loader.add_options(flags);
    flags.parse();

    const std::string content = read_text_file(file, Tokenizer::kMaxTextBytes);
    const ModelInfo& info = loader.model().info();
    const Language& language = loader.language();
    const std::vector<int> tokens = language.encode_raw(content);
    const std::span<const int> prefix = language.tokenizer().prefix();
    const int count = static_cast<int>(tokens.size()), lead = std::max(static_cast<int>(prefix.size()), 1);
    const int predicted = count - lead;
    if (predicted < 1)
        throw Error(Status::invalid_argument, "{} has {} tokens, and perplexity needs at least {}", file,
                    tokens.size() - prefix.size(), prefix.empty() ? "two" : "one");
    if (const int largest = *std::max_element(tokens.begin(), tokens.end()); largest >= info.vocabulary)
        throw Error(Status::bad_file, "the tokenizer gives id {}, but the model has only {} tokens", largest,
                    info.vocabulary);
    loader.options().plan.all_logits = true;
    loader.options().engine = {.snapshot_memory = 0, .interruptible = false};
    if (loader.options().plan.context == 0 && count - 1 <= std::min(kDefaultContext, info.max_context))
        loader.options().plan.context = count - 1;

    loader.expect_images({});
    const std::unique_ptr<LoadedModel> model = loader.load();
    Engine& engine = model->engine();
    const int stride = std::max(engine.context() - lead + 1, 1);  // the engine refuses a lead that is too long
    if (predicted > stride)
        note(text("the text has {} tokens, so it is scored in separate windows of {}", count, engine.context()));
    ProgressBar bar(ProgressBar::Unit::tokens);
    ThreadPool pool(loader.options().plan.threads > 0 ? loader.options().plan.threads : usable_cores());
    const size_t vocabulary = engine.vocabulary();
    double loss = 0;
    for (int start = 0; start < predicted; start += stride) {
        std::vector<int> window(tokens.begin() + start, tokens.begin() + std::min(start + lead + stride, count));
        std::ranges::copy(prefix, window.begin());
        score(engine, std::vector(window.begin(), window.end() - 1), [&](int first, std::span<const float> rows) {
            const int end = first + static_cast<int>(rows.size() / vocabulary), from = std::clamp(lead - 1, first, end);
            loss += loss_of(rows.subspan((from - first) * vocabulary), std::span(window).subspan(from + 1, end - from),
                            vocabulary, pool);
            bar.update("scoring", start + end, count - 1);
        });
    }
    bar.erase();
    print(text("perplexity {:.4f} over {} tokens\n", std::exp(loss / predicted), predicted));
}

}  // namespace kerf::cli
