#include "ggml/check/timing.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ggml/check/random_weights.h"
#include "ggml/check/trial.h"

namespace kerf {
namespace {

constexpr WeightType kQ4K{Codes::int4, Scales::two_level, Offsets::minimum, 32};

// Every row is the same, since making random ones would take longer than the timing.
class RepeatedRow : public Weight {
public:
    RepeatedRow(int rows, int cols) : Weight("timing", kQ4K, {rows, cols, cols}), row_(Random(1).rows(kQ4K, 1, cols)) {}

    void read(int /*first*/, int count, WeightRows& out) const override {
        out.reset(type(), count, cols());
        for (int row = 0; row < count; ++row) out.copy_rows(row_, 0, 1, row);
    }

private:
    WeightRows row_;
};

struct Mlps {
    int count, width, hidden;
};

std::vector<StepSpeed> time_mlps(const Device& device, const Mlps& mlps, const std::vector<int>& steps, int repeats) {
    Random random(2);
    Graph graph;
    const Tensor first = input(graph, mlps.width);
    const auto times = [](Tensor x, int rows) { return linear(x, {std::make_shared<RepeatedRow>(rows, x.width())}); };
    Tensor x = first;
    for (int layer = 0; layer < mlps.count; ++layer) {
        const Tensor normed = rms_norm(x, random.norm(mlps.width));
        const Tensor gate = times(normed, mlps.hidden), up = times(normed, mlps.hidden);
        x = x + times(gated({Gating::swiglu}, gate, up), mlps.width);
    }
    output(x);
    const Trial trial(steps);
    const std::unique_ptr<Program> program = compile(graph, device, trial.capacity());
    program->load({});
    program->write(first.id, random.normals(size_t{1} * trial.capacity().tokens * mlps.width));
    const auto bytes = static_cast<double>(program->footprint().weights);
    const double weights = 3.0 * mlps.count * mlps.width * mlps.hidden;
    std::vector<StepSpeed> speeds;
    for (const double seconds : trial.seconds(*program, repeats)) {
        const int tokens = steps[speeds.size()];
        speeds.push_back({.tokens = tokens,
                          .bytes_per_second = bytes / seconds,
                          .multiply_adds_per_second = tokens * weights / seconds});
    }
    return speeds;
}

}  // namespace

std::vector<StepSpeed> time_products(const Device& device, const std::vector<int>& steps) {
    if (device.kind == Device::cuda) return time_mlps(device, {.count = 8, .width = 4096, .hidden = 12288}, steps, 10);
    return time_mlps(device, {.count = 4, .width = 2048, .hidden = 8192}, steps, 2);
}

double cpu_multiply_adds_per_second(const Device& cpu) {
    static std::mutex mutex;
    static std::map<int, double> by_threads;  // so that a process's plans agree with each other
    const std::lock_guard lock(mutex);
    double& rate = by_threads[cpu.threads];
    if (rate == 0)
        rate = time_mlps(cpu, {.count = 1, .width = 2048, .hidden = 2048}, {8}, 5)[0].multiply_adds_per_second;
    return rate;
}

}  // namespace kerf
