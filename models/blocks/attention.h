// Grouped-query causal attention.
#pragma once

#include "models/blocks/indexer.h"

namespace kerf {

// Those of one layer, before their norm and rotation, for all the layers that share them.
struct KeysValues {
    Tensor k, v;
    StateId cache = -1;
};

struct Attention {
    // What sets one architecture's attention apart from another's.
    struct Options {
        Rotary rotary;  // empty in a layer without RoPE
        Bias qkv_bias = Bias::no, output_bias = Bias::no;
        std::optional<Gain> head_norm;  // of queries and keys
        bool gated = false;             // q_proj gives each head a gate after its query
        bool sinks = false;
        int window = 0;
        std::optional<float> scale;   // of the scores; by default 1 / sqrt(head_dim)
        bool value_norm = false;      // with no gain
        bool keys_as_values = false;  // there is no v_proj: k_proj gives the values too
    };

    AttentionShape shape;
    Projection q_proj, k_proj, v_proj, o_proj;  // v_proj has no weight if k_proj gives the values
    std::optional<Projection> gate_proj;
    Norm q_norm, k_norm;  // may be empty
    Rotary rotary;
    std::optional<Indexer> indexer;  // of sparse attention

    // If set, the layer whose keys and values it attends over. That layer names itself, and the others have neither
    // k_proj nor v_proj.
    std::optional<int> source;

    static Attention read(const Module& module, const Options& options);

    // A block that has only its queries and its output from the module, and shares this one's keys and values.
    Attention read_sharer(const Module& module, Bias bias) const;

    // It has caches of its own, unless it is given those that `remember` has made.
    Tensor operator()(Tensor x, std::span<const StateId> caches = {}) const;

    // For blocks that have a `source`: the first is called on that layer's input, and the second in each layer.
    KeysValues keys_values(Tensor x) const;
    Tensor operator()(Tensor x, const KeysValues& shared) const;

    // Only stores the keys and values, and then the indexer's keys if there is one.
    std::vector<StateId> remember(Tensor x) const;

private:
    Tensor prepared(Tensor heads, const Norm& norm) const;
};

}  // namespace kerf
