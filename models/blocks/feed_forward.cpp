#include "models/blocks/feed_forward.h"

#include <cstring>

#include "quant/decoding.h"

namespace kerf {
namespace {

bool is_adapted(const Mlp& mlp) {
    return !mlp.gate.updates.empty() || !mlp.up.updates.empty() || !mlp.down.updates.empty();
}

// x: [tokens, 1], repeated in `width` columns.
Tensor repeated(Tensor x, int width) {
    const auto fill = [](int, WeightRows& out) {
        const std::vector<float> ones(out.rows, 1);
        std::memcpy(out.codes.data(), ones.data(), out.codes.size());
    };
    return linear(x, {decoded_weight("ones", {Codes::f32}, {width, 1, 1}, fill)});
}

}  // namespace

Tensor GatedMlp::operator()(Tensor x) const {
    const Tensor gate = linear(x, mlp.gate);  // [tokens, hidden]
    const Tensor up = linear(x, mlp.up);
    return linear(gated(gating, gate, up), mlp.down);
}

GatedMlp GatedMlp::read(const Module& module, int hidden, Bias bias) {
    const int width = module.config().width();
    return {{module["gate_proj"].projection(hidden, width, bias), module["up_proj"].projection(hidden, width, bias),
             module["down_proj"].projection(width, hidden, bias)}};
}

Mixture::Shared Mixture::Shared::read(const Module& mixture) {
    const Config& config = mixture.config();
    Shared shared;
    shared.mlp =
        GatedMlp::read(mixture["shared_expert"], config.size("shared_expert_intermediate_size", kMaxWidth)).mlp;
    shared.gate = mixture["shared_expert_gate"].as_stored().projection(1, config.width());
    return shared;
}

Tensor Mixture::operator()(Tensor x) const {
    const Tensor logits = linear(normalized(x, router_norm), router);  // [tokens, experts]
    const Tensor shared_gate = shared ? linear(x, shared->gate) : Tensor{};
    const Routing routing = route(logits, chosen, renormalize);
    x = normalized(x, experts_norm);
    // The experts' op knows no adapter, so a shared expert that has one is computed beside it.
    const bool is_apart = shared && is_adapted(shared->mlp);
    Tensor sum = shared && !is_apart ? experts(x, routing, routed, gating, shared->mlp, shared_gate)
                                     : experts(x, routing, routed, gating);
    if (ticket) sum = by_mail(sum, ticket);
    if (!is_apart) return sum;
    const Tensor own = GatedMlp{shared->mlp, gating}(x);
    return sum + gated({Gating::glu}, repeated(shared_gate, x.width()), own);
}

Mixture Mixture::read(const Module& router, const Module& experts, int hidden, ExpertShape::Fusion fusion) {
    const Config& config = router.config();
    const ExpertShape shape{config.size("num_experts", kMaxExperts), config.width(), hidden, fusion};
    if (shape.count * config.layers() > kMaxExpertsInAll)
        throw Error(Status::unsupported, "{} is {} in each of {} layers, more than the limit of {} in all",
                    config.where("num_experts"), shape.count, config.layers(), kMaxExpertsInAll);
    // A router is tiny, and an error in it changes which experts run.
    return {.router = router.as_stored().projection(shape.count, shape.width, Bias{fusion == ExpertShape::alternating}),
            .routed = experts.experts(shape),
            .chosen = config.size("num_experts_per_tok", shape.count)};
}

}  // namespace kerf
