#include "models/dialects/gguf_names.h"

#include <utility>

#include "base/error.h"

namespace kerf {
namespace {

// Modules, and the tensors that are not a module's weight or bias. A layer's own name is left out.
constexpr std::pair<std::string_view, std::string_view> kNames[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_proj+k_proj+v_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_qkv+in_proj_z", "attn_qkv_gate"},
    {"linear_attn.in_proj_b+in_proj_a", "ssm_beta_alpha"},
    {"linear_attn.in_proj_qkvz", "ssm_in"},
    {"linear_attn.in_proj_ba", "ssm_ba"},
    {"linear_attn.conv1d.weight", "ssm_conv1d.weight"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"},
    {"mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"experts.gate_up_proj", "ffn_gate_up_exps"},
    {"experts.gate_proj", "ffn_gate_exps"},
    {"experts.up_proj", "ffn_up_exps"},
    {"experts.down_proj", "ffn_down_exps"},
    {"attn_hyper_connection.hc_norm", "hc_attn_norm"},
    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down"},
    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up"},
    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject"},
    {"attn_hyper_connection.input_mix_weight_down+block_inject_weight", "hc_attn_down_inject"},
    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm"},
    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"},
    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"},
    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"},
    {"mlp_hyper_connection.input_mix_weight_down+block_inject_weight", "hc_ffn_down_inject"},
    {"hyper_connection_mixer.hc_norm", "output_hc_norm"},
    {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
    {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up"},
    {"mtp.hyper_connection_mixer.hc_norm", "nextn.hc_head_norm"},
    {"mtp.hyper_connection_mixer.input_mix_weight_down", "nextn.hc_head_down"},
    {"mtp.hyper_connection_mixer.input_mix_weight_up", "nextn.hc_head_up"},
    {"self_attn.indexer.index_qk_proj", "indexer.q_proj"},
    {"self_attn.indexer.q_proj", "indexer.q_proj"},
    {"self_attn.indexer.k_proj", "indexer.k_proj"},
    {"self_attn.indexer.q_layernorm", "indexer.q_norm"},
    {"self_attn.indexer.k_layernorm", "indexer.k_norm"},
    {"ple.key_proj", "ple_key"},
    {"ple.value_proj", "ple_value"},
    {"ple.norm_key", "ple_norm_key"},
    {"ple.norm_query", "ple_norm_query"},
    {"ple.norm_conv", "ple_norm_conv"},
    {"ple.conv1d.weight", "ple_conv1d.weight"},
    {"mtp.pre_fc_norm_embedding", "nextn.enorm"},
    {"mtp.pre_fc_norm_hidden", "nextn.hnorm"},
    {"mtp.fc", "nextn.eh_proj"},
    {"mtp.fc_hidden", "nextn.eh_proj"},
    {"mtp.norm", "nextn.shared_head_norm"},
    {"mtp.embed_tokens", "nextn.embed_tokens"},
    {"mtp.lm_head", "nextn.shared_head_head"},
    {"fc", "fc"},  // from here on, DFlash's
    {"hidden_norm", "enc.output_norm"},
    {"attention_conv.base_kernel", "attn_conv_base"},
    {"attention_conv.kernel_projection", "attn_conv_proj"},
    {"mlp_conv.base_kernel", "ffn_conv_base"},
    {"mlp_conv.kernel_projection", "ffn_conv_proj"},
    {"candidate_selector.hidden_projection", "selector_hidden"},
    {"candidate_selector.predecessor_codebook", "selector_predecessor"},
    {"candidate_selector.successor_codebook", "selector_successor"},
};

}  // namespace

std::string gguf_name(std::string_view name) {
    constexpr std::string_view kLayer = "layers.";
    std::string block;
    if (name.starts_with(kLayer)) {
        const size_t end = name.find('.', kLayer.size()) + 1;
        block = text("blk.{}", name.substr(kLayer.size(), end - kLayer.size()));
        name.remove_prefix(end);
    }
    for (const auto& [transformers, gguf] : kNames)
        if (name == transformers) return block.append(gguf);
    throw Error(Status::internal, "internal error: {} has no name in GGUF", name);
}

std::vector<RowRange> halves_of_heads(int rows, int head_dim) {
    std::vector<RowRange> ranges;
    for (int head = 0; head < rows; head += head_dim) {
        ranges.push_back({head, (head_dim + 1) / 2, 2});
        ranges.push_back({head + 1, head_dim / 2, 2});
    }
    return ranges;
}

}  // namespace kerf
