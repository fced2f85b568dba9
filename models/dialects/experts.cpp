#include "models/dialects/experts.h"

#include <cmath>

#include "models/views.h"

namespace kerf {
namespace {

// Welch's t, squared, between two samples of one size: near 1 if they are drawn alike.
class Contrast {
public:
    void add(bool second, double value) {
        Sample& sample = samples_[second];
        sample.count += 1;
        sample.sum += value;
        sample.squares += value * value;
    }

    double strength() const {
        const double difference = samples_[0].mean() - samples_[1].mean();
        constexpr double kLeastVariance = 1e-12;  // so that constant biases give 0 or a large number, not NaN
        return difference * difference /
               (samples_[0].variance_of_mean() + samples_[1].variance_of_mean() + kLeastVariance);
    }

private:
    struct Sample {
        double count = 0, sum = 0, squares = 0;
        double mean() const { return sum / count; }
        double variance_of_mean() const { return (squares / count - mean() * mean()) / count; }
    } samples_[2];
};

}  // namespace

std::vector<Projection> stacked_projections(Checkpoint& checkpoint, const std::string& name, const std::string& bias,
                                            int count, int rows, int inputs, bool floats_transposed) {
    const std::vector<WeightPtr> weights = checkpoint.stack(name, count, rows, inputs, floats_transposed);
    const std::vector<ConstantPtr> biases =
        bias.empty() ? std::vector<ConstantPtr>(count) : unstack(checkpoint.floats(bias, {count, rows}), count);
    std::vector<Projection> projections(count);
    for (int expert = 0; expert < count; ++expert) projections[expert] = {weights[expert], biases[expert]};
    return projections;
}

Mlp unfuse(const Projection& gate_up, Projection down, ExpertShape::Fusion fusion) {
    const int hidden = gate_up.weight->rows() / 2;
    const bool halves = fusion == ExpertShape::halves;
    return {select_part(gate_up, "gate", {{0, hidden, halves ? 1 : 2}}),
            select_part(gate_up, "up", {{halves ? hidden : 1, hidden, halves ? 1 : 2}}), std::move(down)};
}

// Training gives gate and up biases different distributions, while the order of an expert's hidden units means nothing.
// So exactly one way of dividing the stacked biases in two should separate them, in their mean or in their size.
ExpertRows detect_expert_rows(const std::vector<Mlp>& experts) {
    double by_half = 0, by_parity = 0;  // the mean over the experts of two squared t statistics: 2 by chance
    for (const Mlp& expert : experts) {
        const std::vector<float> halves[2] = {expert.gate.bias->read(), expert.up.bias->read()};
        Contrast half_mean, half_size, parity_mean, parity_size;
        bool odd = false;
        for (const bool second : {false, true}) {
            for (const float bias : halves[second]) {
                half_mean.add(second, bias);
                half_size.add(second, std::fabs(bias));
                parity_mean.add(odd, bias);
                parity_size.add(odd, std::fabs(bias));
                odd = !odd;
            }
        }
        by_half += (half_mean.strength() + half_size.strength()) / static_cast<double>(experts.size());
        by_parity += (parity_mean.strength() + parity_size.strength()) / static_cast<double>(experts.size());
    }
    const auto decides = [](double strength, double rival) { return strength > 50 && strength > 10 * rival; };
    if (decides(by_half, by_parity)) return ExpertRows::separate;
    return decides(by_parity, by_half) ? ExpertRows::interleaved : ExpertRows::detect;
}

}  // namespace kerf
