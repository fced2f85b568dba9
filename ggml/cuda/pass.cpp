#include "ggml/cuda/pass.h"

#include <algorithm>

#include "base/numeric.h"
#include "base/setting.h"
#include "ggml/cuda/link/transport.h"
#include "ggml/cuda/recurrent/kernels.h"
#include "ggml/cuda/sample.h"
#include "ggml/cuda/slice.h"
#include "ggml/multi/link.h"

namespace kerf::cuda {
namespace {

void run(Pass& pass, const op::Embed& op) {
    launch_embed(pass.stream, pass.storage.matrix({op.table}), op.first, pass.view.tokens, pass.storage.value(op.ids),
                 pass.rows(op.out) * (pass.width(op.out) / op.table->inputs()), pass.storage.value(op.out));
    if (op.first == 0) copy_embeddings(pass, op.out);
}

// A kernel fetches the rows from pinned memory. A copy would do as well, but the next kernel could not overlap with it.
void fetch_looked_up(Pass& pass, ValueId out) {
    if (pass.stream.dry) return;
    const int width = pass.width(out);
    launch_slice(pass.stream, pass.storage.looked_up(out) + int64_t{pass.first_looked_up} * width, pass.rows(out),
                 width, width, pass.storage.value(out));
}

void run(Pass& pass, const op::Lookup& op) { fetch_looked_up(pass, op.out); }
void run(Pass& pass, const op::EmbedNgrams& op) { fetch_looked_up(pass, op.out); }

void run(Pass& pass, const op::Slice& op) {
    launch_slice(pass.stream, pass.storage.value(op.x) + op.first, pass.rows(op.x), pass.width(op.x),
                 pass.width(op.out), pass.storage.value(op.out));
}

void run(Pass& pass, const op::RmsNorm& op) {
    launch_evaluate(pass.stream, {pass.storage.value(op.x), pass.width(op.x), pass.norm(op.norm)}, pass.rows(op.x),
                    pass.storage.value(op.out));
}

void run(Pass& pass, const op::Gate& op) {
    const Input input{pass.storage.value(op.x), pass.width(op.x), {}, pass.storage.value(op.gate), op.gating};
    launch_evaluate(pass.stream, input, pass.rows(op.x), pass.storage.value(op.out));
}

void run(Pass& pass, const op::Add& op) {
    const Storage& storage = pass.storage;
    const float *a = storage.value(op.a), *b = storage.value(op.b);
    const int rows = pass.rows(op.a), width = pass.width(op.a);
    if (op.plain()) return launch_add(pass.stream, a, b, int64_t{rows} * width, storage.value(op.out));
    const SumArgs args{
        {a, b}, {pass.norm(op.a_norm), pass.norm(op.b_norm)}, storage.constant(op.scale), width, storage.value(op.out)};
    launch_normalized_sum(pass.stream, args, rows);
}

void run(Pass& pass, const op::Pointwise& op) {
    launch_pointwise(pass.stream, pass.storage.value(op.x), int64_t{pass.rows(op.x)} * pass.width(op.x), op.curve,
                     pass.storage.value(op.out));
}

void run(Pass& pass, const op::Rope& op) {
    launch_rope(pass.stream, pass.storage.value(op.x), pass.view.tokens, pass.rows(op.x), pass.width(op.x), op.head_dim,
                pass.rotary(op.rotary), pass.storage.value(op.out));
}

void run(Pass& pass, const op::CausalConv& op) {
    launch_convolution(pass.stream, pass.storage.value(op.x), pass.conv(op.conv), pass.width(op.x), pass.runs(),
                       pass.storage.value(op.out));
}

void run(Pass& pass, const op::SelectOutputs& op) {
    launch_select_rows(pass.stream, pass.storage.value(op.x), pass.view.outputs, pass.rows(op.out), pass.width(op.x),
                       pass.storage.value(op.out));
}

void run(Pass& pass, const op::Sample& op) { sample(pass, op.logits, pass.storage.value(op.out), true); }

void run(Pass& pass, const op::PreviousRow& op) {
    const ConvView state{.history = pass.storage.recurrent_state(op.state), .log = pass.storage.draft_log(op.state)};
    launch_previous_row(pass.stream, pass.storage.value(op.x), state, pass.width(op.x), pass.view.tokens,
                        pass.rows(op.x), pass.storage.value(op.out));
}

void run(Pass& pass, const op::AllReduce& op) {
    if (pass.stream.dry) return;
    const Storage& storage = pass.storage;
    pass.transport->all_reduce({op.rank.index, pass.stream, pass.spins}, pass.result(op.x), storage.value(op.residual),
                               int64_t{pass.rows(op.out)} * pass.width(op.out), storage.value(op.out));
}

void run(Pass& pass, const op::Gather& op) {
    if (pass.stream.dry) return;
    pass.transport->gather({op.rank.index, pass.stream, pass.spins}, pass.storage.value(op.x), pass.rows(op.x),
                           pass.storage.value(op.out));
}

// A mailbox's server is always the CPU.
void run(Pass& /*pass*/, const op::Collect& /*op*/) { KERF_ASSERT(false); }
void run(Pass& /*pass*/, const op::Answer& /*op*/) { KERF_ASSERT(false); }

}  // namespace

void sample(Pass& pass, ValueId logits, float* out, bool records) {
    const int vocabulary = logits == pass.short_logits ? kCommonTokens : pass.width(logits);
    const uint64_t draws = pass.shape().draws();
    const SampleArgs args{.logits = pass.storage.value(logits),
                          .vocabulary = vocabulary,
                          .step = pass.view,
                          .history = pass.storage.history(),
                          .history_width = pass.width(logits),
                          .adjusted = pass.scratch<float>(draws * vocabulary),
                          .chunks = pass.scratch<ChunkBest>(draws * ceil_div(vocabulary, kSampleChunk)),
                          .out = out,
                          .steering = pass.steering,
                          .records = records};
    launch_sample(pass.stream, args, pass.shape());
}

RotaryView Pass::rotary(const Rotary& rotary) const {
    RotaryView turns{storage.constant(rotary.frequencies), rotary ? rotary.frequencies->size : 0, rotary.magnitude};
    if (rotary.axes.size() > kAxisPairs)
        throw Error(Status::unsupported, "the GPU's RoPE takes axes for up to {} pairs, not {}; use {}", kAxisPairs,
                    rotary.axes.size(), setting(Setting::devices, "cpu"));
    for (size_t pair = 0; pair < rotary.axes.size(); ++pair)
        turns.axes[pair / 16] |= uint32_t{rotary.axes[pair]} << pair % 16 * 2;
    return turns;
}

bool Pass::starts_early() const {
    if (!stream.overlap || current == 0) return false;
    const Op& before = program.graph().ops[current - 1];
    return !std::holds_alternative<op::Linear>(before) && !std::holds_alternative<op::Experts>(before) &&
           !std::holds_alternative<op::AllReduce>(before);
}

Upcoming Pass::upcoming(int blocks) const {
    // About as long as the memory would be idle. More gets in the way of the activations. Between two products of
    // several tokens, a kernel prepares the input.
    const std::vector<Op>& ops = program.graph().ops;
    const auto is_linear = [&](size_t i) { return i < ops.size() && std::holds_alternative<op::Linear>(ops[i]); };
    const bool prepares = shape().tokens > 1 && is_linear(current) && is_linear(current + 1);
    const double seconds = !stream.overlap ? 0.6e-6 : prepares ? 2.2e-6 : 1.5e-6;
    for (size_t i = current + 1; i < ops.size() && !std::holds_alternative<op::Experts>(ops[i]); ++i) {
        const auto* linear = std::get_if<op::Linear>(&ops[i]);
        const auto* read = std::get_if<op::ReadStreams>(&ops[i]);
        if (!linear && !read) continue;
        const Matrix matrix = storage.matrix(linear ? linear->parts[0].projection : read->mixer.down);
        const int tiles =
            std::min(matrix.tile_count(), static_cast<int>(seconds * device().bandwidth) / matrix.tile_bytes);
        const int bytes = tiles * matrix.tile_bytes;
        return {matrix.tiles, bytes, round_up(ceil_div(bytes, blocks), 128)};
    }
    return {};
}

bool Pass::ranks_are_alike() const {
    const auto is_like_this = [&own = device()](const Device& card) {
        return card.model == own.model && card.architecture == own.architecture &&
               card.multiprocessors == own.multiprocessors && card.shared_memory == own.shared_memory;
    };
    return !link || std::ranges::all_of(link->devices(), is_like_this);
}

bool Pass::fetches_experts() const {
    const RemoteExperts& remote = storage.remote_experts();
    return remote.streams() && shape().tokens > remote.mailed_tokens();
}

uint8_t* Pass::take_scratch(uint64_t bytes) {
    uint8_t* memory = storage.op_scratch() + scratch_used;
    scratch_used += round_up(bytes, kAlignment);
    scratch_peak = std::max(scratch_peak, scratch_used);
    KERF_ASSERT(stream.dry || scratch_used <= storage.op_scratch_bytes());
    return memory;
}

void Pass::launch(size_t index) {
    const Op& op = program.graph().ops[index];
    const ScratchScope scope(*this);
    current = index;
    declined.clear();
    if (index == 0 && fetches_experts() && !stream.dry) storage.remote_experts().start_step(stream.handle);
    const std::vector<ValueId> outputs = outputs_of(op);
    if (rows(outputs.empty() ? inputs_of(op)[0] : outputs[0]) == 0) return;
    std::visit([&](const auto& typed) { run(*this, typed); }, op);
    if (!stream.dry) check(cudaGetLastError(), "launching a kernel");
}

}  // namespace kerf::cuda
