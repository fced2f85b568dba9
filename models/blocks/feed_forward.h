// What follows the mixer in a layer: one gated MLP, or a mixture of them.
#pragma once

#include <variant>

#include "models/module.h"

namespace kerf {

struct GatedMlp {
    Mlp mlp;
    Gating gating;

    static GatedMlp read(const Module& module, int hidden, Bias bias = Bias::no);

    Tensor operator()(Tensor x) const;
};

struct Mixture {
    // An expert that every token takes, weighted by a sigmoid of its own.
    struct Shared {
        Mlp mlp;
        Projection gate;  // one row

        static Shared read(const Module& mixture);
    };

    Projection router;
    std::vector<Mlp> routed;
    int chosen = 0;
    bool renormalize = true;
    Gating gating;
    std::optional<Shared> shared;
    Norm router_norm, experts_norm;  // for an input that comes without a norm; else empty
    Ticket ticket;                   // set if the routed experts stay in RAM

    static Mixture read(const Module& router, const Module& experts, int hidden, ExpertShape::Fusion fusion);

    Tensor operator()(Tensor x) const;
};

using FeedForward = std::variant<GatedMlp, Mixture>;

}  // namespace kerf
