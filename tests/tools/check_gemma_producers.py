"""Quantizes a tiny random Gemma 4, dense and with experts, with each producer, and runs the output as it stands.

    python tests/tools/check_gemma_producers.py OUTPUT [CASE ...]

This checks the names and the experts' layouts that the producers write. `kerf logits --precise` must agree with
transformers on the dequantized weights. Needs auto-round, llmcompressor and nvidia-modelopt. Models already in OUTPUT
are reused.
"""

import argparse
import json
import multiprocessing
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from check_producers import ROOT, Settings, Tensors, run_auto_round, run_llmcompressor, unpack_compressed_tensors
from check_producers import unpack_auto_round as unpack_qweight
from model_fixtures import distribution, gemma4, values
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, Gemma4Config, Gemma4TextConfig

TOLERANCE = 1e-4
TOKENS = list(range(2, 42))
VARIANTS: dict[str, Settings] = {
    "dense": {},
    "moe": {"enable_moe_block": True, "num_experts": 32, "top_k_experts": 2, "moe_intermediate_size": 64},
}


def write_source(folder: Path, settings: Settings, wrapped: bool) -> None:
    sizes = {"vocab_size": 1024, "hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "head_dim": 32}
    text = gemma4(**sizes, global_head_dim=64, num_global_key_value_heads=1, **settings)
    config = Gemma4Config(text_config=text) if wrapped else Gemma4TextConfig(**text)
    model = AutoModelForCausalLM.from_config(config).bfloat16()
    for name, tensor in model.state_dict().items():
        if name != "lm_head.weight":
            tensor.copy_(values(name, *distribution(name, list(tensor.shape), "gemma4"), list(tensor.shape)))
    model.save_pretrained(folder)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(ROOT / "tests" / "data" / "gemma" / name, folder)


def run_modelopt(source: Path, target: Path, recipe: str) -> None:
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint

    model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    quantization.quantize(model, getattr(quantization, recipe), lambda m: m(torch.arange(1024).reshape(8, -1)))
    export_hf_checkpoint(model, export_dir=target)


CASES: dict[str, Callable[[Path, Path], None]] = {
    "auto-round": partial(run_auto_round, form="auto_round", bits=4, group_size=64, sym=True),
    "auto-round-awq": partial(run_auto_round, form="auto_awq", bits=4, group_size=64, sym=False),
    "auto-round-gptq": partial(run_auto_round, form="auto_gptq", bits=4, group_size=64, sym=True),
    "llmcompressor-w4a16": partial(run_llmcompressor, scheme="W4A16", group_size=64),
    "llmcompressor-fp8": partial(run_llmcompressor, scheme="FP8_DYNAMIC"),
    "llmcompressor-nvfp4": partial(run_llmcompressor, scheme="NVFP4A16"),
    "llmcompressor-mxfp4": partial(run_llmcompressor, scheme="MXFP4A16"),
    "modelopt-fp8": partial(run_modelopt, recipe="FP8_DEFAULT_CFG"),
    "modelopt-nvfp4": partial(run_modelopt, recipe="NVFP4_DEFAULT_CFG"),
}


def unpack_compressed(stored: Tensors, config: Settings, inputs: int) -> torch.Tensor:
    """The package's own steps, but in f32 for NVFP4, whose weights its decompressor rounds to BF16."""
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationScheme, dequantize

    if "weight_global_scale" not in stored:
        return unpack_compressed_tensors(stored, config, inputs)
    codes = unpack_fp4_from_uint8(stored["weight_packed"], len(stored["weight_packed"]), inputs, torch.float32)
    weights = QuantizationScheme(**config["config_groups"]["group_0"]).weights
    return dequantize(codes, stored["weight_scale"].float(), args=weights, global_scale=stored["weight_global_scale"])


def unpack_modelopt(stored: Tensors, _config: Settings, inputs: int) -> torch.Tensor:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    codes, scales = stored["weight"], stored["weight_scale"]
    if codes.dtype != torch.uint8:
        return codes.float() * scales
    packed = NVFP4QTensor(torch.Size([len(codes), inputs]), torch.float32, codes)
    return packed.dequantize(scale=scales, double_scale=stored["weight_scale_2"], block_sizes={-1: 16})


@torch.no_grad()
def reference_logits(source: Path, quantized: Path) -> torch.Tensor:
    config = json.loads((quantized / "config.json").read_text())["quantization_config"]
    unpackers = {"compressed-tensors": unpack_compressed, "modelopt": unpack_modelopt}
    unpack = unpackers.get(config["quant_method"], unpack_qweight)
    tensors = {name: tensor for file in quantized.glob("*.safetensors") for name, tensor in load_file(file).items()}

    def matrix(module: str, inputs: int) -> torch.Tensor:
        stored = {key.removeprefix(module + "."): t for key, t in tensors.items() if key.startswith(module + ".")}
        return stored["weight"] if len(stored) == 1 else unpack(stored, config, inputs)

    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        inputs = parameter.shape[-1]
        if stack := re.fullmatch(r"(.*\.experts)\.(\w+)_proj", name):
            for index, expert in enumerate(parameter):
                parts = [matrix(f"{stack[1]}.{index}.{part}_proj", inputs) for part in stack[2].split("_")]
                expert.copy_(torch.cat(parts))
        else:
            parameter.copy_(matrix(name.removesuffix(".weight"), inputs) if parameter.ndim == 2 else tensors[name])
    return model(torch.tensor([TOKENS])).logits[0]


def kerf_logits(program: Path, quantized: Path) -> torch.Tensor:
    file = quantized / "logits.npy"
    tokens = ",".join(map(str, TOKENS))
    subprocess.run([program, "logits", quantized, "--precise", "--tokens", tokens, "-o", file], check=True)
    return torch.from_numpy(np.load(file))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="where the models are kept")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--kerf", type=Path, default=ROOT / "build" / "kerf")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(unknown)}")

    errors = {}
    for variant, settings in VARIANTS.items():
        for name in args.cases or CASES:
            wrapped = not name.startswith("auto-round")  # which wants the image processor of a multimodal model
            source, quantized = args.output / f"{variant}-{name}-source", args.output / f"{variant}-{name}"
            write_source(source, settings, wrapped)
            if not quantized.exists():
                # The producers patch transformers, each in its own way.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    process.submit(CASES[name], source, quantized).result()
            expected, got = reference_logits(source, quantized), kerf_logits(args.kerf, quantized)
            errors[quantized.name] = ((got - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
    for name, error in errors.items():  # at the end, because the producers log to stdout
        print(f"{name:32} {error:.1e}{'' if error < TOLERANCE else '  FAILED'}")
    return 0 if all(error < TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
