// A split changes speed and memory, not the answer. The oracle is one scalar device, which transformers vouches for.
#include <algorithm>

#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/quant/files.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

// A prefill, then decode steps of one token and of several.
const std::vector<int> kSteps = {7, 1, 2};

std::vector<int> tokens_for(const Model& model) {
    std::vector<int> tokens = {0, model.info().vocabulary - 1};
    while (tokens.size() < 10) tokens.push_back(static_cast<int>(mix_bits(tokens.size()) % model.info().vocabulary));
    return tokens;
}

void expect_the_logits_of_one_device(const Model& model, const std::vector<Partition>& partitions) {
    const std::vector<int> tokens = tokens_for(model);
    const std::vector<float> expected = logits_of(model, scalar_device(1), tokens, kSteps);
    for (const Partition& partition : partitions)
        EXPECT_LT(worst_error(logits_of(model, partition, tokens, kSteps), expected, model.info().vocabulary),
                  kPreciseTolerance)
            << model.split(partition).split.cut << ", with the experts of " << partition.expert_layers << " in RAM";
}

void expect_the_same_in_common_shares(const Model& model) {
    std::vector<Partition> partitions;
    for (const std::vector<double>& shares : common_shares())
        partitions.push_back(tensor_split(model, scalar_device(1), shares));
    expect_the_logits_of_one_device(model, partitions);
}

TEST(TensorSplit, EveryArchitectureGivesTheLogitsOfOneDevice) {
    for (const std::string& name : all_fixtures()) {
        SCOPED_TRACE(name);
        expect_the_same_in_common_shares(*Fixture(name).describe());
    }
}

TEST(TensorSplit, SoDoesEveryArchitectureFromGguf) {
    for (const std::string& name : architecture_fixtures()) {
        SCOPED_TRACE(name);
        expect_the_same_in_common_shares(*describe(Fixture(name).folder / "model.gguf"));
    }
}

TEST(TensorSplit, ScalesMadeWhileLoadingDoNotDependOnIt) {
    for (const char* name : {"qwen2", "qwen3_next", "gpt_oss", "gemma4_moe"}) {
        for (const Quantize how : {Quantize::fp8, Quantize::int8, Quantize::int4}) {
            SCOPED_TRACE(testing::Message() << name << ", quantization " << static_cast<int>(how));
            expect_the_same_in_common_shares(*Fixture(name).describe({.quantize = how}));
        }
    }
}

// The matrices that the producer's own package wrote, of which those of stacks are left to their first.
std::vector<WeightPtr> producers_weights(const std::filesystem::path& folder) {
    const auto checkpoint = Checkpoint::open(fixture_model(folder.filename()));
    const Json listed = read_json(folder / "expected.json");
    std::vector<WeightPtr> weights;
    for (const auto& [name, expected] : listed.object("the matrices")) {
        std::vector<int> shape;
        for (const Json& axis : expected["shape"].array(name)) shape.push_back(static_cast<int>(axis.integer(name)));
        weights.push_back(shape.size() == 3 ? checkpoint->stack(name, shape[0], shape[1], shape[2], false)[0]
                                            : checkpoint->matrix(name, shape[0], shape[1]));
    }
    return weights;
}

// Each matrix is cut by columns twice: as attention's output, at heads, and as an MLP's.
TEST(TensorSplit, EveryPublishedFormatGivesTheLogitsOfOneDevice) {
    int matrices = 0;
    for (const auto& folder : std::filesystem::directory_iterator(kFormatFixtures)) {
        for (const WeightPtr& weight : producers_weights(folder)) {
            SCOPED_TRACE(folder.path().string() + ": " + weight->name());
            Random random(1);
            SyntheticModel model(weight->rows(), 37, false, {Codes::f32}, true);
            model.weights = [&](int rows, int inputs) {
                return rows == weight->rows() && inputs == weight->inputs() ? weight
                                                                            : random.weight({Codes::f32}, rows, inputs);
            };
            int heads = 8;
            while (weight->inputs() % heads != 0) --heads;
            Attention attention = model.attention(heads, heads, weight->inputs() / heads);
            model.add_layer(std::move(attention), GatedMlp{model.mlp(weight->inputs())});
            expect_the_same_in_common_shares(model);
            ++matrices;
        }
    }
    EXPECT_GE(matrices, 100);
}

class RandomModel {
public:
    explicit RandomModel(uint64_t seed)
        : random_(seed), model(size(), random_.between(8, 90), coin(), {Codes::f16}, true, seed) {
        model.weights = [this](int rows, int inputs) { return weight(rows, inputs); };
        for (int layers = random_.between(1, 3); layers > 0; --layers) {
            Mixer mixer = coin() ? Mixer(attention()) : delta_net();
            model.add_layer(std::move(mixer), coin() ? FeedForward(GatedMlp{model.mlp(size(), coin())}) : mixture());
        }
    }

    // Up to three stages of up to eight ranks, with some of the experts in RAM.
    Partition partition() {
        Partition chosen{std::vector(9, scalar_device(1)), {}, 0, 8};
        const std::vector<ModelSizes::Layer>& layers = model.info().sizes.layers;
        int left = static_cast<int>(layers.size());
        for (int stages = coin() ? 1 : random_.between(1, 3); stages > 0; --stages) {
            Partition::Stage& stage = chosen.stages.emplace_back();
            left -= stage.layers = stages == 1 ? left : random_.between(0, left);
            const bool even = coin();
            for (int rank = random_.between(0, 7); rank >= 0; --rank) {
                stage.devices.push_back(rank);
                stage.shares.push_back(even ? 1 : random_.between(1, 12));
            }
        }
        for (const ModelSizes::Layer& layer : layers)
            chosen.expert_layers += layer.routed_experts > 0 && coin() && coin();
        return chosen;
    }

private:
    bool coin() { return random_.bits() % 2; }
    int size() { return coin() ? random_.between(8, 150) : 32 * random_.between(1, 8); }
    int hidden_size() { return coin() ? size() : 256 * random_.between(1, 2); }

