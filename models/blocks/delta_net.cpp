#include "models/blocks/delta_net.h"

#include "models/views.h"

namespace kerf {
namespace {

constexpr int kMaxTaps = 16;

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

DeltaNet::FusedRows DeltaNet::fused_rows(const DeltaShape& shape) {
    const int heads = shape.key_heads, key = shape.key_dim, group = shape.value_heads / heads;
    const int values = group * shape.value_dim, period = 2 * key + 2 * values;
    FusedRows rows{.z = rows_in_each(heads, period, 2 * key + values, values),
                   .b = rows_in_each(heads, 2 * group, 0, group),
                   .a = rows_in_each(heads, 2 * group, group, group)};
    for (const RowRange part : {RowRange{0, key}, {key, key}, {2 * key, values}})
        for (const RowRange range : rows_in_each(heads, period, part.first, part.count)) rows.qkv.push_back(range);
    return rows;
}

Tensor DeltaNet::operator()(Tensor x) const {  // x: [tokens, width]
    const Tensor qkv = linear(x, qkv_proj);    // [tokens, 2 * key_heads * key_dim + value_heads * value_dim]
    const Tensor z = linear(x, z_proj);        // [tokens, value_heads * value_dim]
    const Tensor b = linear(x, b_proj);        // [tokens, value_heads]: how strongly to write
    const Tensor a = linear(x, a_proj);        // [tokens, value_heads]: how much to forget
    const Tensor heads = gated_delta(causal_conv(qkv, taps), b, a, shape);
    return linear(gated(gating, z, rms_norm(heads, norm)), out_proj);
}

DeltaNet DeltaNet::read(const Module& module) {
    DeltaNet block{.shape = read_shape(module)};
    const int width = module.config().width(), value_heads = block.shape.value_heads;
    const int values = value_heads * block.shape.value_dim;
    const int channels = 2 * block.shape.key_heads * block.shape.key_dim + values;
    const FusedRows rows = fused_rows(block.shape);
    if (module["in_proj_qkvz"].exists()) {
        const Projection fused = module["in_proj_qkvz"].projection(channels + values, width);
        block.qkv_proj = select_part(fused, "qkv", rows.qkv);
        block.z_proj = select_part(fused, "z", rows.z);
    } else {
        module.read_siblings({{"in_proj_qkv", channels, block.qkv_proj}, {"in_proj_z", values, block.z_proj}}, width);
    }
    if (module["in_proj_ba"].exists()) {
        const Projection fused = module["in_proj_ba"].projection(2 * value_heads, width);
        block.b_proj = select_part(fused, "b", rows.b);
        block.a_proj = select_part(fused, "a", rows.a);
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
