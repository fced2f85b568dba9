#include "runtime/engine/generation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "runtime/engine/sampling_history.h"
#include "runtime/engine/turns.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

void append(std::vector<ReplyEvent>& events, const std::vector<ReplyEvent>& more) {
    events.insert(events.end(), more.begin(), more.end());
}

void append_answer(std::vector<ReplyEvent>& events, std::string text) {
    if (!text.empty()) events.push_back({ReplyEvent::Kind::answer, std::move(text)});
}

// Adds what the checkpoint asks of every reply, whatever the caller chose.
GenerationOptions with_checkpoint_rules(GenerationOptions options, const Language& language) {
    options.sampling.suppresses = !language.suppressed_tokens().empty();
    if (!options.ignore_stop_tokens) std::ranges::copy(language.stop_strings(), std::back_inserter(options.stop));
    return options;
}

}  // namespace

void check_embeddings(std::span<const int> prompt, int vocabulary, const Tokenizer& tokenizer) {
    for (const int token : prompt)
        if (token >= vocabulary)
            throw Error(Status::invalid_argument, "the prompt has the token {}, for which the model has no embedding",
                        excerpt(tokenizer.bytes(token)));
}

Generation::Generation(Engine& engine, int slot, const Language& language, Prompt prompt,
                       std::unique_ptr<ReplyParser> parser, const GenerationOptions& options)
    : engine_(engine),
      slot_(slot),
      language_(language),
      options_(with_checkpoint_rules(options, language)),
      parser_(std::move(parser)),
      answer_(options_.stop),
      images_(std::move(prompt.images)),
      pending_(std::move(prompt.tokens)) {
    if (pending_.empty()) throw Error(Status::invalid_argument, "the prompt is empty");
    if (std::ssize(pending_) >= engine.context())
        throw Error(Status::context_full,
                    "the prompt has {} tokens, which leaves no room for a reply in the context of {}; shorten it, or "
                    "raise --ctx",
                    pending_.size(), engine.context());
    check_embeddings(pending_, engine.vocabulary(), language.tokenizer());
    stats_.prompt = static_cast<int>(pending_.size());
    fed_ = stats_.reused = engine.reuse_prefix(slot, pending_);
    if (engine.takes_snapshots()) snapshot_points_ = snapshot_points(language, pending_);
    remember_points_passed();
    if (options_.sampling.penalizes())
        engine.write_history(
            slot, sampling_history(pending_, 0, options_.sampling, language.suppressed_tokens(), engine.vocabulary()));
    if (options.max_tokens == 0) finish_ = Finish::length;
}

void Generation::remember_points_passed() {
    while (!snapshot_points_.empty() && static_cast<size_t>(snapshot_points_.front()) <= fed_) {
        engine_.remember(slot_, snapshot_points_.front());
        snapshot_points_.erase(snapshot_points_.begin());
    }
}

int Generation::shared_ahead(std::span<const int> other) const {
    if (prompt_left() == 0) return 0;
    const size_t shared = std::ranges::mismatch(pending_, other).in1 - pending_.begin();
    return static_cast<int>(shared - std::min(shared, fed_));
}

Engine::Feed Generation::next_feed(int most) const {
    const size_t end = snapshot_points_.empty() ? pending_.size() : snapshot_points_.front();
    const size_t count = std::min<size_t>(most, end - fed_);
    const std::span<const int> tokens = std::span(pending_).subspan(fed_, count);
    Sampling sampling = options_.sampling;
    sampling.expiring = expiring_token(engine_.tokens(slot_), tokens, sampling);
    return {slot_, tokens, fed_ + count == pending_.size() ? 1 : 0, sampling, images_};
}

