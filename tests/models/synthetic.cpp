#include "tests/models/synthetic.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "models/split/stages.h"

namespace kerf::test {
namespace {

class ShapeAlone : public Weight {
public:
    using Weight::Weight;
    void read(int, int, WeightRows&) const override { throw Error(Status::internal, "{} was read", name()); }
};

SyntheticModel::Weights shapes_of(const WeightType& type) {
    return [type](int rows, int inputs) { return shape_alone(type, rows, inputs); };
}

}  // namespace

SyntheticModel::SyntheticModel(int width, int vocabulary, bool tied, const WeightType& ends, bool numbers,
                               uint64_t seed)
    : random_(seed), numbers_(numbers), decoder_{width, vocabulary}, info_{"synthetic", vocabulary, 1 << 18} {
    decoder_.embedding = own_weight(ends, vocabulary);
    decoder_.head.weight = tied ? decoder_.embedding : own_weight(ends, vocabulary);
    decoder_.norm = random_.norm(width);
}

WeightPtr SyntheticModel::own_weight(const WeightType& type, int rows) {
    return numbers_ ? random_.weight(type, rows, decoder_.width) : shape_alone(type, rows, decoder_.width);
}

Projection SyntheticModel::projection(int rows, int inputs, bool bias) {
    WeightPtr weight = weights(rows, inputs);
    if (!bias) return {weight};
    return {weight, numbers_ ? random_.constant(rows, 0.5F) : std::make_shared<Constant>(Constant{"bias", rows})};
}

Attention SyntheticModel::attention(int heads, int kv_heads, int head_dim, const Attention::Options& options) {
    const int width = decoder_.width;
    const bool bias = options.qkv_bias == Bias::yes;
    Attention block{.shape = {heads, kv_heads, head_dim, 1 / std::sqrt(static_cast<float>(head_dim)), options.window},
                    .q_proj = projection(heads * head_dim, width, bias),
                    .k_proj = projection(kv_heads * head_dim, width, bias),
                    .v_proj = projection(kv_heads * head_dim, width, bias),
                    .o_proj = projection(width, heads * head_dim, options.output_bias == Bias::yes),
                    .rotary = {random_.constant(head_dim / 2, 0.3F)}};
    if (options.sinks) block.shape.sinks = random_.constant(heads);
    if (options.gated) block.gate_proj = projection(heads * head_dim, width, bias);
    if (options.head_norm) {
        block.q_norm = random_.norm(head_dim);
        block.k_norm = random_.norm(head_dim);
    }
    return block;
}

DeltaNet SyntheticModel::delta_net(DeltaShape shape) {
    const int width = decoder_.width, heads = shape.value_heads, values = heads * shape.value_dim;
    const int channels = 2 * shape.key_heads * shape.key_dim + values;
    shape.decay = random_.constant(heads, 0.1F, -0.5F);
    shape.time_bias = random_.constant(heads);
    return {.shape = shape,
            .qkv_proj = projection(channels, width),
            .z_proj = projection(values, width),
            .b_proj = projection(heads, width),
            .a_proj = projection(heads, width),
            .out_proj = projection(width, values),
            .taps = random_.constant(channels * 4, 0.5F),
            .norm = random_.norm(shape.value_dim)};
}

Mlp SyntheticModel::mlp(int hidden, bool bias) {
    const int width = decoder_.width;
    return {projection(hidden, width, bias), projection(hidden, width, bias), projection(width, hidden, bias)};
}

Mixture SyntheticModel::mixture(int count, int chosen, int hidden, int shared_hidden, bool bias) {
    Mixture block{.router = {own_weight({Codes::bf16}, count)}, .chosen = chosen};
    for (int expert = 0; expert < count; ++expert) block.routed.push_back(mlp(hidden, bias));
    if (shared_hidden) block.shared = {mlp(shared_hidden, bias), {own_weight({Codes::bf16}, 1)}};
    info_.has_experts = true;
    return block;
}

void SyntheticModel::add_layer(Mixer mixer, FeedForward feed_forward) {
    decoder_.layers.push_back(
        {{random_.norm(decoder_.width), std::move(mixer)}, {{random_.norm(decoder_.width), std::move(feed_forward)}}});
    info_.sizes = sizes_of(decoder_);
}

SplitModel SyntheticModel::split(const Partition& partition) const {
    return split_decoder(decoder_, nullptr, partition);
}

WeightPtr shape_alone(const WeightType& type, int rows, int inputs) {
    return std::make_shared<ShapeAlone>("a shape", type, rows, inputs);
}

SyntheticModel qwen_35b(const WeightType& type, const WeightType& ends) {
    SyntheticModel model(2048, 248320, false, ends, false);
    model.weights = shapes_of(type);
    for (int layer = 0; layer < 40; ++layer) {
        Mixer mixer = layer % 4 == 3 ? Mixer(model.attention(16, 2, 256, {.head_norm = Gain::plain, .gated = true}))
                                     : model.delta_net({16, 32, 128, 128, type.scales == Scales::two_level});
        model.add_layer(std::move(mixer), model.mixture(256, 8, 512, 512));
    }
    return model;
}

SyntheticModel gpt_oss_20b() {
    SyntheticModel model(2880, 201088, false, {Codes::bf16}, false);
    for (int layer = 0; layer < 24; ++layer) {
        model.weights = shapes_of({Codes::bf16});
        Attention attention = model.attention(
            64, 8, 64, {.qkv_bias = Bias::yes, .output_bias = Bias::yes, .sinks = true, .window = layer % 2 ? 0 : 128});
        model.weights = shapes_of({Codes::e2m1, Scales::e8m0, Offsets::none, 32});
        model.add_layer(std::move(attention), model.mixture(32, 4, 2880, 0, true));
    }
    return model;
}

Partition two_stages(const Model& model, const Device& first, const Device& second) {
    return {{first, second}, {{{0}, {1}, 1}, {{1}, {1}, static_cast<int>(model.info().sizes.layers.size()) - 1}}};
}

Partition tensor_split(const Model& model, const Device& device, const std::vector<double>& shares) {
    Partition::Stage stage{std::vector<int>(shares.size()), shares, static_cast<int>(model.info().sizes.layers.size())};
    std::iota(stage.devices.begin(), stage.devices.end(), 0);
    Partition partition{std::vector(shares.size(), device), {stage}};
    for (Device& each : partition.devices) each.threads = std::max(device.threads / static_cast<int>(shares.size()), 1);
    return partition;
}

std::vector<std::vector<double>> common_shares() {
    std::vector<std::vector<double>> all;
    for (size_t devices = 2; devices <= 5; ++devices)
        for (const double first : {1, 3}) all.emplace_back(devices, 1)[0] = first;
    return all;
}

}  // namespace kerf::test
