#include "runtime/engine/generation.h"

#include <algorithm>
#include <utility>

#include "base/numeric.h"
#include "runtime/engine/sampling_history.h"

namespace kerf {
namespace {

constexpr float kGreedyBelow = 1e-5F;  // dividing by a lower temperature could overflow a logit

// Adds what holds for every reply, whatever the caller chose.
GenerationOptions completed(GenerationOptions options, const Language* language) {
    if (options.sampling.temperature < kGreedyBelow) options.sampling.temperature = 0;
    std::ranges::sort(options.logit_bias, {}, &TokenBias::id);
    if (!language) return options;
    options.sampling.suppresses = !language->suppressed_tokens().empty();
    if (!options.ignore_stop_tokens) std::ranges::copy(language->stop_strings(), std::back_inserter(options.stop));
    return options;
}

}  // namespace

Generation::Generation(Request request, const Language* language, int context)
    : language_(language),
      options_(completed(std::move(request.options), language)),
      longest_(static_cast<int>(std::min<int64_t>(context, std::ssize(request.prompt.tokens) + options_.max_tokens))),
      masks_(std::move(request.masks)),
      images_(std::move(request.prompt.images)),
      on_logits_(std::move(request.on_logits)),
      first_logits_(request.first_logits),
      sequence_{.tokens = std::move(request.prompt.tokens),
                .turns = std::move(request.turns),
                .salt = std::move(request.cache_salt)},
      written_(sequence_.length()) {
    stats_.prompt = sequence_.prompt_length = sequence_.length();
    if (options_.max_tokens == 0 && !is_scoring()) finish_ = Finish::length;
    if (!language) return;
    writer_.emplace(language->tokenizer(), std::move(request.parser), options_);
    sequence_.turns = find_turns(*language, sequence_.tokens);
}

bool Generation::may_grow() const {
    return ceil_div(sequence_.length(), kPageTokens) < ceil_div(longest_ - 1, kPageTokens);  // the last is never fed
}

void Generation::begin_admission() {
    if (stats_.preemptions == 0) last_step_ = Clock::now();
}

void Generation::admitted() {
    read_until_ = sequence_.length();
    history_is_stale_ = options_.sampling.penalizes();
    if (stats_.preemptions == 0) stats_.reused = sequence_.reused;
    prompt_advanced_ = stats_.generated == 0;
}

std::optional<std::vector<uint16_t>> Generation::take_new_history(int vocabulary) {
    if (!std::exchange(history_is_stale_, false)) return std::nullopt;
    return sampling_history(sequence_.tokens, sequence_.length() - sequence_.prompt_length, options_.sampling,
                            language_ ? language_->suppressed_tokens() : std::span<const int>(), vocabulary);
}

int Generation::room_for_drafts() const {
    if (is_finished() || is_reading() || unread() > 1) return 0;
    return longest_ - sequence_.length() - 1;
}

Feed Generation::next_feed(int most_tokens, int most_outputs, std::span<const int> drafts) {
    const int start = sequence_.computed, length = sequence_.length();
    const int first_output = std::max(start, most_reused());
    const SnapshotPoints& points = sequence_.snapshot_points;
    const int end = std::min(
        {start + most_tokens, first_output + most_outputs, length, points.empty() ? length : points.begin()->first});
    Feed feed{.slot = sequence_.slot,
              .start = start,
              .tokens = std::span(sequence_.tokens).subspan(start, end - start),
              .pages = sequence_.pages,
              .outputs = std::max(end - first_output, 0),
              .sampling = options_.sampling,
              .images = images_};
    if (end < length) {
        feed.sampling = {.vocabulary = options_.sampling.vocabulary};  // a scored row's draw must not count
        return feed;
    }
    feed.steering = {options_.logit_bias, masks_.get()};

    // The sequence has the drafts for a moment, since each draw's repeat window ends with those before it.
    std::vector<int>& tokens = sequence_.tokens;
    expiring_ = {expiring_token(tokens, feed.sampling)};
    for (const int draft : drafts) {
        tokens.push_back(draft);
        expiring_.push_back(expiring_token(tokens, feed.sampling));
    }
    fed_.assign(tokens.begin() + start, tokens.end());
    tokens.resize(length);
    feed.tokens = fed_;
    feed.expiring = expiring_;
    feed.drafts = static_cast<int>(drafts.size());
    feed.outputs += feed.drafts;
    return feed;
}

// A round ends at a wrong draft, and wherever plain decoding would have stopped or put in tokens of its own. So the
// writer, and with it the parser, only ever sees tokens that stay.
int Generation::accept(const Feed& feed, std::span<const int> drawn, std::span<const float> logits) {
    const Clock::time_point now = Clock::now();
    (stats_.generated ? stats_.generation_seconds : stats_.prompt_seconds) +=
        std::chrono::duration<double>(now - *std::exchange(last_step_, now)).count();
    prompt_advanced_ = stats_.generated == 0;
    if (feed.outputs == 0) return 0;
    const size_t width = logits.size() / feed.outputs;
    const int first_draw = feed.outputs - feed.drafts - 1, end = feed.start + feed.certain();
    if (is_scoring()) on_logits_(std::exchange(first_logits_, end), logits.first((first_draw + 1) * width));
    if (end < sequence_.length()) return 0;
    if (options_.max_tokens == 0) {  // only the prompt's logits were wanted
        finish_ = Finish::length;
        return 0;
    }

    stats_.rounds += stats_.generated > 0;
    stats_.drafted += feed.drafts;
    const std::span<const int> drafts = feed.tokens.last(feed.drafts);
    for (int kept = 0;; ++kept) {
        const int row = first_draw + kept;
        accept_token(drawn[row], logits.subspan(row * width, width));
        if (kept == feed.drafts || drawn[row] != drafts[kept] || is_finished() || !tail_was_drawn_) return kept;
        write_tokens();
        if (writer_ && writer_->has_ended()) return kept;
        ++stats_.accepted;
    }
}

void Generation::accept_token(int drawn, std::span<const float> logits) {
    if (masks_) masks_->check();
    std::vector<int>& tokens = sequence_.tokens;
    const size_t before = tokens.size();
    if (language_ && !options_.ignore_stop_tokens && language_->is_stop(drawn)) {
        ++stats_.generated;
        finish_ = Finish::stop;
        return;
    }
    tail_was_drawn_ = !reasoning_is_spent();
    if (tail_was_drawn_) {
        tokens.push_back(drawn);
        if (options_.top_logprobs) {
            const auto drawable = logits.first(std::min<size_t>(logits.size(), options_.sampling.vocabulary));
            unreported_logits_.emplace_back(drawn, std::vector(drawable.begin(), drawable.end()));
        }
    } else {
        for (const int token : language_->tokenizer().encode(writer_->parser().reasoning_end()))
            if (sequence_.length() < longest_) tokens.push_back(token);
        history_is_stale_ = options_.sampling.penalizes();  // it has counted the draw instead
    }
    for (size_t i = before; masks_ && i < tokens.size(); ++i) masks_->accept(tokens[i]);
    stats_.generated = sequence_.length() - sequence_.prompt_length;
    if (sequence_.length() >= longest_)
        finish_ = stats_.generated >= options_.max_tokens ? Finish::length : Finish::context;
}

// The parser has had every token before this one: from `accept`, or from the `progress` between two calls of that.
bool Generation::reasoning_is_spent() const {
    return writer_ && options_.think_budget && writer_->parser().in_reasoning() &&
           stats_.reasoning >= *options_.think_budget;
}

void Generation::write_tokens() {
    while (writer_ && written_ < sequence_.length()) {
        if (writer_->parser().in_reasoning()) ++stats_.reasoning;
        writer_->write(sequence_.tokens[written_++], tail_was_drawn_, unreported_events_);
    }
}

std::optional<Progress> Generation::progress() {
    Progress made;
    if (std::exchange(prompt_advanced_, false))
        made.prompt_done = stats_.generated ? stats_.prompt : sequence_.computed;
    for (const auto& [token, logits] : std::exchange(unreported_logits_, {}))
        made.logprobs.push_back(logprobs_of(logits, token, *options_.top_logprobs));
    if (writer_) {
        write_tokens();
        made.events = std::exchange(unreported_events_, {});
        if (is_finished() || writer_->has_ended()) finish_ = writer_->finish(finish_, made.events);
        made.stop_string = writer_->stop_found();
    }
    made.finish = finish_;
    made.stats = stats_;
    if (!made.prompt_done && made.events.empty() && made.logprobs.empty() && !is_finished()) return std::nullopt;
    return made;
}

}  // namespace kerf
