// One trip through the graph, in which each op chooses its kernels and launches them. The same code runs dry to find
// how much scratch a step takes and which kernels it uses, so the plan cannot disagree with the run.
#pragma once

#include <unordered_set>

#include "base/error.h"
#include "ggml/cuda/device/cublas.h"
#include "ggml/cuda/step_buffer.h"
#include "ggml/cuda/storage.h"

namespace kerf::cuda {

class CardTransport;

struct Pass {
    const Program& program;
    const Storage& storage;
    const StepBuffer& buffer;
    const Step* step;  // null when the launches are to serve every step of the buffer's shape
    StepView view;
    Stream stream;
    bool has_cublas = false;
    const Cublas* cublas = nullptr;      // null in a dry run
    const Link* link = nullptr;          // if the program is a rank of a tensor split
    CardTransport* transport = nullptr;  // of such a rank, once it is loaded
    bool spins = false;                  // its kernels wait for the other ranks themselves

    const std::unordered_set<ValueId>* watched = nullptr;  // see watched_parts.h
    float* watched_place = nullptr;

    const DrawSteering* steering = nullptr;  // as in SampleArgs
    bool drafts = false;                     // it is a draft pass, whose positions only the card knows
    StepView trunk{};                        // for op::BeginDraft: the step that the draft pass follows

    // If set, these logits of a draft pass are for the first kCommonTokens alone, and their rows are that wide.
    ValueId short_logits = kNoValue;

    size_t end = 0;           // the op before which the step stops
    int first_looked_up = 0;  // the row of its first token in Storage::looked_up

    size_t current = 0;                           // the op that is being launched
    uint64_t scratch_used = 0, scratch_peak = 0;  // by the current op, and by any
    std::string declined;                         // why the GEMV declined the current op, if it did

    const Device& device() const { return program.device(); }
    const StepShape& shape() const { return buffer.shape(); }
    int width(ValueId value) const { return program.graph().values[value].width; }
    int rows(ValueId value) const {
        return program.graph().values[value].rows == Rows::tokens ? shape().tokens : shape().outputs;
    }
    RunList runs() const {
        return {.runs = view.runs, .count = shape().runs, .tokens = shape().tokens, .longest = shape().longest_run};
    }

    // Whether the current op's first kernel finds room beside the one before, and so starts well before its input is
    // ready.
    bool starts_early() const;

    // The place of an op's result, which is the value's own unless an exchange is watching for it.
    float* result(ValueId value) const {
        return watched && watched->contains(value) ? watched_place : storage.value(value);
    }

    // The first weights that a later op reads, to be prefetched by `blocks` blocks.
    Upcoming upcoming(int blocks) const;

    // Whether the step brings the experts that are in RAM to the card, instead of using the mail.
    bool fetches_experts() const;

    // True unless it is a rank of a tensor split whose cards differ in kind, and so in the order of their sums.
    bool ranks_are_alike() const;

    NormView norm(const Norm& norm) const {
        return {storage.constant(norm.gain), norm ? norm.gain->size : 0, norm.eps};
    }
    RotaryView rotary(const Rotary& rotary) const;
    ConvView conv(const Convolution& conv) const {
        if (!conv) return {};
        return {.taps = storage.constant(conv.taps),
                .history = storage.recurrent_state(conv.state),
                .length = conv.length,
                .log = storage.draft_log(conv.state)};
    }

    // Memory that lasts until the op ends, or until the innermost ScratchScope does.
    template <class T>
    T* scratch(uint64_t count) {
        return reinterpret_cast<T*>(take_scratch(count * sizeof(T)));
    }

    // Op number `index` of the graph. Ops are launched in order.
    void launch(size_t index);

private:
    uint8_t* take_scratch(uint64_t bytes);
};

class ScratchScope {
public:
    explicit ScratchScope(Pass& pass) : pass_(pass), mark_(pass.scratch_used) {}
    ScratchScope(const ScratchScope&) = delete;
    ScratchScope& operator=(const ScratchScope&) = delete;
    ~ScratchScope() { pass_.scratch_used = mark_; }

private:
    Pass& pass_;
    uint64_t mark_;
};

void run(Pass& pass, const op::Linear& op);
void run(Pass& pass, const op::Route& op);
void run(Pass& pass, const op::Experts& op);
void run(Pass& pass, const op::Attention& op);
void run(Pass& pass, const op::GatedDelta& op);
void run(Pass& pass, const op::LayerNorm& op);
void run(Pass& pass, const op::FullAttention& op);
void run(Pass& pass, const op::JoinRows& op);
void run(Pass& pass, const op::BeginDraft& op);
void run(Pass& pass, const op::EndDraft& op);
void run(Pass& pass, const op::BlockConv& op);
void run(Pass& pass, const op::Candidates& op);
void run(Pass& pass, const op::EndBlock& op);
void run(Pass& pass, const op::SelectBlocks& op);
void run(Pass& pass, const op::WriteStreams& op);
void run(Pass& pass, const op::ReadStreams& op);
void run(Pass& pass, const op::ProjectStreams& op);
void run(Pass& pass, const op::GateStreams& op);

// An op::Attention that is sparse.
void attend_to_selected(Pass& pass, const op::Attention& op, const AttentionArgs& common);

// Makes the step's draws, into their outputs' rows of `out`. `records` has the penalties count them.
void sample(Pass& pass, ValueId logits, float* out, bool records);

// Program::keep_drafts.
void keep_drafts(const Graph& graph, const Storage& storage, const Stream& stream, const Step& step,
                 std::span<const int> kept);

// Writes the step's own embeddings over those rows of the value.
void copy_embeddings(const Pass& pass, ValueId embedded);

}  // namespace kerf::cuda
