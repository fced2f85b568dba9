// The ops on a residual of several streams.
#include <algorithm>

#include "base/setting.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/streams/kernels.h"

namespace kerf::cuda {
namespace {

StreamSum sum_of(const Pass& pass, const op::WriteStreams& op) {
    const Storage& storage = pass.storage;
    return {.x = storage.value(op.x),
            .branch = storage.value(op.branch),
            .gates = storage.value(op.gates),
            .written = storage.value(op.out),
            .streams = pass.width(op.out) / pass.width(op.branch),
            .size = pass.width(op.branch)};
}

StreamSum as_it_is(const Pass& pass, ValueId x, int size) {
    return {.x = pass.storage.value(x), .streams = pass.width(x) / size, .size = size};
}

// Why the two kernels for a few tokens do not take this mixer, or "".
std::string obstacle(const MixerArgs& args) {
    if (args.sum.streams != kMixerStreams || args.sum.size % kSpanCols != 0)
        return text("gemv: a mixer needs {} streams of a multiple of {} columns", kMixerStreams, kSpanCols);
    if (std::max(args.down_warps(), args.up_warps()) > kMostMixerWarps) return "gemv: the mixer is too large";
    for (const Matrix& matrix : {args.lowering[0], args.lowering[1], args.up})
        if (matrix.order || matrix.bias) return "gemv: the mixer has reordered columns or a bias";
    return "";
}

// The product with `up` takes the place of the normalized streams, which are cheaper to make again than to keep.
void mix_by_gemm(Pass& pass, const MixerArgs& args) {
    const int tokens = args.tokens, streams = args.sum.streams, width = streams * args.sum.size, rank = args.up.inputs;
    auto* const wide = pass.scratch<float>(int64_t{tokens} * width);
    auto* const low = pass.scratch<float>(int64_t{tokens} * rank);
    auto* const inverses = pass.scratch<float>(int64_t{tokens} * streams);
    const auto product = [&](const float* x, int inputs, std::vector<GemmPart> parts) {
        const ScratchScope scope(pass);
        multiply(pass, {.input = {x, inputs}, .tokens = tokens, .parts = std::move(parts)});
    };
    std::vector<GemmPart> lowering = {{args.lowering[0], low}};
    if (args.gates) lowering.push_back({args.lowering[1], args.gates});

    launch_normalize_streams(pass.stream, args.sum, args.norm, tokens, inverses, wide);
    product(wide, width, lowering);
    launch_activate_mixer(pass.stream, streams, low, int64_t{tokens} * rank, args.gates,
                          args.gates ? tokens * streams : 0);
    product(low, rank, {{args.up, wide}});
    launch_average_streams(pass.stream, args.sum, args.norm, inverses, wide, tokens, args.out);
}

}  // namespace

void run(Pass& pass, const op::WriteStreams& op) {
    launch_write_streams(pass.stream, sum_of(pass, op), pass.rows(op.out));
}

void run(Pass& pass, const op::ReadStreams& op) {
    // Each rank keeps the streams itself, and chooses experts and blocks of keys by them.
    if (!pass.ranks_are_alike())
        throw Error(Status::unsupported,
                    "a model with several residual streams is split by tensors only over cards of one kind; use {}",
                    setting(Setting::split_mode, "layer"));
    const Storage& storage = pass.storage;
    const StreamMixer& mixer = op.mixer;
    MixerArgs args{
        .sum = op.write ? sum_of(pass, *op.write) : as_it_is(pass, op.x, pass.width(op.out)),
        .norm = pass.norm(mixer.norm),
        .lowering = {storage.matrix(mixer.down), mixer.inject.weight ? storage.matrix(mixer.inject) : Matrix{}},
        .up = storage.matrix(mixer.up),
        .tokens = pass.rows(op.out),
        .out = storage.value(op.out),
        .gates = storage.value(op.gates)};
    pass.declined = obstacle(args);
    if (args.tokens > kGemvTokens || !pass.declined.empty()) return mix_by_gemm(pass, args);
    args.partials = pass.scratch<float>(int64_t{args.tokens} * args.partial_rows() * kSlices);
    args.upcoming = pass.upcoming(args.up_blocks());
    launch_mixer(pass.stream, args);
}

// Each stream of each token is a row of the product.
void run(Pass& pass, const op::ProjectStreams& op) {
    const StreamSum sum = as_it_is(pass, op.x, op.projection.weight->rows());
    const int rows = pass.rows(op.x) * sum.streams;
    auto* const normalized = pass.scratch<float>(int64_t{rows} * sum.size);
    launch_normalize_streams(pass.stream, sum, pass.norm(op.norm), pass.rows(op.x), nullptr, normalized);
    multiply(pass, {.input = {normalized, sum.size},
                    .tokens = rows,
                    .parts = {{pass.storage.matrix(op.projection), pass.storage.value(op.out)}}});
}

void run(Pass& pass, const op::GateStreams& op) {
    const Storage& storage = pass.storage;
    const GateStreamsArgs args{.x = storage.value(op.x),
                               .keys = storage.value(op.keys),
                               .value = storage.value(op.value),
                               .query_norm = pass.norm(op.query_norm),
                               .key_norm = pass.norm(op.key_norm),
                               .norm = pass.norm(op.norm),
                               .streams = pass.width(op.x) / pass.width(op.value),
                               .size = pass.width(op.value),
                               .out = storage.value(op.out),
                               .normalized = storage.value(op.normalized)};
    launch_gate_streams(pass.stream, args, pass.rows(op.x));
}

}  // namespace kerf::cuda
