#include "models/blocks/delta_net.h"

#include "models/views.h"

namespace kerf {
namespace {

constexpr int kMaxTaps = 16;

// Qwen3-Next has one matrix that holds, for each key head: its query, its key, its values and their z.
void read_fused_qkvz(const Module& module, int width, DeltaNet& block) {
    const int heads = block.shape.key_heads, key = block.shape.key_dim;
    const int values = block.shape.value_heads / heads * block.shape.value_dim, period = 2 * key + 2 * values;
    const Projection fused = module.projection(heads * period, width);
    std::vector<RowRange> qkv;
    for (const RowRange part : {RowRange{0, key}, {key, key}, {2 * key, values}})
        for (const RowRange range : rows_in_each(heads, period, part.first, part.count)) qkv.push_back(range);
    block.qkv_proj = select_part(fused, "qkv", qkv);
    block.z_proj = select_part(fused, "z", rows_in_each(heads, period, 2 * key + values, values));
}

// Likewise, for each key head: b of its value heads, then their a.
void read_fused_ba(const Module& module, int width, DeltaNet& block) {
    const int heads = block.shape.key_heads, group = block.shape.value_heads / heads;
    const Projection fused = module.projection(2 * heads * group, width);
    block.b_proj = select_part(fused, "b", rows_in_each(heads, 2 * group, 0, group));
    block.a_proj = select_part(fused, "a", rows_in_each(heads, 2 * group, group, group));
}

DeltaShape read_shape(const Module& module) {
    const Config& config = module.config();
    const int key_heads = config.size("linear_num_key_heads", kMaxHeads);
    const int value_heads = config.size("linear_num_value_heads", kMaxHeads);
    config.require_multiple("linear_num_value_heads", value_heads, "linear_num_key_heads", key_heads);
    return {.key_heads = key_heads,
            .value_heads = value_heads,
            .key_dim = config.size("linear_key_head_dim", kMaxHeadDim),
            .value_dim = config.size("linear_value_head_dim", kMaxHeadDim),
            .tiled = module.dialect().tiles_value_heads(),
            .decay = module.decay(value_heads),
            .time_bias = module["dt_bias"].floats({value_heads})};
}

}  // namespace

Tensor DeltaNet::operator()(Tensor x) const {  // x: [tokens, width]
    const Tensor qkv = linear(x, qkv_proj);    // [tokens, 2 * key_heads * key_dim + value_heads * value_dim]
    const Tensor z = linear(x, z_proj);        // [tokens, value_heads * value_dim]
    const Tensor b = linear(x, b_proj);        // [tokens, value_heads]: how strongly to write
    const Tensor a = linear(x, a_proj);        // [tokens, value_heads]: how much to forget
    const Tensor heads = gated_delta(causal_conv(qkv, taps), b, a, shape);
    return linear(gated({Gating::swiglu}, z, rms_norm(heads, norm)), out_proj);
}

DeltaNet DeltaNet::read(const Module& module) {
    DeltaNet block{.shape = read_shape(module)};
    const int width = module.config().width(), value_heads = block.shape.value_heads;
    const int values = value_heads * block.shape.value_dim;
    const int channels = 2 * block.shape.key_heads * block.shape.key_dim + values;
    if (module["in_proj_qkvz"].exists()) {
        read_fused_qkvz(module["in_proj_qkvz"], width, block);
    } else {
        module.read_siblings({{"in_proj_qkv", channels, block.qkv_proj}, {"in_proj_z", values, block.z_proj}}, width);
    }
    if (module["in_proj_ba"].exists()) {
        read_fused_ba(module["in_proj_ba"], width, block);
    } else {
        module.read_siblings({{"in_proj_b", value_heads, block.b_proj}, {"in_proj_a", value_heads, block.a_proj}},
                             width);
    }
    block.taps = module["conv1d.weight"].floats({channels, module.config().size("linear_conv_kernel_dim", kMaxTaps)});
    block.norm = module["norm"].norm(block.shape.value_dim, Gain::plain);  // unlike every other norm of these models
    block.out_proj = module["out_proj"].projection(width, values);
    return block;
}

}  // namespace kerf
