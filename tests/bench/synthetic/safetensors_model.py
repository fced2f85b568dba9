"""A model's safetensors folder, laid out as each format's producer does it."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from .configs import GEMMA_OUTPUT_GAIN, Config, gemma_attention, gemma_hidden, gemma_shares
from .safetensors_file import E4M3_SPREAD, Fill, Tensor, write
from .vocabulary import END_OF_TEXT, write_tokenizer

GROUP = 128  # AutoRound's group, and the side of an FP8 block
WEIGHT = Fill()
ROUTER = Fill(std=0.02)
QUANTIZATION: dict[str, Config] = {
    "fp8": {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [GROUP, GROUP]},
    "autoround": {
        "quant_method": "auto-round",
        "packing_format": "auto_round:auto_gptq",
        "bits": 4,
        "group_size": GROUP,
        "sym": True,
        "data_type": "int",
        "block_name_to_quantize": "model.layers",
        "extra_config": {r"mlp\.(gate|shared_expert_gate)$|router\.proj$": {"bits": 16, "data_type": "fp"}},
    },
    "mxfp4": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
    },
}


def linear(module: str, rows: int, inputs: int, form: str, share: float = 1.0) -> Iterator[Tensor]:
    groups = math.ceil(inputs / GROUP)
    if form == "fp8":
        scale = Fill(mean=WEIGHT.std / E4M3_SPREAD, std=WEIGHT.std / E4M3_SPREAD / 8)
        yield Tensor(f"{module}.weight", (rows, inputs), Fill("F8_E4M3"), share)
        yield Tensor(f"{module}.weight_scale_inv", (math.ceil(rows / GROUP), groups), scale, share)
    elif form == "autoround":  # symmetric: every zero point is 8, stored as 7, and need not be read
        scale = Fill("F16", mean=WEIGHT.std / 4.6, std=WEIGHT.std / 4.6 / 8, either_sign=True)
        yield Tensor(f"{module}.qweight", (inputs // 8, rows), Fill("I32"), share)
        yield Tensor(f"{module}.qzeros", (groups, math.ceil(rows / 8)), Fill("I32", mean=0x77777777), share=0)
        yield Tensor(f"{module}.scales", (groups, rows), scale, share)
    else:
        yield Tensor(f"{module}.weight", (rows, inputs), WEIGHT, share)


def norm(module: str, width: int, centre: float) -> Tensor:
    return Tensor(f"{module}.weight", (width,), Fill(std=0.02, mean=centre))


def attention_shapes(c: Config, gated: bool) -> list[tuple[str, int, int]]:
    d, q, kv = c["hidden_size"], c["num_attention_heads"] * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    return [("q_proj", 2 * q if gated else q, d), ("k_proj", kv, d), ("v_proj", kv, d), ("o_proj", d, q)]


def gpt_oss_layer(c: Config, layer: str, form: str) -> Iterator[Tensor]:
    d, f, e = c["hidden_size"], c["intermediate_size"], c["num_local_experts"]
    for name, rows, inputs in attention_shapes(c, gated=False):
        yield from linear(f"{layer}.self_attn.{name}", rows, inputs, "bf16")
        yield Tensor(f"{layer}.self_attn.{name}.bias", (rows,), WEIGHT)
    yield Tensor(f"{layer}.self_attn.sinks", (c["num_attention_heads"],), Fill(std=1))
    yield Tensor(f"{layer}.mlp.router.weight", (e, d), ROUTER)
    yield Tensor(f"{layer}.mlp.router.bias", (e,), WEIGHT)
    share = c["num_experts_per_tok"] / e
    for name, rows, inputs in ("gate_up_proj", 2 * f, d), ("down_proj", d, f):
        stack = f"{layer}.mlp.experts.{name}"
        yield Tensor(f"{stack}_bias", (e, rows), WEIGHT, share)
        if form == "mxfp4":
            exponent = 127 + round(math.log2(WEIGHT.std / 2.9))
            yield Tensor(f"{stack}_blocks", (e, rows, inputs // 32, 16), Fill("U8"), share)
            yield Tensor(f"{stack}_scales", (e, rows, inputs // 32), Fill("U8", mean=exponent), share)
        else:
            yield Tensor(stack, (e, inputs, rows), WEIGHT, share)


def gated_attention(c: Config, module: str, form: str) -> Iterator[Tensor]:
    for name, rows, inputs in attention_shapes(c, gated=True):
        yield from linear(f"{module}.{name}", rows, inputs, form)
    yield norm(f"{module}.q_norm", c["head_dim"], 0)
    yield norm(f"{module}.k_norm", c["head_dim"], 0)


def delta_net(c: Config, module: str, form: str) -> Iterator[Tensor]:
    d, heads = c["hidden_size"], c["linear_num_value_heads"]
    values = heads * c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    for name, rows, inputs in ("in_proj_qkv", channels, d), ("in_proj_z", values, d), ("out_proj", d, values):
        yield from linear(f"{module}.{name}", rows, inputs, form)
    for name in "in_proj_b", "in_proj_a":  # smaller than an FP8 block, so Qwen leaves them in 16 bits
        yield from linear(f"{module}.{name}", heads, d, "bf16" if form == "fp8" else form)
    yield Tensor(f"{module}.conv1d.weight", (channels, 1, c["linear_conv_kernel_dim"]), Fill(std=0.5))
    yield Tensor(f"{module}.dt_bias", (heads,), Fill(std=0.5))
    yield Tensor(f"{module}.A_log", (heads,), Fill(std=0.1, mean=math.log(0.2)))
    yield norm(f"{module}.norm", c["linear_value_head_dim"], 1)


def swiglu(module: str, d: int, f: int, form: str, share: float = 1.0) -> Iterator[Tensor]:
    for name, rows, inputs in ("gate_proj", f, d), ("up_proj", f, d), ("down_proj", d, f):
        yield from linear(f"{module}.{name}", rows, inputs, form, share)


def qwen_experts(c: Config, module: str, form: str) -> Iterator[Tensor]:
    d, f, e = c["hidden_size"], c["moe_intermediate_size"], c["num_experts"]
    share = c["num_experts_per_tok"] / e
    yield Tensor(f"{module}.gate.weight", (e, d), ROUTER)
    yield Tensor(f"{module}.shared_expert_gate.weight", (1, d), WEIGHT)
    yield from swiglu(f"{module}.shared_expert", d, c["shared_expert_intermediate_size"], form)
    if form == "bf16":
        yield Tensor(f"{module}.experts.gate_up_proj", (e, 2 * f, d), WEIGHT, share)
        yield Tensor(f"{module}.experts.down_proj", (e, d, f), WEIGHT, share)
    else:
        for expert in range(e):
            yield from swiglu(f"{module}.experts.{expert}", d, f, form, share)


def qwen_layer(c: Config, layer: str, index: int, form: str) -> Iterator[Tensor]:
    if (index + 1) % c["full_attention_interval"] == 0:
        yield from gated_attention(c, f"{layer}.self_attn", form)
    else:
        yield from delta_net(c, f"{layer}.linear_attn", form)
    if "num_experts" in c:
        yield from qwen_experts(c, f"{layer}.mlp", form)
    else:
        yield from swiglu(f"{layer}.mlp", c["hidden_size"], c["intermediate_size"], form)


def gemma_layer(c: Config, layer: str, index: int, form: str) -> Iterator[Tensor]:
    d = c["hidden_size"]
    head, projections = gemma_attention(c, index)
    for name, rows, inputs in projections:
        yield from linear(f"{layer}.self_attn.{name}_proj", rows, inputs, form)
    for name in "q" if gemma_shares(c, index) else "qk":
        yield norm(f"{layer}.self_attn.{name}_norm", head, head**-0.25)
    yield from swiglu(f"{layer}.mlp", d, gemma_hidden(c, index), form)
    for name in "input", "pre_feedforward":
        yield norm(f"{layer}.{name}_layernorm", d, 1)
    for name in "post_attention", "post_feedforward":
        yield norm(f"{layer}.{name}_layernorm", d, GEMMA_OUTPUT_GAIN)
    yield Tensor(f"{layer}.layer_scalar", (1,), Fill(mean=1))
    if own := c["hidden_size_per_layer_input"]:
        yield from linear(f"{layer}.per_layer_input_gate", own, d, form)
        yield from linear(f"{layer}.per_layer_projection", d, own, form)
        yield norm(f"{layer}.post_per_layer_input_norm", d, GEMMA_OUTPUT_GAIN)
    if c.get("enable_moe_block"):
        e = c["num_experts"]
        share = c["top_k_experts"] / e
        for name in "pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2":
            yield norm(f"{layer}.{name}", d, 1)
        yield Tensor(f"{layer}.router.proj.weight", (e, d), ROUTER)
        yield Tensor(f"{layer}.router.scale", (d,), Fill(mean=d**0.5))
        yield Tensor(f"{layer}.router.per_expert_scale", (e,), Fill(mean=1), share)
        for expert in range(e):
            yield from swiglu(f"{layer}.experts.{expert}", d, c["moe_intermediate_size"], form, share)


def gemma_decoder(c: Config, form: str) -> Iterator[Tensor]:
    yield Tensor("model.embed_tokens.weight", (c["vocab_size"], c["hidden_size"]), Fill(std=0.04))
    # Of either sign, or the tied head would repeat each token.
    yield Tensor("model.norm.weight", (c["hidden_size"],), Fill(std=1))
    if own := c["hidden_size_per_layer_input"]:
        row = c["num_hidden_layers"] * own
        yield Tensor("model.embed_tokens_per_layer.weight", (c["vocab_size"], row), Fill(std=0.04), 0)
        yield Tensor("model.per_layer_model_projection.weight", (row, c["hidden_size"]), WEIGHT)
        yield norm("model.per_layer_projection_norm", own, 1)
    for index in range(c["num_hidden_layers"]):
        yield from gemma_layer(c, f"model.layers.{index}", index, form)


def decoder(c: Config, form: str) -> Iterator[Tensor]:
    d, vocab, gpt_oss = c["hidden_size"], c["vocab_size"], c["model_type"] == "gpt_oss"
    centre = 1 if gpt_oss else 0
    if c.get("tie_word_embeddings"):
        yield Tensor("model.embed_tokens.weight", (vocab, d), Fill(std=0.04))
    else:
        yield Tensor("model.embed_tokens.weight", (vocab, d), Fill(std=1), share=1 / vocab)
        yield Tensor("lm_head.weight", (vocab, d), Fill(std=0.04))
    yield norm("model.norm", d, centre)
    for index in range(c["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        yield norm(f"{layer}.input_layernorm", d, centre)
        yield norm(f"{layer}.post_attention_layernorm", d, centre)
        yield from gpt_oss_layer(c, layer, form) if gpt_oss else qwen_layer(c, layer, index, form)


def write_safetensors(folder: Path, c: Config, form: str) -> float:
    """Writes the decoder that `c` describes, and returns the weight bytes that one decoded token reads."""
    forms = ("bf16", "mxfp4") if c["model_type"] == "gpt_oss" else ("bf16", "fp8", "autoround")
    if form not in forms:
        raise ValueError(f"a {c['model_type']} model is written as {', '.join(forms)} or gguf, not as {form}")
    config = c | {"dtype": "bfloat16", "eos_token_id": END_OF_TEXT}
    if form in QUANTIZATION:
        config["quantization_config"] = QUANTIZATION[form]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_tokenizer(folder, c["vocab_size"])
    tensors = list((gemma_decoder if c["model_type"].startswith("gemma4") else decoder)(c, form))
    write(folder / "model.safetensors", tensors)
    return sum(t.nbytes * t.share for t in tensors)
