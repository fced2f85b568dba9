// One request in the making: it says what to feed, and is told what was drawn.
#pragma once

#include <chrono>

#include "runtime/engine/prefix_cache.h"
#include "runtime/engine/reply_writer.h"
#include "runtime/engine/stepper.h"

namespace kerf {

// A token is taken in two parts. `accept` does only what the next step depends on, and `progress` does the rest, which
// can wait until the device is busy again.
class Generation {
public:
    // `language` outlives it, and is null for a request of bare tokens. The prompt fits the context.
    Generation(Request request, const Language* language, int context);

    Sequence& sequence() { return sequence_; }
    const Sequence& sequence() const { return sequence_; }

    bool is_finished() const { return finish_ != Finish::not_yet; }

    // It is computing its prompt or, after a pre-emption, its reply so far.
    bool is_reading() const { return sequence_.computed < read_until_; }
    int unread() const { return sequence_.length() - sequence_.computed; }

    // The tokens after these must be computed, for their logits.
    int most_reused() const { return is_scoring() ? first_logits_ : sequence_.length() - 1; }

    // Whether it may come to need more pages than its tokens take now.
    bool may_grow() const;

    // Around the cache's admitting it, and after the cache has taken its pages back.
    void begin_admission();
    void admitted();
    void preempted() { ++stats_.preemptions; }

    // What the slot's penalties must remember before the next feed, if that is not what they do.
    std::optional<std::vector<uint16_t>> take_new_history(int vocabulary);

    const Sampling& sampling() const { return options_.sampling; }

    // How many tokens may yet follow the next draw. It is 0 where drafts cannot be verified.
    int room_for_drafts() const;

    // Up to `most_tokens` tokens with up to `most_outputs` outputs, and then the drafts, which have an output each.
    // It lasts until the next call.
    Feed next_feed(int most_tokens, int most_outputs, std::span<const int> drafts = {});
    bool needs_logits() const { return is_scoring() || options_.top_logprobs; }

    // Takes what a step gave for `feed`: an entry of `drawn` for each of its outputs, and a row of `logits` too if it
    // needs those. Returns how many of its drafts the sequence now has, with a token after them.
    int accept(const Feed& feed, std::span<const int> drawn, std::span<const float> logits);

    // What has happened since the last call, if anything. It may find that a stop string has finished the reply.
    std::optional<Progress> progress();

private:
    using Clock = std::chrono::steady_clock;

    bool is_scoring() const { return on_logits_ && first_logits_ < sequence_.prompt_length; }
    void accept_token(int drawn, std::span<const float> logits);
    bool reasoning_is_spent() const;
    void write_tokens();

    const Language* language_;
    const GenerationOptions options_;
    const int longest_;  // of the sequence
    std::optional<ReplyWriter> writer_;
    std::unique_ptr<TokenMasks> masks_;  // null without a constraint
    std::vector<PlacedImage> images_;
    decltype(Request::on_logits) on_logits_;
    int first_logits_;  // that have yet to be handed over

    Sequence sequence_;
    int read_until_ = 0;
    std::vector<int> fed_, expiring_;  // of the last feed
    bool history_is_stale_ = false;
    Finish finish_ = Finish::not_yet;
    GenerationStats stats_;
    std::optional<Clock::time_point> last_step_;

    // What `progress` has yet to tell.
    int written_;
    bool tail_was_drawn_ = true, prompt_advanced_ = false;
    std::vector<ReplyEvent> unreported_events_;
    std::vector<std::pair<int, std::vector<float>>> unreported_logits_;  // with the token that was drawn from each
};

}  // namespace kerf
