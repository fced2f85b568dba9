// Checkpoints at a published model's widths, in the formats of their producers. Codes, scales, biases and norm weights
// are random, and every block has about unit gain.
#pragma once

#include "tests/models/tensors.h"

namespace kerf::test {

class CheckpointBuilder {
public:
    enum Format : uint8_t {
        bf16,
        autoround,     // int4, symmetric, groups of 128
        w4a16,         // compressed-tensors: int4, symmetric, groups of 64
        packed_mxfp4,  // compressed-tensors
    };

    // `config` is that of a text model. Adds the embedding, the head and the norms outside the blocks.
    CheckpointBuilder(const Json& config, Format format, std::string prefix = "model.");

    // Each adds a block to a layer, in the form that the config's architecture has.
    void attention(int layer);
    void delta_net(int layer);
    void mlp(int layer);
    void experts(int layer);

    // Adds all of a layer, with experts if the config enables them.
    void gemma_layer(int layer, bool global);

    CheckpointFiles files;

private:
    int size(const char* key) const;
    std::string module(int layer, const char* name) const;

    void floats(const std::string& name, double mean, double spread, const Shape& shape);
    void norm(const std::string& name, int width);
    void linear(const std::string& name, int rows, int inputs, double gain = 1) {
        linear_as(format_, name, rows, inputs, gain);
    }
    void linear_as(Format format, const std::string& name, int rows, int inputs, double gain = 1);
    void swiglu(const std::string& name, int hidden);
    void gpt_oss_experts(const std::string& name);

    Json config_;
    Format format_;
    std::string prefix_, type_;
    bool hybrid_;
    int width_;
};

}  // namespace kerf::test
