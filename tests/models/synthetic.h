// Models put together block by block, with no checkpoint, and ways to partition any model.
#pragma once

#include "models/blocks/decoder.h"
#include "models/model.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {

class SyntheticModel : public Model {
public:
    // Gives each projection that follows its weight.
    using Weights = std::function<WeightPtr(int rows, int inputs)>;

    // The embedding and the head are of the type `ends`. Without `numbers` they and the routers are shapes alone.
    SyntheticModel(int width, int vocabulary, bool tied, const WeightType& ends, bool numbers, uint64_t seed = 1);

    Attention attention(int heads, int kv_heads, int head_dim, const Attention::Options& options = {});
    DeltaNet delta_net(DeltaShape shape);
    Mlp mlp(int hidden, bool bias = false);
    Mixture mixture(int count, int chosen, int hidden, int shared_hidden, bool bias = false);
    void add_layer(Mixer mixer, FeedForward feed_forward);

    const ModelInfo& info() const override { return info_; }
    Tensor build(Graph& graph) const override { return decoder_(graph); }
    SplitModel split(const Partition& partition) const override;

    Weights weights;

private:
    Projection projection(int rows, int inputs, bool bias = false);
    WeightPtr own_weight(const WeightType& type, int rows);

    Random random_;
    bool numbers_;
    Decoder decoder_;
    ModelInfo info_;
};

// A weight that can be planned with, but not read.
WeightPtr shape_alone(const WeightType& type, int rows, int inputs);

// At their full size, as shapes alone. The 35B's matrices are all of one type, and those of its ends of another.
SyntheticModel qwen_35b(const WeightType& type, const WeightType& ends);
SyntheticModel gpt_oss_20b();

// Every layer cut over as many of `device` as there are shares.
Partition tensor_split(const Model& model, const Device& device, const std::vector<double>& shares);

// `first` takes layer 0 and the embedding.
Partition two_stages(const Model& model, const Device& first, const Device& second);

// Over 2, 3, 4 and 5 devices: even, and with the first device's share three times the others'.
std::vector<std::vector<double>> common_shares();

}  // namespace kerf::test
