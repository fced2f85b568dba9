// A loaded program, at the level of tokens: it launches a step, and collects what that drew.
#pragma once

#include "models/plan/plan.h"
#include "runtime/images/embeddings.h"

namespace kerf {

// One sequence's part of a step.
struct Feed {
    int slot = 0;
    int start = 0;  // how many tokens the slot has seen
    std::span<const int> tokens;
    std::span<const int> pages;
    int outputs = 0;  // how many of the last tokens need logits
    Sampling sampling;
    Steering steering;
    std::span<const PlacedImage> images;  // all of the sequence's: earlier ones shift the positions

    // As in Run: the drafts are the last of `tokens`.
    std::span<const int> expiring;
    int drafts = 0, ahead = 0, follows = -1;
    bool guesses_common = false;

    int certain() const { return static_cast<int>(tokens.size()) - drafts; }
};

// One thread at a time may use it.
class Stepper {
public:
    // Loads the plan. Throws Status::out_of_memory if that does not fit.
    Stepper(Plan plan, const LoadProgress& progress);

    Program& program() const { return *program_; }
    int vocabulary() const { return program_->graph().values[logits_].width; }

    Drafting& drafting() { return drafting_; }  // the plan's

    // Null if the model takes no images, and then `why_no_images` says why.
    const ImageEncoder* image_encoder() const { return encoder_; }
    const std::string& why_no_images() const { return why_no_images_; }

    // The vision tower is slow, so it runs in slices between the steps. This does one, in proportion to the tokens of
    // the feed that it is for, and removes the feeds that still wait for an image.
    void advance_images(std::vector<Feed>& feeds, const std::atomic<bool>* cancel = nullptr);

    // May return before the device has finished. It first encodes whatever images the feeds still lack. If `cancel` is
    // set meanwhile it throws Status::cancelled, and the slots' states are unknown.
    void launch(std::span<const Feed> feeds, const std::atomic<bool>* cancel = nullptr);

    // Waits for the step. Gives an entry for each output, in order: where op::Sample has drawn, the token or
    // kNonFiniteLogits. It lasts until the next call.
    std::span<const int> collect();

    // Must follow `collect` if the step had drafts: how many of each feed's stay.
    void keep_drafts(std::span<const int> kept) { program_->keep_drafts(step_, kept); }

    // What the draft head has guessed for this slot in the last step, if anything.
    std::vector<int> guesses(int slot) const;

    // Of the last step: [outputs, vocabulary].
    std::vector<float> logits() const;

    [[noreturn]] void report_non_finite() const;

private:
    std::unique_ptr<Program> program_;
    Drafting drafting_;
    ValueId logits_, sampled_;
    const ImageEncoder* encoder_;
    std::string why_no_images_;
    ImageEmbeddings embeddings_;

    // Members, so that a decode step allocates nothing.
    Step step_;
    std::vector<float> sampled_rows_, guessed_rows_;
    std::vector<int> drawn_;
};

}  // namespace kerf
