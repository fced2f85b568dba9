// HostProgram's part in speculation: logging a step's drafts, taking them back, and the ops around a draft pass.
#include <algorithm>

#include "base/error.h"
#include "ggml/exec/host_program.h"
#include "ggml/scalar/choice.h"

namespace kerf {

float* HostProgram::draft_log(StateId state, int draft) const {
    return reinterpret_cast<float*>(state_memory_.data() + log_offsets_[state]) +
           draft * graph().states[state].floats_per_draft;
}

DeltaInputs HostProgram::inputs(const op::GatedDelta& op) const {
    return {
        .qkv = data(op.qkv), .b = data(op.b), .a = data(op.a), .qkv_stride = width(op.qkv), .gate_stride = width(op.b)};
}

// A logged row is qkv, b and a, side by side.
void HostProgram::log_drafts(const op::GatedDelta& op, const Step& step) const {
    float* log = draft_log(op.state, 0);
    int64_t run_end = 0;
    for (const Run& run : step.runs) {
        run_end += run.length;
        for (int64_t row = run_end - run.drafts; row < run_end; ++row)
            for (const ValueId value : {op.qkv, op.b, op.a})
                log = std::copy_n(data(value) + row * width(value), width(value), log);
    }
}

// The logged rows, and then the history, are consecutive inputs. The new history begins `kept` rows into those.
void HostProgram::restore_history(StateId state, const Run& run, int first_draft, int kept) const {
    const int64_t width = graph().states[state].floats_per_draft;
    float* const rows = stored_state(state, run.slot);
    for (int row = graph().states[state].past_rows - 1; row >= 0; --row) {
        const int from = kept + row;
        std::copy_n(from < run.drafts ? draft_log(state, first_draft + from) : rows + (from - run.drafts) * width,
                    width, rows + row * width);
    }
}

// Keys and values need nothing: a ring has room beyond its window, and no token sees a later position.
void HostProgram::keep_drafts(const Step& step, std::span<const int> kept) {
    KERF_ASSERT(kept.size() == step.runs.size());
    int first_draft = 0;
    for (size_t index = 0; index < kept.size(); ++index) {
        const Run& run = step.runs[index];
        KERF_ASSERT(kept[index] >= 0 && kept[index] <= run.drafts);
        for (StateId state = 0; kept[index] < run.drafts && state < std::ssize(graph().states); ++state)
            restore_history(state, run, first_draft, kept[index]);
        for (size_t at = 0; kept[index] > 0 && at < graph().ops.size(); ++at) {
            const auto* delta = std::get_if<op::GatedDelta>(&graph().ops[at]);
            if (!delta) continue;
            const float* log = draft_log(delta->state, first_draft);
            const auto stride = static_cast<int>(graph().states[delta->state].floats_per_draft);
            const DeltaInputs logged{.qkv = log,
                                     .b = log + width(delta->qkv),
                                     .a = log + width(delta->qkv) + width(delta->b),
                                     .qkv_stride = stride,
                                     .gate_stride = stride};
            replay(at, logged, kept[index], stored_state(delta->state, run.slot));
        }
        first_draft += run.drafts;
    }
    for (NgramReader& reader : ngrams_) reader.keep_drafts(step, kept);
}

void HostProgram::compute(const op::PreviousRow& op, const Step& step) const {
    const int64_t size = width(op.x);
    const float* x = data(op.x);
    float *out = data(op.out), *log = draft_log(op.state, 0);
    for (const Run& run : step.runs) {
        float* const last = recurrent_state(op.state, run);
        out = std::copy_n(x, (run.length - 1) * size, std::copy_n(last, size, out));
        x += run.length * size;
        std::copy_n(x - size, size, last);
        log = std::copy(out - run.drafts * size, out, log);
    }
}

void HostProgram::advance_draft(size_t run, int token, int positions) {
    const size_t length = draft_step_.runs[run].length, first = run * length;  // all runs are equally long
    draft_step_.tokens[first] = std::max(token, 0);  // the engine hears of logits that are not finite from the draws
    draft_step_.runs[run].start += positions;
    if (draft_step_.positions.empty()) return;
    for (Position& position : std::span(draft_step_.positions).subspan(first, length))
        for (int& along_axis : position) along_axis += positions;
}

void HostProgram::compute(const op::BeginDraft& op, const Step& step) {
    const int64_t size = op.hidden == kNoValue ? 0 : width(op.hidden);
    int outputs_end = 0, tokens_end = 0, drafting = 0;
    for (const Run& run : step.runs) {
        outputs_end += run.outputs;
        tokens_end += run.length;
        if (run.ahead == 0) continue;
        const auto drawn = [&](int i) { return static_cast<int>(data(op.sampled)[outputs_end - run.draws() + i]); };
        const int first_row = tokens_end - run.draws();
        int right = 0;
        while (right < run.drafts && drawn(right) == step.tokens[first_row + right + 1]) ++right;
        if (size) std::copy_n(data(op.hidden) + (first_row + right) * size, size, data(op.out) + drafting * size);
        advance_draft(drafting++, run.follows >= 0 ? run.follows : drawn(right), right);
    }
}

void HostProgram::compute(const op::EndDraft& op, const Step& step) {
    const size_t vocabulary = width(op.logits);
    std::ranges::copy(floats(op.hidden, step), data(op.carried));
    for (size_t index = 0; index < step.runs.size(); ++index) {
        const Run& run = step.runs[index];
        const int token = scalar::sample({data(op.logits) + index * vocabulary, vocabulary}, run.sampling, run.start,
                                         history(run.slot), {});
        advance_draft(index, token, 1);
        data(op.out)[index * kMostAhead + draft_passes_] = static_cast<float>(draft_step_.tokens[index]);
    }
}

}  // namespace kerf
