#include "runtime/engine/stepper.h"

#include <algorithm>

#include "base/error.h"
#include "base/setting.h"

namespace kerf {
namespace {

std::unique_ptr<Program> loaded(Plan& plan, const LoadProgress& progress) {
    plan.check_fits();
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

ImageEmbeddings::Stretch stretch_of(const Feed& feed) {
    return {.slot = feed.slot,
            .images = feed.images,
            .begin = feed.start,
            .end = feed.start + static_cast<int>(feed.tokens.size())};
}

}  // namespace

Stepper::Stepper(Plan plan, const LoadProgress& progress)
    : program_(loaded(plan, progress)),
      drafting_(std::move(plan.drafting)),
      logits_(plan.logits),
      sampled_(plan.sampled),
      encoder_(plan.images.get()),
      why_no_images_(std::move(plan.no_images)),
      embeddings_(std::move(plan.images), program_->capacity().slots) {}

void Stepper::advance_images(std::vector<Feed>& feeds, const std::atomic<bool>* cancel) {
    std::vector<ImageEmbeddings::Stretch> stretches;
    for (const Feed& feed : feeds)
        if (!feed.images.empty()) stretches.push_back(stretch_of(feed));
    embeddings_.advance(stretches, cancel);
    std::erase_if(feeds, [this](const Feed& feed) { return !embeddings_.is_prepared(stretch_of(feed)); });
}

void Stepper::launch(std::span<const Feed> feeds, const std::atomic<bool>* cancel) {
    const bool has_images = std::ranges::any_of(feeds, [](const Feed& feed) { return !feed.images.empty(); });
    step_.runs.clear();
    step_.tokens.clear();
    step_.positions.clear();
    step_.embeddings.clear();
    guessed_rows_.clear();
    for (const Feed& feed : feeds) {
        embeddings_.prepare(stretch_of(feed), cancel);
        const int length = static_cast<int>(feed.tokens.size());
        step_.runs.push_back({.slot = feed.slot,
                              .start = feed.start,
                              .length = length,
                              .outputs = feed.outputs,
                              .pages = feed.pages,
                              .sampling = feed.sampling,
                              .steering = feed.steering,
                              .expiring = feed.expiring,
                              .drafts = feed.drafts,
                              .ahead = feed.ahead,
                              .follows = feed.follows,
                              .guesses_common = feed.guesses_common});
        for (int index = feed.start; index < feed.start + length; ++index) {
            const float* cell = embeddings_.of(feed.slot, index);
            step_.tokens.push_back(cell ? 0 : feed.tokens[index - feed.start]);
            if (!has_images) continue;
            step_.positions.push_back(rotary_position(feed.images, index));
            step_.embeddings.push_back(cell);
        }
    }
    program_->run(step_, cancel);
}

std::span<const int> Stepper::collect() {
    sampled_rows_.resize(step_.outputs());
    program_->read(sampled_, sampled_rows_);
    drawn_.assign(sampled_rows_.size(), 0);
    int outputs_end = 0, tokens_end = 0;
    for (const Run& run : step_.runs) {
        outputs_end += run.outputs;
        tokens_end += run.length;
        for (int later = run.draws() - 1; later >= 0; --later) {
            const int row = outputs_end - 1 - later;
            drawn_[row] = static_cast<int>(sampled_rows_[row]);
            if (later > 0 && drawn_[row] != step_.tokens[tokens_end - later]) break;
        }
    }
    guessed_rows_.resize(std::ranges::count_if(step_.runs, [](const Run& run) { return run.ahead > 0; }) * kMostAhead);
    if (!guessed_rows_.empty()) program_->read(drafting_.guesses, guessed_rows_);
    return drawn_;
}

std::vector<int> Stepper::guesses(int slot) const {
    auto row = guessed_rows_.begin();
    for (const Run& run : step_.runs) {
        if (run.ahead == 0 || row == guessed_rows_.end()) continue;
        if (run.slot == slot) return {row, row + run.ahead};
        row += kMostAhead;
    }
    return {};
}

std::vector<float> Stepper::logits() const {
    std::vector<float> rows(static_cast<size_t>(step_.outputs()) * vocabulary());
    program_->read(logits_, rows);
    return rows;
}

void Stepper::report_non_finite() const {
    const Device& device = program_->device();
    throw Error(Status::device, "the model's logits on {} are NaN or infinite; {}", device.name(),
                device.kind == Device::scalar
                    ? "its weights are probably damaged, so download it again"
                    : text("if they are with {} too, its weights are probably damaged", setting(Setting::precise)));
}

}  // namespace kerf
