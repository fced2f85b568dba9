#include "runtime/engine/engine.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/os/machine.h"
#include "base/setting.h"
#include "runtime/engine/constraining.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

// A CPU's cache counts as free memory until it is written, but it will be.
uint64_t default_snapshot_memory(const Program& program) {
    const uint64_t unwritten = program.device().kind == Device::cuda ? 0 : program.footprint().cache;
    const uint64_t free = std::max(available_host_memory(), unwritten) - unwritten;
    return std::min(uint64_t{4} << 30, std::min(free, available_address_space()) / 4);
}

ImageReader reader_for(const Stepper& stepper) {
    const ImageEncoder* encoder = stepper.image_encoder();
    if (!encoder) return ImageReader(stepper.why_no_images());
    return {encoder->format(), encoder->most_tokens(), stepper.program().capacity().context};
}

// A token that would fail its step must be refused before it joins others in one. A fine-tune may add tokens to the
// tokenizer alone, and only the cells of images are negative.
void check_embeddings(const Prompt& prompt, int vocabulary, const Language* language) {
    auto image = prompt.images.begin();
    for (int index = 0; index < std::ssize(prompt.tokens); ++index) {
        const int token = prompt.tokens[index];
        if (image != prompt.images.end() && index == image->first) {
            index = (image++)->end() - 1;
        } else if (token >= vocabulary && language) {
            throw Error(Status::invalid_argument, "the prompt has the token {}, for which the model has no embedding",
                        excerpt(language->tokenizer().bytes(token)));
        } else if (token < 0 || token >= vocabulary) {
            throw Error(Status::invalid_argument, "token id {} is outside the model's vocabulary, 0 to {}", token,
                        vocabulary - 1);
        }
    }
}

}  // namespace

Engine::Engine(Plan plan, const LoadProgress& progress, const EngineOptions& options)
    : parallel_(plan.parallel),
      vocabulary_(plan.vocabulary),
      stepper_(std::move(plan), progress),
      images_(reader_for(stepper_)),
      snapshot_memory_(options.snapshot_memory.value_or(default_snapshot_memory(stepper_.program()))),
      cache_(stepper_.program(), snapshot_memory_),
      speculator_(stepper_),
      warnings_(stepper_.program().warnings()),
      scheduler_(stepper_, cache_, speculator_, parallel_, options.interruptible) {
    if (snapshot_memory_ > 0 && snapshot_memory_ < cache_.snapshot_bytes())
        warnings_.push_back(text("one snapshot takes {} and {} is {}, so each turn may read the whole chat again",
                                 bytes_text(cache_.snapshot_bytes()), setting(Setting::snapshot_memory),
                                 bytes_text(snapshot_memory_)));
}

Stream Engine::submit(const Language& language, Request request) {
    KERF_ASSERT(request.parser != nullptr);
    if (std::ssize(request.prompt.tokens) >= context())
        throw Error(Status::context_full,
                    "the prompt has {} tokens, which leaves no room for a reply in the context of {}; shorten it, or "
                    "raise {}",
                    request.prompt.tokens.size(), context(), setting(Setting::context));
    constrain(request, language);
    return enqueue(std::move(request), &language);
}

Stream Engine::submit(Request request) {
    if (std::ssize(request.prompt.tokens) > context())
        throw Error(Status::context_full, "{} tokens do not fit the context of {}; raise {}",
                    request.prompt.tokens.size(), context(), setting(Setting::context));
    return enqueue(std::move(request), nullptr);
}

Stream Engine::enqueue(Request request, const Language* language) {
    if (request.prompt.tokens.empty()) throw Error(Status::invalid_argument, "the prompt is empty");
    check_embeddings(request.prompt, vocabulary(), language);
    check_biases(request.options.logit_bias, vocabulary());
    return scheduler_.submit(std::move(request), language);
}

void Engine::import_state(std::span<const int> tokens, std::span<const uint8_t> state,
                          const std::function<void()>& check, const std::atomic<bool>* cancel) {
    std::exception_ptr damage;
    const auto is_intact = [&] {
        try {
            check();
        } catch (...) {
            damage = std::current_exception();
        }
        return !damage;
    };
    const auto imports = [&] {
        const Scheduler::Pause paused = pause(cancel);
        try {
            return paused.cache().import_state(tokens, state, is_intact);
        } catch (...) {
            paused.recover(std::current_exception());
            throw;
        }
    };
    const Scheduler::AdmissionHold hold(scheduler_);  // or a steady flow of requests would never leave the room
    while (!imports()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (damage) std::rethrow_exception(damage);
}

std::vector<float> next_logits(Engine& engine, Prompt prompt, const std::atomic<bool>* cancel) {
    const auto logits = std::make_shared<std::vector<float>>();  // a cancelled request outlives this call
    const int last = static_cast<int>(prompt.tokens.size()) - 1;
    Request request{.prompt = std::move(prompt),
                    .options = {.max_tokens = 1},
                    .on_logits = [logits](int, std::span<const float> row) { logits->assign(row.begin(), row.end()); },
                    .first_logits = last};
    if (engine.submit(std::move(request)).drain({.cancel = cancel}).finish == Finish::cancelled)
        throw Error(Status::cancelled, "cancelled");
    return std::move(*logits);
}

void score(Engine& engine, Prompt prompt, std::function<void(int, std::span<const float>)> take) {
    engine.submit({.prompt = std::move(prompt), .options = {.max_tokens = 1}, .on_logits = std::move(take)}).drain();
}

}  // namespace kerf
