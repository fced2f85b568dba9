// A plan, loaded and running: requests go in, and streams of their progress come out.
#pragma once

#include "runtime/engine/scheduler.h"
#include "runtime/images/reader.h"

namespace kerf {

struct EngineOptions {
    // Host memory for snapshots: by default 4 GiB, or a quarter of what is free after loading if that is less.
    std::optional<uint64_t> snapshot_memory;

    // Whether a prompt's step is broken off when its request is cancelled. A card is then given a few ops at a time.
    bool interruptible = true;
};

// Any number of threads may use an engine at once.
class Engine {
public:
    // Throws Status::out_of_memory if the plan does not fit.
    Engine(Plan plan, const LoadProgress& progress, const EngineOptions& options = {});

    const Device& device() const { return stepper_.program().device(); }
    const Capacity& capacity() const { return stepper_.program().capacity(); }
    int vocabulary() const { return vocabulary_ ? vocabulary_ : stepper_.vocabulary(); }
    int context() const { return capacity().context; }
    int parallel() const { return parallel_; }
    const ImageReader& images() const { return images_; }

    // The most that snapshots will take on the host, which no plan counts.
    uint64_t snapshot_memory() const { return cache_.snapshot_bytes() ? snapshot_memory_ : 0; }

    // What loading has found that the user should know.
    const std::vector<std::string>& warnings() const { return warnings_; }

    // Throws Status::context_full if no token of a reply would fit, and Status::invalid_argument for a prompt that is
    // empty or has a token for which the model has no embedding. `language` outlives the engine.
    Stream submit(const Language& language, Request request);

    // The same for bare tokens: no text is made, no token ends the reply, and the prompt may fill the context.
    Stream submit(Request request);

    Scheduler::Load load() { return scheduler_.load(); }
    void stop() { scheduler_.stop(); }

    // Holds up every request for as long as it exists.
    Scheduler::Pause pause(const std::atomic<bool>* cancel = nullptr) { return {scheduler_, cancel}; }

    // States are for engines of the same model and layout. PrefixCache::export_state gives one, in a pause.
    std::string state_layout() const { return stepper_.program().state_layout(); }
    uint64_t state_bytes(size_t tokens) const { return cache_.state_bytes(tokens); }

    // Waits until the running requests leave room for it, and the others wait meanwhile. `check` is called after the
    // copy, and if it throws, nothing is kept.
    void import_state(std::span<const int> tokens, std::span<const uint8_t> state, const std::function<void()>& check,
                      const std::atomic<bool>* cancel = nullptr);

private:
    Stream enqueue(Request request, const Language* language);

    const int parallel_, vocabulary_;
    Stepper stepper_;
    const ImageReader images_;
    const uint64_t snapshot_memory_;
    PrefixCache cache_;
    Speculator speculator_;
    std::vector<std::string> warnings_;
    Scheduler scheduler_;
};

// The logits that follow `prompt`, computed from the longest prefix at hand.
std::vector<float> next_logits(Engine& engine, Prompt prompt, const std::atomic<bool>* cancel = nullptr);

// Hands over the logits at every position, a step's rows at a time with the position of the first, on the engine's
// thread. It is slow unless the plan has all_logits.
void score(Engine& engine, Prompt prompt, std::function<void(int first, std::span<const float> logits)> take);

}  // namespace kerf
