// Whether odd shapes cost anything on the GPU: the time per weight of a linear layer with a side of 2112 or 2880, over
// that with the nearest multiple of 256.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/exec/program.h"
#include "ggml/graph/ops.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

constexpr int kOtherSide = 4096, kRepeats = 15;
constexpr int kLayers = 48;  // together several times the size of any card's L2
constexpr std::array kTokenCounts = {1, 8, 64, 2048};
constexpr WeightType kType{Codes::int4, Scales::f16, Offsets::none, 64};

// A step's median seconds per weight, for each token count. Each token is a sequence of its own up to eight, as in
// decoding.
std::vector<double> time_per_weight(const Device& card, int rows, int cols) {
    Random random(1);
    const WeightRows values = random.rows(kType, rows, cols);
    Graph graph;
    std::vector<Tensor> inputs;
    Tensor y;
    for (int layer = 0; layer < kLayers; ++layer) {
        inputs.push_back(input(graph, cols));  // one each, or the layers would be joined
        y = linear(inputs.back(), {weight_from_rows("w", values)});
    }
    output(y);
    const int most = kTokenCounts.back();
    const auto program = compile(graph, card, {most, most, 8, most, ceil_div(most, kPageTokens)});
    program->load({});
    const std::vector<float> x = random.normals(static_cast<size_t>(most) * cols);
    for (const Tensor& each : inputs) program->write(each.id, x);

    std::vector<int> pages(ceil_div(most, kPageTokens));
    std::vector<double> times;
    for (const int tokens : kTokenCounts) {
        Step step{{}, std::vector<int>(tokens)};
        for (int slot = 0; slot < (tokens <= 8 ? tokens : 1); ++slot)
            step.runs.push_back({slot, 0, tokens <= 8 ? 1 : tokens, 1, pages});
        std::vector<double> seconds;
        for (int repeat = 0; repeat < kRepeats; ++repeat) {
            const auto start = std::chrono::steady_clock::now();
            program->run(step);
            float first = 0;
            program->read(y.id, {&first, 1});
            seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        }
        std::ranges::sort(seconds);
        times.push_back(seconds[kRepeats / 2] / kLayers / rows / cols);
    }
    return times;
}

void print_table(const Device& card) {
    std::printf("\n| Side, beside %d | 1 token | 8 | 64 | 2048 |\n|---|---|---|---|---|\n", kOtherSide);
    for (const int odd : {2112, 2880}) {
        for (const bool inputs : {true, false}) {
            const auto time = [&](int side) {
                return time_per_weight(card, inputs ? kOtherSide : side, inputs ? side : kOtherSide);
            };
            const int even = (odd + 128) / 256 * 256;
            const std::vector<double> odd_times = time(odd), even_times = time(even);
            std::printf("| %c = %d, over %d |", inputs ? 'K' : 'N', odd, even);
            for (size_t i = 0; i < odd_times.size(); ++i) std::printf(" %.2f |", odd_times[i] / even_times[i]);
            std::printf("\n");
        }
    }
}

}  // namespace
}  // namespace kerf::test

int main() try {
    std::vector<kerf::Device> cards = kerf::cuda_devices();
    if (cards.empty() || !cards[0].unusable.empty()) return 0;
    cards[0].int8_activations = cards[0].favours_int8();
    kerf::test::print_table(cards[0]);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
