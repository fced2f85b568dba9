#include "models/blocks/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kerf {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

std::string scaling_type(const Config& config, const char* fallback = "default") {
    return config.choice("rope.rope_type", {"default", "linear", "llama3", "yarn", "proportional"}, fallback);
}

int configured_context(const Config& config) { return config.size("max_position_embeddings", kMaxPositions); }

double trained_context(const Config& config) {
    return config.size("rope.original_max_position_embeddings", kMaxPositions, configured_context(config));
}

double yarn_factor(const Config& config) {
    return config.positive("rope.factor", configured_context(config) / trained_context(config));
}

// Every scaling slows some frequencies down by its factor, keeps others, and blends the two in between.
double slowed(double frequency, double factor, double share) {
    share = std::clamp(share, 0.0, 1.0);
    return frequency * (1 - share + share / factor);
}

void scale_linearly(const Config& config, std::vector<double>& frequencies) {
    const double factor = config.positive("rope.factor");
    for (double& frequency : frequencies) frequency /= factor;
}

// The blend is linear in the turns that a pair makes over the trained context.
void scale_as_llama3(const Config& config, std::vector<double>& frequencies) {
    const double factor = config.positive("rope.factor"), context = trained_context(config);
    const double low = config.positive("rope.low_freq_factor"), high = config.positive("rope.high_freq_factor");
    if (high < low)
        throw Error(Status::bad_file, "{} must not be below low_freq_factor", config.where("rope.high_freq_factor"));
    for (double& frequency : frequencies)
        frequency = slowed(frequency, factor, (high - context * frequency / kTurn) / std::max(high - low, 1e-9));
}

// The blend is linear in the pair's index, from the pair that makes beta_fast turns to the one that makes beta_slow.
void scale_as_yarn(const Config& config, double theta, std::vector<double>& frequencies) {
    const auto pairs = static_cast<double>(frequencies.size());
    const auto pair_that_turns = [&](double turns) {
        return pairs * std::log(trained_context(config) / (turns * kTurn)) / std::log(theta);
    };
    double low = pair_that_turns(config.positive("rope.beta_fast", 32));
    double high = pair_that_turns(config.positive("rope.beta_slow", 1));
    if (config.flag("rope.truncate", true)) {
        low = std::floor(low);
        high = std::ceil(high);
    }
    low = std::max(low, 0.0);
    high = std::min(high, 2 * pairs - 1);
    const double factor = yarn_factor(config), span = high == low ? 1e-3 : high - low;
    for (size_t i = 0; i < frequencies.size(); ++i)
        frequencies[i] = slowed(frequencies[i], factor, (static_cast<double>(i) - low) / span);
}

double yarn_magnitude(const Config& config) {
    const double growth = 0.1 * std::log(std::max(yarn_factor(config), 1.0));
    if (config.has("rope.attention_factor")) return config.positive("rope.attention_factor");
    if (!config.has("rope.mscale") || !config.has("rope.mscale_all_dim")) return 1 + growth;
    return (1 + growth * config.positive("rope.mscale")) / (1 + growth * config.positive("rope.mscale_all_dim"));
}

int rotary_pairs(const Config& config, double default_fraction) {
    const std::string_view key = "rope.partial_rotary_factor";
    const double fraction = config.positive(key, default_fraction);
    const int head_dim = config.head_dim();
    const int turned = static_cast<int>(std::min(fraction, 2.0) * head_dim + 1e-6);
    if (turned < 2 || turned > head_dim || turned % 2 != 0)
        throw Error(Status::bad_file, "{} ({}) must leave an even number of a head's {} elements for RoPE to turn",
                    config.where(key), fraction, head_dim);
    return turned / 2;
}

// Pairs take turns among time, height and width, until the last two have had their sections.
std::vector<uint8_t> interleaved_axes(const Config& config, int pairs) {
    const std::string where = config.where("rope.mrope_section");
    const Json::Array sections =
        config.has("rope.mrope_section") ? config["rope.mrope_section"].array(where) : Json::Array{11, 11, 10};
    if (sections.size() < 3) throw Error(Status::bad_file, "{} must have a size for each of three axes", where);
    std::vector<uint8_t> axes(pairs);
    for (int i = 0; i < pairs; ++i) axes[i] = i / 3 < sections[i % 3].integer(where) ? i % 3 : 0;
    return axes;
}

}  // namespace

Rotary read_rotary(const Module& model, const RotaryDefaults& defaults, bool stretched) {
    const Config& config = model.config();
    const double theta = config.positive("rope.rope_theta", defaults.theta);
    if (theta <= 1)
        throw Error(Status::bad_file, "{} must be above 1, but is {}", config.where("rope.rope_theta"), theta);
    const std::string type = scaling_type(config, defaults.type);
    // Proportional RoPE spaces its frequencies and pairs its elements as if the whole head turned, and stops the rest.
    const int turning = rotary_pairs(config, defaults.fraction);
    const int pairs = type == "proportional" ? config.head_dim() / 2 : turning;
    std::vector<double> frequencies(pairs);
    for (int i = 0; i < turning; ++i) frequencies[i] = std::pow(theta, -static_cast<double>(i) / pairs);

    if (type == "linear" || (type == "proportional" && config.has("rope.factor"))) scale_linearly(config, frequencies);
    if (type == "llama3") scale_as_llama3(config, frequencies);
    if (type == "yarn") scale_as_yarn(config, theta, frequencies);

    // A GGUF may scale the rotation further, whatever its type.
    const double magnitude =
        (type == "yarn" ? yarn_magnitude(config) : 1) * config.positive("rope.gguf_attention_factor", 1);

    const auto read = [frequencies, divisors = stretched ? model.dialect().frequency_divisors(pairs) : nullptr] {
        std::vector<float> values = divisors ? divisors->read() : std::vector<float>(frequencies.size(), 1);
        for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(frequencies[i] / values[i]);
        return values;
    };
    return {std::make_shared<Constant>(Constant{"rope.frequencies", pairs, read}), static_cast<float>(magnitude),
            defaults.three_axes ? interleaved_axes(config, pairs) : std::vector<uint8_t>()};
}

int context_limit(const Config& config) {
    const int configured = configured_context(config);
    // Qwen's model cards turn YaRN on without raising max_position_embeddings.
    if (scaling_type(config) != "yarn" || !config.has("rope.original_max_position_embeddings")) return configured;
    return static_cast<int>(
        std::clamp<double>(trained_context(config) * yarn_factor(config), configured, kMaxPositions));
}

}  // namespace kerf
