#include "cli/check_model.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/engine/softmax.h"
#include "runtime/language.h"

namespace kerf::cli {
namespace {

// Prose and code. It ends inside a function that is like the one before, which gives every drafter something to do.
constexpr std::string_view kText =
    R"(A saw turns a thin slice of the board into dust, so a carpenter who needs several pieces must allow for
the width of every cut. The functions below work out how much wood a list of lengths will take.

def wood_needed(lengths: list[float], blade: float) -> float:
    """The length of board that these pieces take, with one cut between each two."""
    if not lengths:
        return 0.0
    return sum(lengths) + blade * (len(lengths) - 1)


def wood_wasted(lengths: list[float], blade: float) -> float:
)";

constexpr int kReplyTokens = 64, kContext = 1024;

// Each path may stray 0.005 from the exact one, and more where rounding changes a token's experts.
constexpr double kMostDivergence = 0.05;

using LogProbabilities = std::vector<std::vector<float>>;  // of the token after each one

LogProbabilities predictions(Engine& engine, const std::vector<int>& tokens) {
    const size_t vocabulary = engine.vocabulary();
    LogProbabilities rows;
    score(engine, std::vector(tokens.begin(), tokens.end() - 1), [&](int /*first*/, std::span<const float> logits) {
        for (; !logits.empty(); logits = logits.subspan(vocabulary)) {
            std::vector<float>& row = rows.emplace_back(logits.begin(), logits.begin() + vocabulary);
            const auto normalizer = static_cast<float>(log_sum_exp(row));
            for (float& logit : row) logit -= normalizer;
        }
    });
    return rows;
}

double perplexity_of(const LogProbabilities& rows, const std::vector<int>& tokens) {
    double loss = 0;
    for (size_t row = 0; row < rows.size(); ++row) loss -= rows[row].at(tokens[row + 1]);
    return std::exp(loss / static_cast<double>(rows.size()));
}

double mean_divergence(const LogProbabilities& reference, const LogProbabilities& rows) {
    double sum = 0;
    for (size_t row = 0; row < rows.size(); ++row)
        for (size_t id = 0; id < rows[row].size(); ++id)
            sum += std::exp(reference[row][id]) * (reference[row][id] - rows[row][id]);
    return sum / static_cast<double>(rows.size());
}

}  // namespace

// The report names the model's architecture alone, since its name may be a path.
Findings check_model(Loader& loader) {
    const std::vector<int> tokens = loader.language().encode_raw(kText);
    const ModelInfo info = loader.model().info();
    LoadOptions& options = loader.options();
    if (options.plan.context == 0) options.plan.context = std::min(kContext, info.max_context);
    options.plan.all_logits = true;
    loader.expect_images({});
    std::unique_ptr<LoadedModel> model = loader.load();
    const Device device = model->engine().device();
    const LogProbabilities tuned = predictions(model->engine(), tokens);
    const GenerationStats stats =
        model->engine().submit({.prompt = tokens, .options = {.max_tokens = kReplyTokens}}).drain().stats;

    Findings findings;
    std::vector<std::vector<std::string>> rows = {
        {info.architecture, text("{} on {}", bytes_text(model->memory()), device.name())},
        {text("Perplexity over {} tokens", tuned.size()), text("{:.3f}", perplexity_of(tuned, tokens))},
        {"Tokens per second, in a greedy reply", text("{:.1f}", (stats.generated - 1) / stats.generation_seconds)},
        {"Drafts accepted", text("{} of {}", stats.accepted, stats.drafted)}};
    if (device.kind == Device::cuda) {
        model.reset();
        options.plan = {.devices = "cpu",
                        .context = options.plan.context,
                        .threads = options.plan.threads,
                        .all_logits = true,
                        .image_tokens = 0};
        options.set_draft("off");
        try {
            const LogProbabilities reference =
                predictions(LoadedModel::open(loader.name(), options, {})->engine(), tokens);
            const double divergence = mean_divergence(reference, tuned);
            rows.push_back({"Perplexity on the CPU", text("{:.3f}", perplexity_of(reference, tokens))});
            rows.push_back({"Mean KL divergence from the CPU", text("{:.4f}", divergence)});
            if (!(divergence <= kMostDivergence))
                findings.mismatches.push_back(text("the model on {}: a divergence of {:.4f}, where {} is allowed",
                                                   device.name(), divergence, kMostDivergence));
        } catch (const Error& error) {
            if (error.status() != Status::out_of_memory) throw;
            rows.push_back({"On the CPU", "not compared, since it does not fit in RAM"});
        }
    } else {
        rows.push_back({"On a card", "not compared, since none runs it"});
    }
    findings.text = "### The model\n\n" + markdown_table(rows);
    return findings;
}

}  // namespace kerf::cli
