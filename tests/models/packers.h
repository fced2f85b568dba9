// Random matrices as each producer stores them, beside the floats that they stand for. No code is shared with quant/.
#pragma once

#include "tests/models/tensors.h"

namespace kerf::test {

struct PackedMatrix {
    std::map<std::string, StoredTensor> parts;  // by the end of their names: "qweight", "weight_scale"
    FloatTensor values;                         // [rows, inputs], of about unit gain
};

// The numbers are derived from `name`. Rows are a multiple of 8, and inputs of 32.
using Packer = PackedMatrix (*)(const std::string& name, int rows, int inputs);

// What each of the packers' producers writes as `quantization_config`.
std::map<Packer, Json> quantization_configs();

namespace pack {

PackedMatrix gptq(const std::string& name, int rows, int inputs);        // int4, groups of 32, zero points, act-order
PackedMatrix auto_round(const std::string& name, int rows, int inputs);  // int4, groups of 128, symmetric
PackedMatrix awq(const std::string& name, int rows, int inputs);         // int4, groups of 64, zero points

// compressed-tensors
PackedMatrix w4a16(const std::string& name, int rows, int inputs);             // groups of 32
PackedMatrix w4a16_asymmetric(const std::string& name, int rows, int inputs);  // groups of 32
PackedMatrix w8a8(const std::string& name, int rows, int inputs);              // int8, a scale for each row
PackedMatrix fp8_by_row(const std::string& name, int rows, int inputs);
PackedMatrix mxfp4(const std::string& name, int rows, int inputs);
PackedMatrix nvfp4(const std::string& name, int rows, int inputs);

PackedMatrix modelopt_nvfp4(const std::string& name, int rows, int inputs);
PackedMatrix modelopt_fp8(const std::string& name, int rows, int inputs);
PackedMatrix fp8_blocks(const std::string& name, int rows, int inputs);  // 128 by 128, short at the edges

}  // namespace pack
}  // namespace kerf::test