    WeightPtr weight(int rows, int inputs) {
        const std::vector<WeightType>& types = all_weight_types();
        const WeightType& type = types[random_.bits() % types.size()];
        const bool ragged_blocks = is_grid(type.codes) && inputs % kSuperGroup != 0;
        return ragged_blocks || random_.bits() % 4 == 0 ? random_.reordered_weight(type, rows, inputs)
                                                        : random_.weight(type, rows, inputs);
    }

    Attention attention() {
        const int kv_heads = random_.between(1, 6), heads = kv_heads * random_.between(1, 5);
        const Attention::Options options{{}, Bias{coin()}, Bias{coin()}, Gain::plain, coin(), coin(), coin() ? 5 : 0};
        return model.attention(heads, kv_heads, coin() ? 32 : random_.between(4, 24), options);
    }

    DeltaNet delta_net() {
        const int key_heads = random_.between(1, 8);
        return model.delta_net({key_heads, key_heads * random_.between(1, 3), random_.between(4, 16),
                                coin() ? 32 : random_.between(4, 24), coin()});
    }

    Mixture mixture() {
        const int hidden = hidden_size(), shared = coin() ? size() : 0;
        return model.mixture(3, 2, hidden, shared, coin());
    }

    Random random_;

public:
    SyntheticModel model;
};

TEST(AnySplit, OfRandomHeadsWidthsTypesAndSharesGivesTheLogitsOfOneDevice) {
    for (uint64_t seed = 0; seed < 150; ++seed) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        RandomModel random(seed);
        expect_the_logits_of_one_device(random.model, {random.partition(), random.partition()});
    }
}

Partition experts_in_ram(const Model& model, const Device& device, const std::vector<double>& shares,
                         const Device& cpu) {
    Partition partition = tensor_split(model, device, shares);
    partition.expert_layers = 1;
    partition.expert_device = static_cast<int>(partition.devices.size());
    partition.devices.push_back(cpu);
    return partition;
}

TEST(AnySplit, ByLayersOrWithExpertsInRamGivesEveryArchitecturesLogits) {
    const Device device = scalar_device(1);
    for (const std::string& name : all_fixtures()) {
        SCOPED_TRACE(name);
        const std::unique_ptr<Model> model = Fixture(name).describe();
        std::vector<Partition> partitions = {two_stages(*model, device, device)};
        if (model->info().has_experts)
            for (const std::vector<double>& shares : {std::vector<double>{1}, {1, 3}})
                partitions.push_back(experts_in_ram(*model, device, shares, device));
        expect_the_logits_of_one_device(*model, partitions);
    }
}

void expect_transformers_logits(const std::function<std::vector<Partition>(const Model&)>& partitions) {
    for (const std::string& name : all_fixtures()) {
        const Fixture fixture(name);
        const std::unique_ptr<Model> model = fixture.describe();
        for (const Partition& partition : partitions(*model))
            EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, {70, 1, 1, 8, 3}), fixture.logits,
                                  model->info().vocabulary),
                      kTunedTolerance)
                << name << ": " << model->split(partition).split.cut;
    }
}

TEST_P(TunedBackend, SplitByTensorsArchitecturesMatchTransformers) {
    expect_transformers_logits([&](const Model& model) {
        return std::vector{tensor_split(model, device(), {1, 1}), tensor_split(model, device(), {3, 1, 1})};
    });
}

TEST_P(TunedBackend, SplitByLayersArchitecturesMatchTransformers) {
    expect_transformers_logits([&](const Model& model) {
        return std::vector{two_stages(model, device(), device()), two_stages(model, cpu_device(), device())};
    });
}

// Of the host's backends only the scalar one sends mail, as a card's stand-in.
TEST_P(TunedBackend, WithExpertsInRamArchitecturesMatchTransformers) {
    const bool card = device().kind == Device::cuda;
    expect_transformers_logits([&](const Model& model) {
        std::vector<Partition> partitions;
        if (model.info().has_experts)
            for (const std::vector<double>& shares : {std::vector<double>{1}, {1, 1}})
                partitions.push_back(
                    experts_in_ram(model, card ? device() : scalar_device(1), shares, card ? cpu_device() : device()));
        return partitions;
    });
}

TEST_P(TunedBackend, SplitThroughScaleGroupsModelsMatchTheScalarDevice) {
    for (const char* name : {"qwen2", "qwen3_5_moe", "gpt_oss_wide", "gemma4_moe"}) {
        for (const Quantize how : {Quantize::int8, Quantize::int4}) {
            SCOPED_TRACE(testing::Message() << name << ", quantization " << static_cast<int>(how));
            const std::unique_ptr<Model> model = Fixture(name).describe({.quantize = how});
            expect_agreement_with_scalar(*model, tensor_split(*model, device(), {2, 1, 1}), {20, 1, 1, 5});
        }
    }
}

}  // namespace
}  // namespace kerf::test
