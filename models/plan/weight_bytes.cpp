#include "models/plan/weight_bytes.h"

namespace kerf {
namespace {

double bytes_of_all(std::initializer_list<Projection> projections) {
    double bytes = 0;
    for (const Projection& projection : projections) {
        if (projection.weight) bytes += bytes_of(*projection.weight);
        for (const LowRank& update : projection.updates) bytes += bytes_of(*update.a) + bytes_of(*update.b);
    }
    return bytes;
}

}  // namespace

double bytes_of(const Weight& weight) {
    constexpr double kScaleBits[] = {0, 16, 16, 32, 8, 8, 8}, kOffsetBits[] = {0, 8, 8};
    const WeightType& type = weight.type();
    const double scale_bits = is_grid(type.codes) ? 4 : kScaleBits[static_cast<int>(type.scales)];
    const double group_bits = scale_bits + kOffsetBits[static_cast<int>(type.offsets)];
    return ((octet_bits(type.codes) / 8.0 + group_bits / type.group) / 8 * weight.cols() + sizeof(float)) *
           weight.rows();
}

double bytes_of(const Mlp& mlp) { return bytes_of_all({mlp.gate, mlp.up, mlp.down}); }

double bytes_of(const GatedMlp& block) { return bytes_of(block.mlp); }

double bytes_of(const Attention& block) {
    const double indexer = block.indexer ? bytes_of_all({block.indexer->q_proj, block.indexer->k_proj}) : 0;
    return indexer + bytes_of_all({block.q_proj, block.k_proj, block.v_proj, block.o_proj,
                                   block.gate_proj.value_or(Projection{})});
}

double bytes_of(const DeltaNet& block) {
    return bytes_of_all({block.qkv_proj, block.z_proj, block.b_proj, block.a_proj, block.out_proj});
}

double bytes_of(const Mixture& block) {
    return (block.ticket ? 0 : bytes_of(block.routed)) + (block.shared ? bytes_of(block.shared->mlp) : 0);
}

double bytes_of(const std::vector<Mlp>& experts) {
    double bytes = 0;
    for (const Mlp& expert : experts) bytes += bytes_of(expert);
    return bytes;
}

double bytes_of(const Layer& layer) {
    const auto of = [](const auto& branch) {
        const double own =
            branch.block ? std::visit([](const auto& block) { return bytes_of(block); }, *branch.block) : 0;
        return own + bytes_of_all({branch.streams.down, branch.streams.up, branch.streams.inject});
    };
    double bytes = of(layer.mixer);
    for (const Branch<FeedForward>& branch : layer.feed_forward) bytes += of(branch);
    if (layer.ngrams) bytes += bytes_of_all({layer.ngrams->key_proj, layer.ngrams->value_proj});
    if (layer.own_input) bytes += bytes_of_all({layer.own_input->gate, layer.own_input->projection});
    return bytes;
}

}  // namespace kerf
