// A loaded model and the sequences that it is working on, at the level of tokens.
#pragma once

#include "models/plan/plan.h"
#include "runtime/engine/sequences.h"
#include "runtime/images/embeddings.h"
#include "runtime/images/reader.h"

namespace kerf {

// One thread at a time may use an engine.
class Engine {
public:
    // More tokens for one slot.
    struct Feed {
        int slot = 0;
        std::span<const int> tokens;
        int outputs = 0;  // how many of the last tokens need logits; the very last is also sampled from
        Sampling sampling;
        std::span<const PlacedImage> images;  // all of the slot's sequence: earlier ones shift the positions
    };

    // Throws Status::out_of_memory if the plan does not fit. `snapshot_memory` is the host memory for prefix reuse: by
    // default 4 GiB, or a quarter of what is free after loading if that is less.
    Engine(Plan plan, const LoadProgress& progress, std::optional<uint64_t> snapshot_memory = {});

    Program& program() { return *program_; }
    const Device& device() const { return program_->device(); }
    int vocabulary() const { return program_->graph().values[logits_].width; }
    int context() const { return program_->capacity().context; }
    int slots() const { return program_->capacity().slots; }
    int step_tokens() const { return program_->capacity().tokens; }

    // Unlike the rest, this is for any thread at any time.
    const ImageReader& images() const { return *reader_; }

    // What a slot has processed.
    std::span<const int> tokens(int slot) const { return sequences_.tokens(slot); }
    void clear(int slot) { sequences_.rewind(slot, 0); }

    // Makes the slot hold as long a proper prefix of `prompt` as it can without computing, and returns its length.
    // It may come from any slot or snapshot.
    int reuse_prefix(int slot, std::span<const int> prompt);

    // Recurrent states and window rings cannot be rewound, so a prefix can be reused later only if it is remembered
    // while the slot holds exactly that. Remembering it again makes it the last to be evicted.
    bool takes_snapshots() const;
    void remember(int slot, int length) { sequences_.remember(slot, length); }

    // Not empty if there is memory for snapshots, but too little for one.
    std::string snapshot_warning() const;

    // A slot's whole state, for an engine of the same model and layout.
    std::string state_layout() const { return program_->state_layout(); }
    uint64_t state_bytes(size_t tokens) const { return sequences_.state_bytes(tokens); }
    void export_state(int slot, const std::function<void(std::span<const uint8_t>)>& take) const {
        sequences_.export_state(slot, take);
    }
    void import_state(int slot, std::span<const int> tokens, std::span<const uint8_t> state) {
        sequences_.import_state(slot, tokens, state);
    }

    // Replaces the slot's history for penalties and suppression (see sampling_history.h).
    void write_history(int slot, std::span<const uint16_t> history) { program_->write_history(slot, history); }

    // At most step_tokens() in all. Returns the drawn token of each feed that has outputs, in order.
    // Throws Status::context_full before doing anything, and Status::device if a logit is not finite.
    // If `cancel` is set meanwhile it throws Status::cancelled, and the slots keep what they can of their tokens.
    std::vector<int> step(std::span<const Feed> feeds, const std::atomic<bool>* cancel = nullptr);

    // The last step's logits, [outputs, vocabulary].
    std::vector<float> logits();

    // The same two, for feeds that must not fail one another. One whose logits are not finite draws kNonFiniteLogits,
    // and its slot alone is cleared.
    std::vector<int> unchecked_step(std::span<const Feed> feeds, const std::atomic<bool>* cancel = nullptr);
    std::vector<float> unchecked_logits();
    [[noreturn]] void report_non_finite() const;

    // A step first takes the images that its feeds reach through the vision tower, which is long. To keep it short,
    // call this before it. It does one slice of that work, in proportion to the tokens of the feed that it is for, and
    // returns the feeds that now wait for no image. There may be none.
    std::vector<Feed> advance_images(std::vector<Feed> feeds, const std::atomic<bool>* cancel = nullptr);

private:
    ImageEmbeddings::Stretch stretch_of(const Feed& feed) const;
    std::vector<int> run(std::span<const Feed> feeds, const std::atomic<bool>* cancel);

    std::unique_ptr<Program> program_;
    ValueId logits_, sampled_;
    std::unique_ptr<ImageReader> reader_;
    ImageEmbeddings embeddings_;
    Sequences sequences_;
    int outputs_ = 0;  // of the last step
};

// The logits that follow `tokens`, computed in slot 0 from the longest prefix at hand.
std::vector<float> next_logits(Engine& engine, std::span<const int> tokens, const std::atomic<bool>* cancel = nullptr);

// Feeds a whole sequence to a cleared slot 0, and hands over the logits of each step with the position of their first
// row. The plan must have all_logits.
void score(Engine& engine, std::span<const int> tokens,
           const std::function<void(int first, std::span<const float> logits)>& take,
           std::span<const PlacedImage> images = {});

}  // namespace kerf
