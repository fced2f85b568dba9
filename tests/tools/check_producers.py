"""Quantizes a real Llama-family model with each producer, and checks that kerf runs the output as it stands.

    python tests/tools/check_producers.py MODEL OUTPUT [CASE ...]

kerf's perplexity must be within 1% of that of the producer's own dequantized weights, run in f32 by transformers.
Needs auto-round, llmcompressor, gguf, and llama.cpp's llama-quantize on the PATH. Models already in OUTPUT are reused.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 0.01

Tensors = dict[str, torch.Tensor]
Settings = dict[str, Any]


def run_auto_round(source: Path, target: Path, form: str, **settings: Any) -> None:
    from auto_round import AutoRound

    rounder = AutoRound(str(source), iters=0, disable_opt_rtn=True, device_map="cpu", **settings)
    rounder.quantize()
    rounder.save_quantized(str(target), format=form)


def run_llmcompressor(source: Path, target: Path, scheme: str, **changes: Any) -> None:
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    group = preset_name_to_scheme(scheme, ["Linear"])
    group.weights = group.weights.model_copy(update=changes)
    model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    oneshot(model=model, recipe=QuantizationModifier(config_groups={"group_0": group}, ignore=["lm_head"]))
    model.save_pretrained(target, save_compressed=True)
    AutoTokenizer.from_pretrained(source).save_pretrained(target)


def write_f16_gguf(source: Path, target: Path) -> None:
    """Stands in for llama.cpp's converter, which its packages leave out."""
    import gguf

    model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    config, tokenizer = model.config, AutoTokenizer.from_pretrained(source)
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_vocab_size(config.vocab_size)

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    added = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in range(len(tokens))]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # GGUF's Llama rotates adjacent pairs, not halves
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[1]).transpose(1, 2).reshape(values.shape)
        values = values.half() if values.ndim == 2 else values.float()
        writer.add_tensor(names.get_name(name, (".weight",)), values.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


def run_llama_quantize(source: Path, target: Path) -> None:
    f16 = target.with_name("F16.gguf")
    if not f16.exists():
        write_f16_gguf(source, f16)
    subprocess.run(["llama-quantize", f16, target, target.stem], check=True, capture_output=True)


# By the name that each has in OUTPUT. SmolLM2's width of 576 leaves groups and blocks of 128 a short last one.
CASES: dict[str, Callable[[Path, Path], None]] = {
    "auto-round-int4": partial(run_auto_round, form="auto_round", bits=4, group_size=128, sym=True),
    "auto-round-awq": partial(run_auto_round, form="auto_awq", bits=4, group_size=64, sym=False),
    "auto-round-gptq-int8": partial(run_auto_round, form="auto_gptq", bits=8, group_size=128, sym=True),
    "llmcompressor-w4a16": partial(run_llmcompressor, scheme="W4A16", group_size=64),
    "llmcompressor-w4a16-asymmetric": partial(run_llmcompressor, scheme="W4A16_ASYM", group_size=32),
    "llmcompressor-fp8": partial(run_llmcompressor, scheme="FP8_DYNAMIC"),
    "llmcompressor-nvfp4": partial(run_llmcompressor, scheme="NVFP4A16"),
    "llmcompressor-mxfp4": partial(run_llmcompressor, scheme="MXFP4A16"),
    **{f"{kind}.gguf": run_llama_quantize for kind in ("Q8_0", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M")},
}


def unpack_auto_round(stored: Tensors, config: Settings, inputs: int) -> torch.Tensor:
    from auto_round.export.export_to_awq.utils import dequantize_gemm
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    bits, group_size, scales = config["bits"], config["group_size"], stored["scales"].float()
    if config["quant_method"] == "awq":
        return dequantize_gemm(stored["qweight"], stored["qzeros"], scales, bits, group_size).T
    filled = len(scales) * group_size  # its forward pass takes whole groups only
    layer = QuantLinear(bits, group_size, filled, scales.shape[1], bias=False)
    layer.qweight[: len(stored["qweight"])] = stored["qweight"]
    layer.qzeros, layer.scales = stored["qzeros"], scales
    return layer(torch.eye(inputs, filled)).T


def unpack_compressed_tensors(stored: Tensors, config: Settings, _inputs: int) -> torch.Tensor:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    if stored["weight_scale"].dtype == torch.bfloat16:  # it computes in the scale's type
        stored["weight_scale"] = stored["weight_scale"].float()
    scheme = QuantizationScheme(**config["config_groups"]["group_0"])
    return BaseCompressor.get_value_from_registry(config["format"]).decompress(stored, scheme)["weight"]


def dequantized_model(source: Path, quantized: Path) -> torch.nn.Module:
    if quantized.suffix == ".gguf":  # transformers unpacks it with the gguf package
        return AutoModelForCausalLM.from_pretrained(quantized.parent, gguf_file=quantized.name, dtype=torch.float32)
    config = json.loads((quantized / "config.json").read_text())["quantization_config"]
    unpack = unpack_compressed_tensors if config["quant_method"] == "compressed-tensors" else unpack_auto_round
    tensors = {name: tensor for file in quantized.glob("*.safetensors") for name, tensor in load_file(file).items()}
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        prefix = name.removesuffix("weight")
        stored = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        parameter.data.copy_(stored["weight"] if len(stored) == 1 else unpack(stored, config, parameter.shape[-1]))
    return model


@torch.no_grad()
def reference_perplexity(source: Path, quantized: Path, text: Path) -> float:
    encode = AutoTokenizer.from_pretrained(source)
    tokens = encode(text.read_text(encoding="utf-8"), add_special_tokens=False, return_tensors="pt").input_ids
    return math.exp(dequantized_model(source, quantized)(tokens, labels=tokens).loss.item())


def kerf_perplexity(program: Path, quantized: Path, text: Path, precise: bool) -> float:
    """NaN if kerf fails, whose message then shows on stderr."""
    options = ["--precise"] if precise else []
    result = subprocess.run([program, "perplexity", quantized, "-f", text, *options], stdout=subprocess.PIPE, text=True)
    match = re.search(r"perplexity (\S+) over", result.stdout)
    return float(match[1]) if match else math.nan


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="the folder of SmolLM2-135M-Instruct")
    parser.add_argument("output", type=Path, help="where the quantized models are kept")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--kerf", type=Path, default=ROOT / "build" / "kerf")
    parser.add_argument("--text", type=Path, default=ROOT / "tests" / "data" / "perplexity.txt")
    parser.add_argument("--precise", action="store_true", help="use kerf's slow f32 kernels, to check decoding alone")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(unknown)}")

    args.output.mkdir(parents=True, exist_ok=True)
    table, passed = [f"{'model':32} {'producer':>9} {'kerf':>9}  difference"], True
    for name in args.cases or CASES:
        quantized = args.output / name
        if not quantized.exists():
            CASES[name](args.model, quantized)
        expected = reference_perplexity(args.model, quantized, args.text)
        got = kerf_perplexity(args.kerf, quantized, args.text, args.precise)
        close = abs(got / expected - 1) <= TOLERANCE
        table.append(f"{name:32} {expected:9.4f} {got:9.4f}  {got / expected - 1:+.3%}{'' if close else '  FAILED'}")
        passed &= close
    print("\n".join(table))  # at the end, because the producers log to stdout
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
