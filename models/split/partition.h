// Which devices run which part of a model: what the planner chooses, and what Model::split carries out.
#pragma once

#include "ggml/multi/split_program.h"

namespace kerf {

// The lengths of step at which a split changes its method. They follow from the speeds of the devices and their links.
struct Thresholds {
    int overlap_tokens = INT32_MAX;  // Link::overlap_tokens, if there is one stage and no mail
    int pipeline_tokens = 0;         // Split::pipeline_tokens, if there is no mail
    int mailed_tokens = 64;          // Mailbox::most_tokens
};

struct Partition {
    // Consecutive layers, each cut over these devices. The first stage also has the embedding, and the last the head.
    struct Stage {
        std::vector<int> devices;
        std::vector<double> shares;  // positive, in any unit
        int layers = 0;
    };

    std::vector<Device> devices;
    std::vector<Stage> stages;

    // The first so many layers that have experts leave the routed ones to this device, a CPU.
    int expert_layers = 0, expert_device = 0;

    // Whether the last stage's first device also has the draft head, with all of the embedding and of the output head.
    bool draft_head = false;
    Thresholds thresholds;
};

struct SplitModel {
    Split split;
    ValueId logits = kNoValue, sampled = kNoValue;       // of the whole graph
    ValueId guesses = kNoValue, head_logits = kNoValue;  // likewise, if it has the draft head
};

// About how many bytes the weights take on any backend.
struct ModelSizes {
    struct Layer {
        double rest = 0, routed_experts = 0;
    };
    double embedding = 0, head = 0;
    bool tied = false;
    std::vector<Layer> layers;
};

}  // namespace kerf
