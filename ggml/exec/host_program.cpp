#include "ggml/exec/host_program.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "ggml/exec/lookup.h"
#include "ggml/multi/host_transport.h"
#include "ggml/multi/mailbox.h"
#include "ggml/scalar/choice.h"
#include "ggml/scalar/kernels.h"

namespace kerf {

HostProgram::HostProgram(Graph source, Device device, const Capacity& capacity)
    : Program(std::move(source), std::move(device), capacity),
      values_(plan_memory(graph(), capacity)),
      history_width_(sampled_width()),
      ngrams_(NgramReader::all_of(graph(), capacity.slots)) {
    for (const ConstantPtr& constant : graph().constants())
        constant_offsets_[constant] = constants_.add(constant->size * sizeof(float));
    for (const State& state : graph().states) {
        state_offsets_.push_back(states_.add(state.floats * capacity.slots * sizeof(float)));
        log_offsets_.push_back(states_.add(state.floats_per_draft * capacity.drafts * sizeof(float)));
    }
    history_offset_ = states_.add(sizeof(uint16_t) * history_width_ * capacity.slots);
}

Footprint HostProgram::shared_footprint() const { return {constants_.size(), states_.size(), values_.size}; }

void HostProgram::load_shared() {
    pool_ = std::make_unique<ThreadPool>(device().threads);
    value_memory_ = HostMemory(values_.size);
    constant_memory_ = HostMemory(constants_.size());
    state_memory_ = HostMemory(states_.size());
    for (const auto& [constant, offset] : constant_offsets_) {
        const std::vector<float> values = constant->read();
        KERF_ASSERT(values.size() == static_cast<size_t>(constant->size));
        std::copy(values.begin(), values.end(), reinterpret_cast<float*>(constant_memory_.data() + offset));
    }
    for (const Op& op : graph().ops) {
        if (const auto* reduce = std::get_if<op::AllReduce>(&op)) transport_ = &HostTransport::of(*reduce->rank.link);
        if (const auto* gather = std::get_if<op::Gather>(&op)) transport_ = &HostTransport::of(*gather->rank.link);
    }
}

float* HostProgram::data(ValueId value) const {
    return value == kNoValue ? nullptr : reinterpret_cast<float*>(value_memory_.data() + values_.offsets[value]);
}

const float* HostProgram::data(const ConstantPtr& constant) const {
    return constant ? reinterpret_cast<float*>(constant_memory_.data() + constant_offsets_.at(constant)) : nullptr;
}

int HostProgram::rows(ValueId value, const Step& step) const {
    return graph().values[value].rows == Rows::tokens ? static_cast<int>(step.tokens.size()) : step.outputs();
}

std::span<float> HostProgram::floats(ValueId value, const Step& step) const {
    if (value == kNoValue) return {};
    return {data(value), static_cast<size_t>(rows(value, step)) * width(value)};
}

void HostProgram::execute(const Step& step) {
    const auto run_ops = [this](size_t first, size_t end, const Step& of) {
        for (size_t i = first; i < end; ++i) {
            throw_if_cancelled();
            if (!op_seconds() || i >= op_seconds()->size()) {
                run_op(i, of);
                continue;
            }
            const auto start = std::chrono::steady_clock::now();
            run_op(i, of);
            (*op_seconds())[i] += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        }
    };
    run_ops(op_range().first, op_range().end, step);
    if (!plan_draft_pass(step, draft_step_)) return;
    run_op(op_range().end, step);
    for (draft_passes_ = 0; draft_passes_ < (graph().drafts_blocks() ? 1 : step.ahead()); ++draft_passes_)
        run_ops(op_range().end + 1, graph().ops.size(), draft_step_);
}

float* HostProgram::stored_state(StateId state, int slot) const {
    return reinterpret_cast<float*>(state_memory_.data() + state_offsets_[state]) + slot * graph().states[state].floats;
}

float* HostProgram::recurrent_state(StateId state, const Run& run) const {
    float* values = stored_state(state, run.slot);
    if (run.start == 0) std::fill_n(values, graph().states[state].floats, 0.0F);
    return values;
}

std::vector<StateArray> HostProgram::recurrent_arrays() const {
    std::vector<StateArray> arrays;
    arrays.reserve(state_offsets_.size() + ngrams_.size());
    for (size_t id = 0; id < state_offsets_.size(); ++id) {
        const State& state = graph().states[id];
        uint8_t* const first = state_memory_.data() + state_offsets_[id];
        arrays.push_back(state.kind == State::block_keys
                             ? ring_array(state, first)
                             : StateArray{StateOf::slot, first, state.floats * sizeof(float)});
    }
    for (const NgramReader& reader : ngrams_) arrays.push_back(reader.state_array());
    return arrays;
}

uint16_t* HostProgram::history(int slot) const {
    return reinterpret_cast<uint16_t*>(state_memory_.data() + history_offset_) + int64_t{slot} * history_width_;
}

void HostProgram::write(ValueId value, std::span<const float> rows) {
    check_transfer(value, rows.size());
    std::copy(rows.begin(), rows.end(), data(value));
}

void HostProgram::read(ValueId value, std::span<float> rows) {
    check_transfer(value, rows.size());
    std::copy_n(data(value), rows.size(), rows.begin());
}

void HostProgram::write_history(int slot, std::span<const uint16_t> entries) {
    KERF_ASSERT(slot >= 0 && slot < capacity().slots && entries.size() == static_cast<size_t>(history_width_));
    std::copy(entries.begin(), entries.end(), history(slot));
}

void HostProgram::compute(const op::Lookup& op, const Step& step) const {
    look_up(*op.table, step.tokens, data(op.out), pool());
}

void HostProgram::compute(const op::Slice& op, const Step& step) const {
    for (int64_t row = 0; row < rows(op.x, step); ++row)
        std::copy_n(data(op.x) + row * width(op.x) + op.first, width(op.out), data(op.out) + row * width(op.out));
}

void HostProgram::compute(const op::Route& op, const Step& step) const {
    const size_t experts = width(op.logits), count = op.count;
    for (int row = 0; row < rows(op.logits, step); ++row)
        scalar::route({data(op.logits) + row * experts, experts}, op.renormalize, {data(op.ids) + row * count, count},
                      {data(op.weights) + row * count, count});
}

void HostProgram::compute(const op::SelectOutputs& op, const Step& step) const {
    const int64_t row = width(op.x);
    const float* end = data(op.x);
    float* out = data(op.out);
    for (const Run& run : step.runs) {
        end += run.length * row;
        out = std::copy(end - run.outputs * row, end, out);
    }
}

void HostProgram::compute(const op::Sample& op, const Step& step) const {
    int outputs_end = 0, tokens_end = 0;
    for (const Run& run : step.runs) {
        outputs_end += run.outputs;
        tokens_end += run.length;
        if (run.outputs == 0) continue;
        draw(op, run, outputs_end - run.draws(), std::span(step.tokens).first(tokens_end).last(run.draws() - 1));
    }
}

void HostProgram::draw(const op::Sample& op, const Run& run, int first_row, std::span<const int> drafts) const {
    const size_t vocabulary = width(op.logits), words = mask_words(width(op.logits));
    const auto& [biases, masks] = run.steering;
    std::vector<uint32_t> mask(masks ? words * run.draws() : 0);
    if (masks) masks->fill(drafts, mask);
    for (int i = 0; i < run.draws(); ++i) {
        const DrawSteering steering{biases.data(), static_cast<int>(biases.size()), masks ? &mask[i * words] : nullptr};
        const int token = scalar::sample({data(op.logits) + (first_row + i) * vocabulary, vocabulary}, run.sampling,
                                         run.start + run.length - run.draws() + i, history(run.slot), steering);
        data(op.out)[first_row + i] = static_cast<float>(token);
        if (token == kNonFiniteLogits) return;
        if (run.sampling.penalizes()) record_draw(history(run.slot), token, run.expiring_at(i));
        if (i < std::ssize(drafts) && token != drafts[i]) return;
    }
}

void HostProgram::compute(const op::AllReduce& op, const Step& step) const {
    const std::span<float> out = floats(op.out, step), residual = floats(op.residual, step);
    transport_->sum(op.rank.index, floats(op.x, step), out);
    for (size_t i = 0; i < residual.size(); ++i) out[i] += residual[i];
}

void HostProgram::compute(const op::Gather& op, const Step& step) const {
    transport_->share(op.rank.index, floats(op.x, step), [&](HostTransport::Parts parts) {
        float* out = data(op.out);
        for (int64_t row = 0; out && row < rows(op.x, step); ++row)
            for (size_t rank = 0; rank < parts.size(); ++rank)
                out = std::copy_n(parts[rank].data() + row * op.widths[rank], op.widths[rank], out);
    });
}

void HostProgram::compute(const op::Collect& op, const Step& step) const {
    const Mailbox::Fields& mail = op.ticket.mailbox->fields();
    op.ticket.mailbox->await(mail.asked, op.ticket.number);
    for (const auto& [from, value] : {std::pair{mail.x, op.x}, {mail.ids, op.ids}, {mail.weights, op.weights}})
        std::copy_n(from, floats(value, step).size(), data(value));
}

void HostProgram::compute(const op::Answer& op, const Step& step) const {
    const Mailbox::Fields& mail = op.ticket.mailbox->fields();
    std::ranges::copy(floats(op.x, step), mail.result);
    Mailbox::raise(mail.answered, op.ticket.number);
}

void HostProgram::compute(const op::LayerNorm& op, const Step& step) const {
    const int64_t size = width(op.x);
    pool().for_each_in_shares(rows(op.x, step), [&](int row, int /*thread*/) {
        scalar::layer_norm(data(op.x) + row * size, data(op.norm.gain), data(op.norm.bias), width(op.x), op.norm.eps,
                           data(op.out) + row * size);
    });
}

void HostProgram::compute(const op::Pointwise& op, const Step& step) const {
    constexpr size_t kPiece = 4096;  // one row of logits is work for every thread
    const std::span<const float> x = floats(op.x, step);
    float* const out = data(op.out);
    pool().for_each_in_shares(static_cast<int>((x.size() + kPiece - 1) / kPiece), [&](int piece, int /*thread*/) {
        const size_t first = piece * kPiece;
        std::ranges::transform(x.subspan(first, std::min(kPiece, x.size() - first)), out + first, op.curve);
    });
}

void HostProgram::compute(const op::EmbedNgrams& op, const Step& step) {
    std::ranges::find(ngrams_, op.out, &NgramReader::value)->read(step, pool(), data(op.out));
}

void HostProgram::compute(const op::JoinRows& op, const Step& step) const {
    KERF_ASSERT(floats(op.x, step).size() == floats(op.out, step).size());
    std::ranges::copy(floats(op.x, step), data(op.out));
}

}  // namespace kerf
