// GPT-OSS's own experts: `_blocks` [experts, rows, inputs / 32, 16] and `_scales` [experts, rows, inputs / 32].
#include "quant/formats/format.h"
#include "quant/formats/scaled_matrix.h"

namespace kerf {

std::vector<WeightPtr> mxfp4_stack(TensorTable& tensors, const LinearModule& module, int count) {
    const int64_t blocks = ceil_div<int64_t>(module.inputs, 32);
    const StoredTensor& codes = tensors.take(module.name + "_blocks", {"U8"}, {count, module.rows, blocks, 16});
    const StoredTensor& scales = tensors.take(module.name + "_scales");
    scales.expect_shape({count, module.rows, blocks});
    return each_expert(count, [&](int expert) {
        StoredTensor rows = codes.slice(expert, count);
        rows.shape = {module.rows, blocks * 16};
        return mxfp4_weight(module.expert(expert), rows, scales.slice(expert, count));
    });
}

}  // namespace kerf
