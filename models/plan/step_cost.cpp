#include "models/plan/step_cost.h"

#include <algorithm>
#include <cmath>

#include "ggml/graph/short_head.h"
#include "models/plan/weight_bytes.h"

namespace kerf {
namespace {

// docs/speculation.md has the measurements that these are fitted to.
constexpr double kCpuBandwidth = 50e9;                                // two channels of DDR4 or DDR5
constexpr double kCoreBandwidth = 20e9, kXeonCoreBandwidth = 12.5e9;  // what one core draws
constexpr double kFloatProducts = 36e9,
                 kIntegerProducts = 80e9;  // of a weight and an activation, on a core in a second
constexpr double kCardOpSeconds = 2e-6;    // for which a card's memory rests between two ops

// For a few tokens a CPU multiplies the weights as they arrive, which hides most of the shorter of the two times. For
// more it unpacks them first, and hides less.
double cpu_seconds(double reading, double arithmetic, int tokens) {
    constexpr int kStreamedTokens = 4;  // by every instruction set but the portable one
    if (tokens == 1) return reading;
    const double overlapped = std::hypot(reading, tokens * arithmetic);
    if (tokens <= kStreamedTokens) return overlapped;
    return std::max(overlapped, 1.3 * reading + 0.4 * tokens * arithmetic);
}

double card_growth(int tokens) {
    constexpr int kGemvTokens = 8;
    if (tokens == 1) return 1;
    return tokens <= kGemvTokens ? 1.1 + 0.045 * tokens : 2 + 0.01 * tokens;
}

struct Weights {
    double bytes = 0, core_seconds = 0;

    void add(const Weight& weight, double times) {
        bytes += times * bytes_of(weight);
        const Codes codes = weight.type().codes;
        const bool takes_floats = code_bits(codes) >= 16 || codes == Codes::e4m3;
        core_seconds += times * weight.rows() * weight.cols() / (takes_floats ? kFloatProducts : kIntegerProducts);
    }
    void add(const Mlp& mlp, double times) {
        for (const Projection* part : {&mlp.gate, &mlp.up, &mlp.down}) add(*part->weight, times);
    }
};

}  // namespace

void StepCost::add(const Program& program, OpRange ops) {
    const Device& device = program.device();
    const Graph& graph = program.graph();
    const bool on_card = device.kind == Device::cuda;
    const bool copies = on_card && program.capacity().copies_short_head;
    Weights dense, routed;
    for (const Op& op : std::span(graph.ops).subspan(ops.first, ops.end - ops.first)) {
        if (const auto* linear = std::get_if<op::Linear>(&op)) {
            for (const op::Linear::Part& part : linear->parts) {
                const Weight& weight = *part.projection.weight;
                const bool is_short = device.kind != Device::scalar && &part == shortenable_head(graph);
                const WeightPtr copy = is_short && copies ? copy_of_short_head(graph) : nullptr;
                copy ? dense.add(*copy, 1) : dense.add(weight, is_short ? 1.0 * kCommonTokens / weight.rows() : 1);
            }
        } else if (const auto* mixture = std::get_if<op::Experts>(&op)) {
            experts_ = static_cast<int>(mixture->experts.size());
            chosen_ = graph.values[mixture->ids].width;
            if (mixture->shared) dense.add(*mixture->shared, 1);
            if (!mixture->ticket) routed.add(mixture->experts[0], chosen_);
        } else if (!std::holds_alternative<op::Embed>(op)) {
            for (const WeightPtr& weight : weights_of(op)) dense.add(*weight, 1);
        }
    }
    const int threads = std::max(device.threads, 1);
    const double of_core = device.model.find("Xeon") == std::string::npos ? kCoreBandwidth : kXeonCoreBandwidth;
    const double bandwidth =
        on_card && device.bandwidth > 0 ? device.bandwidth : std::min(kCpuBandwidth, threads * of_core);
    Reading& reading = on_card ? on_cards_ : on_cpu_;
    reading.dense += dense.bytes / bandwidth;
    reading.routed += routed.bytes / bandwidth;
    if (on_card) {
        reading.dense += kCardOpSeconds * static_cast<double>(ops.end - ops.first);
    } else if (device.kind == Device::scalar) {  // which gains nothing from longer steps
        cpu_arithmetic_ += (dense.bytes + routed.bytes) / bandwidth;
    } else {
        cpu_arithmetic_ += (dense.core_seconds + routed.core_seconds) / threads;
    }
}

double StepCost::operator()(int tokens) const {
    // How many experts the tokens choose between them, if each chooses at random, over what one token does.
    const double share = static_cast<double>(chosen_) / experts_;
    const double expert_growth = (1 - std::pow(1 - share, tokens)) / share;
    return on_cards_.dense * card_growth(tokens) + on_cards_.routed * expert_growth +
           cpu_seconds(on_cpu_.dense + on_cpu_.routed * expert_growth, cpu_arithmetic_, tokens);
}

}  // namespace kerf
