#include "runtime/embedding.h"

#include <cmath>
#include <deque>
#include <numeric>

#include "base/error.h"
#include "base/setting.h"
#include "base/utf8.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

std::string prompt_named(const std::string& name, const Pooling& pooling) {
    if (const auto found = pooling.prompts.find(name); found != pooling.prompts.end()) return found->second;
    if (name.empty()) return "";
    std::vector<std::string> names;
    names.reserve(pooling.prompts.size());
    for (const auto& prompt : pooling.prompts) names.push_back(prompt.first);
    throw Error(
        Status::invalid_argument, "this model has no prompt named {}; {}", excerpt(name),
        names.empty() ? "it states none, so put any instruction before the text" : "it has " + join(names, ", "));
}

// Pools one text's states as the engine computes them.
class Pooler {
public:
    Pooler(const Pooling& pooling, int width, int dimensions)
        : mode_(pooling.mode), normalizes_(pooling.normalizes), width_(width), sum_(dimensions) {}

    void add(int first_position, std::span<const float> states);

    // Once its request has finished.
    std::vector<float> vector() const;

private:
    const Pooling::Mode mode_;
    const bool normalizes_;
    const int width_;
    std::vector<double> sum_;
    double weight_ = 0;
};

void Pooler::add(int first_position, std::span<const float> states) {
    for (int position = first_position; !states.empty(); ++position, states = states.subspan(width_)) {
        const double weight = mode_ == Pooling::Mode::weighted_mean ? position + 1 : 1;
        for (size_t i = 0; i < sum_.size(); ++i) sum_[i] += weight * states[i];
        weight_ += weight;
    }
}

std::vector<float> Pooler::vector() const {
    constexpr double kLeastDivisor = 1e-12;
    const double length = std::sqrt(std::inner_product(sum_.begin(), sum_.end(), sum_.begin(), 0.0));
    const double divisor = std::max(normalizes_ ? length : weight_, kLeastDivisor);
    std::vector<float> pooled;
    pooled.reserve(sum_.size());
    for (const double sum : sum_) pooled.push_back(static_cast<float>(sum / divisor));
    return pooled;
}

}  // namespace

struct Embedder::Job {
    Stream stream;
    std::shared_ptr<const Pooler> result;
};

Embedder::Embedder(const Pooling& pooling, int width, Tokenizer tokenizer, const EmbeddingOptions& options)
    : pooling_(pooling),
      width_(width),
      dimensions_(options.dimensions ? options.dimensions : width),
      tokenizer_(std::move(tokenizer)),
      prompt_(prompt_named(options.prompt_name.value_or(pooling.default_prompt), pooling)),
      salt_(options.cache_salt) {
    if (dimensions_ < 1 || dimensions_ > width)
        throw Error(Status::invalid_argument, "this model's embeddings have {} dimensions, so {} cannot be had", width,
                    dimensions_);
    if (!pooling.includes_prompt && !prompt_.empty())
        unpooled_ = static_cast<int>(tokenizer_.prefix().size() + tokenizer_.encode(prompt_).size());
}

std::vector<int> Embedder::tokens_of(std::string_view words, std::string_view name, int context) const {
    if (find_invalid_utf8(words) != words.npos) throw Error(Status::invalid_argument, "{} is not UTF-8", name);
    std::vector<int> tokens = tokenizer_.encode(prompt_ + std::string(words));
    tokens.insert(tokens.begin(), tokenizer_.prefix().begin(), tokenizer_.prefix().end());
    tokens.insert(tokens.end(), tokenizer_.suffix().begin(), tokenizer_.suffix().end());
    check_length(tokens.size(), name, context);
    return tokens;
}

void Embedder::check_length(size_t tokens, std::string_view name, int context) const {
    if (tokens == 0) throw Error(Status::invalid_argument, "{} is empty", name);
    if (tokens > static_cast<size_t>(pooling_.most_tokens))
        throw Error(Status::context_full, "{} has {} tokens, and the model was made for {}; split it", name, tokens,
                    pooling_.most_tokens);
    if (tokens > static_cast<size_t>(context))
        throw Error(Status::context_full, "{} has {} tokens, and the context is {}; split it, or raise {}", name,
                    tokens, context, setting(Setting::context));
}

Embedder::Job Embedder::submit(Engine& engine, std::vector<int> tokens) const {
    const auto pooler =
        std::make_shared<Pooler>(pooling_, width_, dimensions_);  // a cancelled request outlives its caller
    const int last = static_cast<int>(tokens.size()) - 1;
    Request request{.prompt = std::move(tokens),
                    .options = {.max_tokens = 1},
                    .cache_salt = salt_,
                    .on_logits = [pooler](int first, std::span<const float> states) { pooler->add(first, states); },
                    .first_logits = pooling_.mode == Pooling::Mode::last_token ? last : std::min(unpooled_, last)};
    return {engine.submit(std::move(request)), pooler};
}

void Embedder::embed(Engine& engine, std::vector<std::vector<int>> texts,
                     const std::function<void(const std::vector<float>&)>& take,
                     const std::atomic<bool>* cancel) const {
    // Enough to keep every step full, and few enough that another caller does not wait behind them all.
    const size_t most_under_way = size_t{2} * engine.parallel();
    std::deque<Job> under_way;
    for (auto next = texts.begin(); next != texts.end() || !under_way.empty(); under_way.pop_front()) {
        for (; next != texts.end() && under_way.size() < most_under_way; ++next)
            under_way.push_back(submit(engine, std::move(*next)));
        if (under_way.front().stream.drain({.cancel = cancel}).finish == Finish::cancelled)
            throw Error(Status::cancelled, "cancelled");
        take(under_way.front().result->vector());
    }
}

}  // namespace kerf
