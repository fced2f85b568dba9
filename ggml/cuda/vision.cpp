// The ops of a vision tower, and the way of its results into the dequantizer.
#include "ggml/cuda/pass.h"

namespace kerf::cuda {
namespace {

void copy_floats(const Pass& pass, float* to, const float* from, size_t count) {
    if (pass.stream.dry) return;
    check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, pass.stream.handle), "copying an image");
}

}  // namespace

void run(Pass& pass, const op::LayerNorm& op) {
    const Storage& storage = pass.storage;
    launch_layer_norm(pass.stream, storage.value(op.x), {storage.constant(op.norm.gain), pass.width(op.x), op.norm.eps},
                      storage.constant(op.norm.bias), pass.rows(op.x), storage.value(op.out));
}

void run(Pass& pass, const op::JoinRows& op) {
    const int floats = pass.width(op.x);
    copy_floats(pass, pass.storage.value(op.out), pass.storage.value(op.x),
                static_cast<size_t>(pass.rows(op.x)) * floats);
}

void copy_embeddings(const Pass& pass, ValueId embedded) {
    if (!pass.step) return;
    const std::vector<const float*>& rows = pass.step->embeddings;
    const size_t width = pass.width(embedded);
    for (size_t first = 0, end = 0; first < rows.size(); first = end) {
        end = first + 1;
        if (!rows[first]) continue;
        while (end < rows.size() && rows[end] == rows[end - 1] + width) ++end;
        copy_floats(pass, pass.storage.value(embedded) + first * width, rows[first], (end - first) * width);
    }
}

}  // namespace kerf::cuda
