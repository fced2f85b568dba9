#include "runtime/generation.h"

#include <algorithm>
#include <utility>

#include "ggml/base/error.h"

namespace kerf {
namespace {

void append(std::vector<ReplyEvent>& events, const std::vector<ReplyEvent>& more) {
    events.insert(events.end(), more.begin(), more.end());
}

}  // namespace

Generation::Generation(Engine& engine, int slot, const Language& language, std::vector<int> prompt,
                       std::unique_ptr<ReplyParser> parser, const GenerationOptions& options)
    : engine_(engine),
      slot_(slot),
      language_(language),
      options_(options),
      parser_(std::move(parser)),
      text_(options.stop),
      pending_(std::move(prompt)) {
    if (pending_.empty()) throw Error(Status::invalid_argument, "the prompt is empty");
    if (std::ssize(pending_) >= engine.context())
        throw Error(Status::context_full,
                    "the prompt has {} tokens, which leaves no room for a reply in the context of {}; shorten it, or "
                    "raise --ctx",
                    pending_.size(), engine.context());
    stats_.prompt = static_cast<int>(pending_.size());
    fed_ = stats_.reused = engine.reuse_prefix(slot, pending_);
    if (options.sampling.penalizes()) engine.begin_penalties(slot, pending_);
    if (options.max_tokens == 0) finish_ = Finish::length;
}

Engine::Feed Generation::next_feed(int most) const {
    const size_t count = std::min<size_t>(most, pending_.size() - fed_);
    return {slot_, std::span(pending_).subspan(fed_, count), fed_ + count == pending_.size() ? 1 : 0,
            options_.sampling};
}

std::vector<ReplyEvent> Generation::advance(const Engine::Feed& fed, std::optional<int> drawn) {
    const auto now = std::chrono::steady_clock::now();
    (stats_.generated ? stats_.generation_seconds : stats_.prompt_seconds) +=
        std::chrono::duration<double>(now - std::exchange(last_step_, now)).count();
    fed_ += fed.tokens.size();
    if (!drawn) return {};

    pending_.clear();
    fed_ = 0;
    if (language_.is_stop(*drawn)) {
        ++stats_.generated;
        return end(Finish::stop);
    }
    std::vector<ReplyEvent> events;
    if (parser_->in_reasoning() && reasoning_tokens_++ == options_.think_budget) {
        const int room = std::min(options_.max_tokens, engine_.context() - stats_.prompt);
        for (const int token : language_.tokenizer().encode(parser_->reasoning_end()))
            if (stats_.generated < room) accept(token, events);  // instead of the draw
    } else {
        accept(*drawn, events);
    }
    if (text_.stopped()) {
        append(events, end(Finish::stop));
    } else if (stats_.generated >= options_.max_tokens) {
        append(events, end(Finish::length));
    } else if (stats_.prompt + stats_.generated >= engine_.context()) {
        append(events, end(Finish::context));
    }
    return events;
}

void Generation::accept(int token, std::vector<ReplyEvent>& events) {
    ++stats_.generated;
    pending_.push_back(token);
    append(events, parser_->feed(text_.push(language_.tokenizer().bytes(token))));
}

std::vector<ReplyEvent> Generation::step() {
    const Engine::Feed feed = next_feed(engine_.step_tokens());
    const std::vector<int> drawn = engine_.step({&feed, 1});
    return advance(feed, drawn.empty() ? std::nullopt : std::optional(drawn[0]));
}

std::vector<ReplyEvent> Generation::end(Finish why) {
    finish_ = why;
    std::vector<ReplyEvent> events = parser_->feed(text_.flush());
    append(events, parser_->finish());
    return events;
}

}  // namespace kerf
