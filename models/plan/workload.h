// What a model asks of its devices for each token, whatever the split. Its layers are taken to be alike.
#pragma once

#include "models/model.h"

namespace kerf {

struct Workload {
    int layers = 0, width = 0, vocabulary = 0;
    double dense_bytes = 0;           // of the weights that every step reads, the output head's among them
    double expert_bytes = 0;          // of all routed experts
    double chosen_share = 0;          // of those, by one token
    double multiply_adds = 0;         // for a token of a prompt, which needs no logits
    double expert_multiply_adds = 0;  // the routed experts' part of them
    double skipped_share = 0;         // of them, on one device: those of layers that remember nothing

    static Workload of(const Model& model);

    // If routing is even.
    double bytes_read(int tokens) const;
};

}  // namespace kerf
