// The architectures, each read from the root of a checkpoint. model.cpp gives them their names.
#pragma once

#include "models/blocks/draft_head.h"

namespace kerf {

Decoder read_llama(const Module& model);
Decoder read_smollm3(const Module& model);

Decoder read_qwen2(const Module& model);
Decoder read_qwen3(const Module& model);
Decoder read_qwen3_moe(const Module& model);
Decoder read_qwen3_next(const Module& model);
Decoder read_qwen3_5(const Module& model);
Decoder read_qwen3_5_moe(const Module& model);

DraftHead read_qwen3_next_head(const Module& model);
DraftHead read_qwen3_5_head(const Module& model);
DraftHead read_qwen3_5_moe_head(const Module& model);

Decoder read_qwen4(const Module& model);
Decoder read_qwen4_moe(const Module& model);
DraftHead read_qwen4_head(const Module& model);
DraftHead read_qwen4_moe_head(const Module& model);

Decoder read_gpt_oss(const Module& model);

Decoder read_gemma4(const Module& model);

}  // namespace kerf
