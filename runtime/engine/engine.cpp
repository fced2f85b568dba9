#include "runtime/engine/engine.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/machine.h"

namespace kerf {
namespace {

constexpr uint64_t kDefaultSnapshotMemory = uint64_t{4} << 30;

std::unique_ptr<Program> loaded(Plan& plan, const LoadProgress& progress) {
    if (!plan.fits()) throw Error(Status::out_of_memory, "{}", plan.refusal);
    if (plan.images && plan.images->is_blank()) {
        plan.images.reset();
        plan.no_images = "its vision weights are all zero; use a release that has real ones";
    }
    // The two programs report as one.
    const uint64_t tower = plan.images ? plan.images->program().footprint().weights : 0;
    uint64_t decoder = 0;
    const auto report = [&](uint64_t done) {
        if (progress) progress(done, decoder + tower);
    };
    plan.program->load([&](uint64_t done, uint64_t total) {
        decoder = total;
        report(done);
    });
    if (plan.images)
        plan.images->load(
            [&](uint64_t done, uint64_t total) { report(decoder + tower - std::min(tower, total - done)); });
    return std::move(plan.program);
}

std::unique_ptr<ImageReader> reader_for(const Plan& plan, int context) {
    if (!plan.images) return std::make_unique<ImageReader>(plan.no_images);
    return std::make_unique<ImageReader>(plan.images->format(), plan.images->most_tokens(), context);
}

void check_fits(const Engine& engine, size_t tokens) {
    if (tokens > static_cast<size_t>(engine.context()))
        throw Error(Status::context_full, "{} tokens do not fit the context of {}; raise it with --ctx", tokens,
                    engine.context());
}

}  // namespace

Engine::Engine(Plan plan, const LoadProgress& progress, std::optional<uint64_t> snapshot_memory)
    : program_(loaded(plan, progress)),
      logits_(plan.logits),
      sampled_(plan.sampled),
      reader_(reader_for(plan, context())),
      embeddings_(std::move(plan.images), slots()),
      sequences_(*program_, snapshot_memory.value_or(std::min(kDefaultSnapshotMemory, available_host_memory() / 4))) {}

int Engine::reuse_prefix(int slot, std::span<const int> prompt) {
    sequences_.reuse_prefix(slot, prompt.first(prompt.empty() ? 0 : prompt.size() - 1));  // the last must give logits
    return static_cast<int>(tokens(slot).size());
}

bool Engine::takes_snapshots() const {
    return !sequences_.rewindable() && sequences_.slot_state_bytes() < sequences_.snapshot_memory();
}

std::string Engine::snapshot_warning() const {
    const uint64_t needed = sequences_.slot_state_bytes(), memory = sequences_.snapshot_memory();
    if (memory == 0 || needed < memory) return "";
    return text(
        "one snapshot takes more than {} and --snapshot-memory is {}, so each turn may read the whole chat again",
        bytes_text(needed), bytes_text(memory));
}

ImageEmbeddings::Stretch Engine::stretch_of(const Feed& feed) const {
    const int begin = static_cast<int>(tokens(feed.slot).size());
    return {feed.slot, feed.images, begin, begin + static_cast<int>(feed.tokens.size())};
}

std::vector<Engine::Feed> Engine::advance_images(std::vector<Feed> feeds, const std::atomic<bool>* cancel) {
    std::vector<ImageEmbeddings::Stretch> stretches;
    for (const Feed& feed : feeds)
        if (!feed.images.empty()) stretches.push_back(stretch_of(feed));
    embeddings_.advance(stretches, cancel);
    std::erase_if(feeds, [this](const Feed& feed) { return !embeddings_.is_prepared(stretch_of(feed)); });
    return feeds;
}

std::vector<int> Engine::step(std::span<const Feed> feeds, const std::atomic<bool>* cancel) {
    std::vector<int> drawn = unchecked_step(feeds, cancel);
    if (std::count(drawn.begin(), drawn.end(), kNonFiniteLogits) == 0) return drawn;
    for (const Feed& feed : feeds) clear(feed.slot);
    report_non_finite();
}

std::vector<int> Engine::unchecked_step(std::span<const Feed> feeds, const std::atomic<bool>* cancel) {
    for (const Feed& feed : feeds) {
        check_fits(*this, tokens(feed.slot).size() + feed.tokens.size());
        embeddings_.prepare(stretch_of(feed), cancel);
    }
    try {
        return run(feeds, cancel);
    } catch (const Error& error) {
        const bool cancelled = error.status() == Status::cancelled;
        for (const Feed& feed : feeds)
            sequences_.rewind(feed.slot, cancelled ? tokens(feed.slot).size() - feed.tokens.size() : 0);
        throw;
    } catch (...) {
        for (const Feed& feed : feeds) clear(feed.slot);  // their state is unknown
        throw;
    }
}

std::vector<int> Engine::run(std::span<const Feed> feeds, const std::atomic<bool>* cancel) {
    const bool has_images = std::ranges::any_of(feeds, [](const Feed& feed) { return !feed.images.empty(); });
    Step step;
    for (const Feed& feed : feeds) {
        const int start = static_cast<int>(tokens(feed.slot).size()), length = static_cast<int>(feed.tokens.size());
        sequences_.extend(feed.slot, feed.tokens);
        step.runs.push_back({feed.slot, start, length, feed.outputs, sequences_.pages(feed.slot), feed.sampling});
        for (int index = start; index < start + length; ++index) {
            const float* cell = embeddings_.of(feed.slot, index);
            step.tokens.push_back(cell ? 0 : feed.tokens[index - start]);
            if (!has_images) continue;
            step.positions.push_back(rotary_position(feed.images, index));
            step.embeddings.push_back(cell);
        }
    }
    outputs_ = step.outputs();
    program_->run(step, cancel);
    std::vector<float> rows(outputs_);
    program_->read(sampled_, rows);
    std::vector<int> drawn;
    int row = -1;
    for (const Feed& feed : feeds) {
        if (!feed.outputs) continue;
        drawn.push_back(static_cast<int>(rows[row += feed.outputs]));
        if (drawn.back() == kNonFiniteLogits) clear(feed.slot);
    }
    return drawn;
}

std::vector<float> Engine::unchecked_logits() {
    std::vector<float> rows(static_cast<size_t>(outputs_) * vocabulary());
    program_->read(logits_, rows);
    return rows;
}

std::vector<float> Engine::logits() {
    std::vector<float> rows = unchecked_logits();
    if (!std::all_of(rows.begin(), rows.end(), [](float logit) { return std::isfinite(logit); })) report_non_finite();
    return rows;
}

void Engine::report_non_finite() const {
    throw Error(Status::device, "the model's logits on {} are NaN or infinite; {}", device().name(),
                device().kind == Device::scalar ? "its weights are probably damaged, so download it again"
                                                : "if they are with --precise too, its weights are probably damaged");
}

std::vector<float> next_logits(Engine& engine, std::span<const int> tokens, const std::atomic<bool>* cancel) {
    if (tokens.empty()) throw Error(Status::invalid_argument, "there are no tokens to compute logits from");
    check_fits(engine, tokens.size());
    for (std::span<const int> rest = tokens.subspan(engine.reuse_prefix(0, tokens)); !rest.empty();) {
        const size_t length = std::min<size_t>(engine.step_tokens(), rest.size());
        const Engine::Feed feed{0, rest.first(length), length == rest.size() ? 1 : 0};
        engine.step({&feed, 1}, cancel);
        rest = rest.subspan(length);
    }
    return engine.logits();
}

void score(Engine& engine, std::span<const int> tokens, const std::function<void(int, std::span<const float>)>& take,
           std::span<const PlacedImage> images) {
    const int count = static_cast<int>(tokens.size());
    check_fits(engine, tokens.size());
    engine.clear(0);
    for (int first = 0; first < count; first += engine.step_tokens()) {
        const int length = std::min(engine.step_tokens(), count - first);
        const Engine::Feed feed{0, tokens.subspan(first, length), length, {}, images};
        engine.step({&feed, 1});
        take(first, engine.logits());
    }
}

}  // namespace kerf
