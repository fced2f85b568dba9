#include "runtime/engine.h"

#include <algorithm>
#include <numeric>

#include "ggml/base/error.h"

namespace kerf {

Engine::Engine(Plan plan, const LoadProgress& progress)
    : program_(std::move(plan.program)), logits_(plan.logits), sampled_(plan.sampled) {
    if (!plan.fits()) throw Error(Status::out_of_memory, "{}", plan.refusal);
    const Capacity& capacity = program_->capacity();
    for (int slot = 0, per_slot = capacity.pages / capacity.slots; slot < capacity.slots; ++slot) {
        slots_.push_back({{}, std::vector<int>(per_slot)});
        std::iota(slots_.back().pages.begin(), slots_.back().pages.end(), slot * per_slot);
    }
    for (const State& state : program_->graph().states)
        rewindable_ &= state.kind == State::keys_values && state.window == 0;
    program_->load(progress);
}

int Engine::reuse_prefix(int slot, std::span<const int> prompt) {
    std::vector<int>& held = slots_[slot].tokens;
    const auto usable =
        prompt.first(prompt.size() - std::min<size_t>(prompt.size(), 1));  // the last token must give logits
    const size_t shared = std::mismatch(held.begin(), held.end(), usable.begin(), usable.end()).first - held.begin();
    held.resize(rewindable_ || shared == held.size() ? shared : 0);
    return static_cast<int>(held.size());
}

void Engine::begin_penalties(int slot, std::span<const int> prompt) {
    std::vector<uint16_t> history(vocabulary());
    for (const int token : prompt)
        if (token >= 0 && token < vocabulary()) history[token] = kInPrompt;
    program_->write_history(slot, history);
}

std::vector<int> Engine::step(std::span<const Feed> feeds) {
    Step step;
    for (const Feed& feed : feeds) {
        const Slot& slot = slots_[feed.slot];
        const int start = static_cast<int>(slot.tokens.size()), length = static_cast<int>(feed.tokens.size());
        if (length > context() - start)
            throw Error(Status::context_full, "{} tokens do not fit the context of {}; raise it with --ctx",
                        start + length, context());
        step.runs.push_back({feed.slot, start, length, feed.outputs, slot.pages, feed.sampling});
        step.tokens.insert(step.tokens.end(), feed.tokens.begin(), feed.tokens.end());
    }
    outputs_ = step.outputs();
    std::vector<float> rows(outputs_);
    std::vector<int> drawn;
    try {
        program_->run(step);
        program_->read(sampled_, rows);
        int row = -1;
        for (const Feed& feed : feeds)
            if (feed.outputs) drawn.push_back(static_cast<int>(rows[row += feed.outputs]));
        if (std::count(drawn.begin(), drawn.end(), kNonFiniteLogits)) report_non_finite();
    } catch (...) {
        for (const Feed& feed : feeds) clear(feed.slot);  // their state is unknown
        throw;
    }
    for (const Feed& feed : feeds)
        slots_[feed.slot].tokens.insert(slots_[feed.slot].tokens.end(), feed.tokens.begin(), feed.tokens.end());
    return drawn;
}

std::vector<float> Engine::logits() {
    std::vector<float> rows(static_cast<size_t>(outputs_) * vocabulary());
    program_->read(logits_, rows);
    if (!std::all_of(rows.begin(), rows.end(), [](float logit) { return std::isfinite(logit); })) report_non_finite();
    return rows;
}

void Engine::report_non_finite() const {
    throw Error(Status::device, "the model's logits on {} are NaN or infinite; {}", device().name(),
                device().kind == Device::scalar ? "its weights are probably damaged, so download it again"
                                                : "if they are with --precise too, its weights are probably damaged");
}

void score(Engine& engine, std::span<const int> tokens, const std::function<void(int, std::span<const float>)>& take) {
    const int count = static_cast<int>(tokens.size());
    if (count > engine.context())
        throw Error(Status::context_full, "{} tokens do not fit the context of {}; raise it with --ctx", count,
                    engine.context());
    engine.clear(0);
    for (int first = 0; first < count; first += engine.step_tokens()) {
        const int length = std::min(engine.step_tokens(), count - first);
        const Engine::Feed feed{0, tokens.subspan(first, length), length};
        engine.step({&feed, 1});
        take(first, engine.logits());
    }
}

}  // namespace kerf