std::vector<ReplyEvent> Generation::advance(const Engine::Feed& fed, std::optional<int> drawn) {
    const auto now = std::chrono::steady_clock::now();
    (stats_.generated ? stats_.generation_seconds : stats_.prompt_seconds) +=
        std::chrono::duration<double>(now - std::exchange(last_step_, now)).count();
    fed_ += fed.tokens.size();
    remember_points_passed();
    if (!drawn) return {};

    pending_.clear();
    fed_ = 0;
    if (!options_.ignore_stop_tokens && language_.is_stop(*drawn)) {
        ++stats_.generated;
        return end(Finish::stop);
    }
    std::vector<ReplyEvent> events;
    if (parser_->in_reasoning() && reasoning_tokens_++ >= options_.think_budget.value_or(INT32_MAX)) {
        const int room = std::min(options_.max_tokens, engine_.context() - stats_.prompt);
        for (const int token : language_.tokenizer().encode(parser_->reasoning_end()))
            if (stats_.generated < room) pass_on(parser_->feed(accept(token)), events);  // instead of the draw
    } else {
        pass_on(parser_->feed_token(accept(*drawn)), events);
    }
    if (answer_.stopped()) {
        append(events, end(Finish::stop));
    } else if (stats_.generated >= options_.max_tokens) {
        append(events, end(Finish::length));
    } else if (stats_.prompt + stats_.generated >= engine_.context()) {
        append(events, end(Finish::context));
    }
    return events;
}

// Returns the characters that the token completes.
std::string Generation::accept(int token) {
    ++stats_.generated;
    pending_.push_back(token);
    return characters_.push(language_.tokenizer().bytes(token));
}

void Generation::pass_on(std::vector<ReplyEvent> parsed, std::vector<ReplyEvent>& events) {
    for (ReplyEvent& event : parsed) {
        if (answer_.stopped()) return;
        const bool is_answer = event.kind == ReplyEvent::Kind::answer;
        append_answer(events, is_answer ? answer_.push(event.text) : answer_.flush());
        if (!is_answer) events.push_back(std::move(event));
    }
}

std::vector<ReplyEvent> Generation::step(const std::atomic<bool>* cancel) {
    const Engine::Feed feed = next_feed(engine_.step_tokens());
    const std::vector<int> drawn = engine_.step({&feed, 1}, cancel);
    return advance(feed, drawn.empty() ? std::nullopt : std::optional(drawn[0]));
}

ReplyOutcome Generation::run(const ReplyListener& listener) {
    ReplyOutcome outcome;
    bool listening = true;
    const auto deliver = [&](const std::vector<ReplyEvent>& events) {
        for (const ReplyEvent& event : events) {
            outcome.reply.add(event);
            listening = listening && (!listener.on_event || listener.on_event(event));
        }
    };
    const auto report_prompt = [&] {
        if (listener.on_prompt) listener.on_prompt(stats_.prompt - prompt_left(), stats_.prompt);
    };
    report_prompt();
    while (finish_ == Finish::not_yet && listening && !(listener.cancel && *listener.cancel)) {
        // A step that is broken off may cost the slot its state, and one of the reply is soon over anyway.
        const bool in_prompt = prompt_left() > 0;
        std::vector<ReplyEvent> events;
        try {
            events = step(in_prompt ? listener.cancel : nullptr);
        } catch (const Error& error) {
            if (error.status() != Status::cancelled) throw;
            break;
        }
        if (in_prompt) report_prompt();
        deliver(events);
    }
    outcome.cancelled = finish_ == Finish::not_yet;
    if (outcome.cancelled) deliver(end(Finish::stop));
    outcome.finish = finish_;
    outcome.cut_by_stop_text = answer_.stopped();
    outcome.stats = stats_;
    return outcome;
}

std::vector<ReplyEvent> Generation::end(Finish why) {
    finish_ = why;
    std::vector<ReplyEvent> events;
    pass_on(parser_->feed(characters_.flush()), events);
    pass_on(parser_->finish(), events);
    append_answer(events, answer_.flush());
    return events;
}

}  // namespace kerf
