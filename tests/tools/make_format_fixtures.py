"""Writes tests/data/formats: tiny checkpoints, packed and unpacked by each format's own producer.

    python tests/tools/make_format_fixtures.py [PRODUCER ...]

Each folder holds one checkpoint and an expected.json. That gives every matrix's shape and its product with `probe`,
which takes far less room than the matrix and still moves if a single code is wrong.

`compressed-tensors-0.16` writes layouts that later versions dropped, so run it by itself with that version first on
PYTHONPATH. `gguf-small` needs the gguf package from llama.cpp's source tree, since the release on PyPI has no Q1_0,
Q2_0 or F8_E4M3. docs/verification.md lists the versions of the other packages.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[1] / "data" / "formats"

Tensors = dict[str, torch.Tensor]
Settings = dict[str, Any]


def probe(inputs: int) -> torch.Tensor:
    """Distinct values of 1 to 2 in size. producers_test.cpp has the same formula."""
    k = torch.arange(inputs, dtype=torch.float64)
    return (1 + (k * 0.6180339887498949) % 1) * torch.where(k % 3 == 0, -1, 1)


class Fixture:
    def __init__(self, name: str) -> None:
        torch.manual_seed(sum(name.encode()))
        self.folder = ROOT / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.tensors: Tensors = {}
        self.expected: Settings = {}

    def expect(self, name: str, weight: torch.Tensor) -> None:
        """`weight` is [rows, inputs], or [experts, rows, inputs]."""
        products = (weight.double() @ probe(weight.shape[-1])).flatten().tolist()
        self.expected[name] = {"shape": list(weight.shape), "products": [float(f"{p:.8g}") for p in products]}

    def add(self, module: str, tensors: Tensors, weight: torch.Tensor) -> None:
        self.tensors |= {f"{module}.{key}": value.contiguous() for key, value in tensors.items()}
        self.expect(module, weight)

    def write_json(self, name: str, content: Settings) -> None:
        (self.folder / name).write_text(json.dumps(content) + "\n")

    def save(self, quantization: Settings, side_file: str | None = None) -> None:
        save_file(self.tensors, self.folder / "model.safetensors")
        self.write_json("config.json", {} if side_file else {"quantization_config": quantization})
        if side_file:
            self.write_json(side_file, quantization)
        self.write_json("expected.json", self.expected)


def random_weight(*shape: int) -> torch.Tensor:
    """Rows and columns differ in size, so that a scale in the wrong place shows."""
    return torch.randn(shape) * (0.2 + torch.rand(shape[-1])) * (0.2 + torch.rand(shape[-2], 1))


@dataclass
class IntegerLayer:
    """A layer that lies exactly on its grid, so a packer has nothing to round."""

    bits: int
    group_size: int
    inputs: int
    sym: bool = False
    rows: int = 32
    shuffled: bool = False
    lowest_zero: int = 0

    def __post_init__(self) -> None:
        self.index = torch.arange(self.inputs) // (self.inputs if self.group_size < 0 else self.group_size)
        grid = (self.rows, int(self.index[-1]) + 1)
        if self.shuffled:
            self.index = self.index[torch.randperm(self.inputs)]
        self.scales = (0.01 + 0.1 * torch.rand(grid)).half().float()
        self.zeros = torch.randint(self.lowest_zero, 1 << self.bits, grid).float()
        self.zeros[1::5, 0] = self.lowest_zero
        if self.sym:
            self.scales *= torch.randn(grid).sign()
            self.zeros.fill_(1 << (self.bits - 1))
        codes = torch.randint(1 << self.bits, (self.rows, self.inputs))
        self.weight = self.scales[:, self.index] * (codes - self.zeros[:, self.index])
        self.linear = torch.nn.Linear(self.inputs, self.rows, bias=False)
        self.linear.weight.data = self.weight.clone()

    def settings(self) -> Settings:
        return {"bits": self.bits, "group_size": self.group_size, "sym": self.sym}


def buffers(module: torch.nn.Module) -> Tensors:
    return {key: value for key, value in module.state_dict().items() if key in ("qweight", "qzeros", "scales", "g_idx")}


def gptqmodel() -> None:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    for version in ("gptq", "gptq_v2"):
        fixture = Fixture(version)
        layers = {
            "short_last_group": IntegerLayer(4, 128, 160, sym=True),
            "zero_points": IntegerLayer(4, 32, 96),
            "act_order": IntegerLayer(4, 64, 160, shuffled=True),
            "two_bits": IntegerLayer(2, 16, 64),
            "three_bits": IntegerLayer(3, 32, 96, rows=64),
            "eight_bits": IntegerLayer(8, 32, 64),
            "per_channel": IntegerLayer(4, -1, 96, sym=True),
            "per_channel_zero_points": IntegerLayer(4, -1, 288),
        }
        dynamic: Settings = {"lm_head": {}, "-:.*visual.*": {}}
        for name, layer in layers.items():
            packed = TorchLinear(
                **layer.settings(), desc_act=layer.shuffled, in_features=layer.inputs, out_features=layer.rows
            )
            packed.pack_original(layer.linear, layer.scales, layer.zeros, layer.index.int())
            packed.post_init()
            torch.testing.assert_close(packed.dequantize_weight().T.float(), layer.weight, rtol=2e-3, atol=0)
            if version == "gptq":
                convert_gptq_v2_to_v1_format_module(packed, SimpleNamespace(bits=layer.bits, pack_dtype=torch.int32))
            fixture.add(f"model.{name}", buffers(packed), layer.weight)
            if name != "short_last_group":
                dynamic[rf"+:.*\.{name}$"] = layer.settings()
        config = {"quant_method": "gptq", "checkpoint_format": version, "desc_act": False, "dynamic": dynamic}
        fixture.save(
            config | layers["short_last_group"].settings(), "quantize_config.json" if version == "gptq" else None
        )


def auto_round() -> None:
    from auto_round.export.export_to_awq.utils import WQLinear_GEMM
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    def pack(packing: str, layer: IntegerLayer) -> Tensors:
        if packing.endswith("awq"):
            scales, zeros = layer.scales.T.contiguous(), layer.zeros.T.contiguous()
            return buffers(WQLinear_GEMM.from_linear(layer.linear, 4, layer.group_size, False, scales, zeros, "cpu"))
        source = qlinear_torch_zp if packing.endswith("auto_gptq") else qlinear_torch
        packed = source.QuantLinear(layer.bits, layer.group_size, layer.inputs, layer.rows, False)
        packed.device = "cpu"
        packed.pack(layer.linear, layer.scales, 1 << (layer.bits - 1) if layer.sym else layer.zeros, device="cpu")
        return buffers(packed) | ({"g_idx": layer.index.int()} if packing.endswith("gptqmodel") else {})

    for packing in ("auto_round:auto_gptq", "auto_round", "auto_round:gptqmodel", "auto_round:auto_awq"):
        fixture = Fixture(packing.replace(":", "_"))
        lowest = 1 if packing.endswith("auto_gptq") else 0  # it clamps a zero point of 0 in that packing
        default = IntegerLayer(4, 64, 128, sym=True)
        layers = {"default": default, "zero_points": IntegerLayer(4, 32, 64, lowest_zero=lowest)}
        if packing in ("auto_round:auto_gptq", "auto_round"):
            layers |= {f"bits_{b}": IntegerLayer(b, 32, 64, lowest_zero=lowest) for b in (2, 3, 5, 6, 7, 8)}
            layers |= {f"group_{g}": IntegerLayer(4, g, 128, lowest_zero=lowest) for g in (8, 24, 48)}
            layers["symmetric_bits_7"] = IntegerLayer(7, 32, 64, sym=True)
        extra: Settings = {"model.layers.0.gate": {"bits": 16, "data_type": "fp"}}
        for name, layer in layers.items():
            fixture.add(f"model.language_model.layers.0.{name}", pack(packing, layer), layer.weight)
            changed = {key: value for key, value in layer.settings().items() if value != default.settings()[key]}
            if changed:  # by pattern, or by a name with the text model's prefix
                extra[r"layers\.\d+\.zero_" if name == "zero_points" else f"model.layers.0.{name}"] = changed
        gate = random_weight(3, 10).bfloat16()
        fixture.add("model.language_model.layers.0.gate", {"weight": gate}, gate)
        config = {"quant_method": "auto-round", "packing_format": packing, "data_type": "int", "extra_config": extra}
        fixture.save(config | default.settings())


def autoawq() -> None:
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    fixture = Fixture("awq")
    layer = IntegerLayer(4, 32, 96)
    packed = WQLinear_GEMM.from_linear(layer.linear, 4, 32, scales=layer.scales.T, zeros=layer.zeros.T)
    weight = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32).T
    fixture.add("model.layer", buffers(packed), weight)
    fixture.save({"quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": 32, "zero_point": True})


def compress(fixture: Fixture, module: str, form: str, weights: Settings, rows: int, inputs: int) -> Settings:
    """Adds a module in one of compressed-tensors' formats, and returns its config group."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args = QuantizationArgs(**weights)
    weight = random_weight(rows, inputs)
    height, width = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or inputs)
    low, high = (
        -torch.nn.functional.max_pool2d(w[None], (height, width), ceil_mode=True)[0] for w in (-weight, weight)
    )
    extra: Tensors = {}
    if args.strategy == "tensor_group":
        extra["global_scale"] = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(low, -high, args, **extra)
    if args.strategy == "tensor":
        scale, zero = scale.reshape(1), zero.reshape(1)
    if args.actorder == "group":
        extra["g_idx"] = (torch.randperm(inputs) // width).int()

    scale = scale.bfloat16().float() if args.type == "int" else scale.float()
    state = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
    scheme = QuantizationScheme(targets=[module], weights=args, format=form)
    stored = BaseCompressor.get_value_from_registry(form).compress(
        state | {f"weight_{key}": value for key, value in extra.items()}, scheme
    )
    if args.type == "int":
        stored["weight_scale"] = scale.bfloat16()
    # `decompress` rounds FP4 to BF16 and misjudges ragged blocks. This is the matrix that the stored tensors stand for.
    fixture.add(module, stored, fake_quantize(weight, scale, zero, args, **extra))
    return scheme.model_dump(mode="json", exclude_none=True)


def save_groups(fixture: Fixture, groups: list[Settings]) -> None:
    named = {f"group_{i}": group for i, group in enumerate(groups)}
    fixture.save({"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": named})


def grouped(bits: int, size: int, **others: Any) -> Settings:
    return {"num_bits": bits, "strategy": "group", "group_size": size} | others


def compressed_tensors() -> None:
    fp8 = {"num_bits": 8, "type": "float"}
    mx = {"type": "float", "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    nv = {"type": "float", "strategy": "tensor_group", "scale_dtype": torch.float8_e4m3fn}
    cases: dict[str, tuple[str, Settings, int, int]] = {
        "w4": ("pack-quantized", grouped(4, 64), 5, 2112),
        "w4_channel": ("pack-quantized", {"num_bits": 4, "strategy": "channel"}, 5, 37),
        "w4_tensor_zero": ("pack-quantized", {"num_bits": 4, "strategy": "tensor", "symmetric": False}, 5, 37),
        "w4_group_512": ("pack-quantized", grouped(4, 512), 3, 1024),
        "w4_group_20": ("pack-quantized", grouped(4, 20, symmetric=False), 9, 60),
        **{f"w{b}_zero": ("pack-quantized", grouped(b, 16, symmetric=False), 13, 48) for b in range(2, 9)},
        "int8_channel": ("int-quantized", {"num_bits": 8, "strategy": "channel"}, 7, 45),
        "int8_tensor": ("int-quantized", {"num_bits": 8, "strategy": "tensor"}, 7, 45),
        "int4_naive_zero": ("naive-quantized", grouped(4, 16, symmetric=False), 7, 48),
        "fp8_tensor": ("float-quantized", fp8 | {"strategy": "tensor"}, 7, 45),
        "fp8_channel": ("float-quantized", fp8 | {"strategy": "channel"}, 7, 45),
        "fp8_block": ("float-quantized", fp8 | {"strategy": "block", "block_structure": [8, 32]}, 19, 75),
        "mxfp4": ("mxfp4-pack-quantized", grouped(4, 32, **mx), 3, 2880),
        "mxfp8": ("mxfp8-quantized", grouped(8, 32, **mx), 7, 96),
        "nvfp4": ("nvfp4-pack-quantized", grouped(4, 16, **nv), 7, 80),
    }
    fixture = Fixture("compressed_tensors")
    groups = [compress(fixture, f"model.{name}", *case) for name, case in cases.items()]
    # Names come before patterns, patterns in alphabetical order, and classes last.
    groups[0]["targets"] = ["Linear"]
    groups[1]["targets"] = ["re:model.w4_[ct]"]
    groups[3]["targets"] = ["re:model.w4_g"]
    groups[4]["targets"] = ["re:.*_20$"]
    save_groups(fixture, groups)


def old_compressed_tensors() -> None:
    cases = {f"w{b}_padded": grouped(b, 32, symmetric=False) for b in (3, 5, 6, 7)}
    cases["act_order"] = grouped(4, 32, actorder="group")
    fixture = Fixture("compressed_tensors_0_16")
    save_groups(fixture, [compress(fixture, f"model.{n}", "pack-quantized", w, 21, 96) for n, w in cases.items()])


def transformers() -> None:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    fixture = Fixture("mxfp4")
    blocks = torch.randint(256, (3, 6, 3, 16), dtype=torch.uint8)
    scales = torch.randint(120, 126, (3, 6, 3), dtype=torch.uint8)
    fixture.tensors = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
    fixture.expect("experts.down_proj", convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT)
    fixture.save({"quant_method": "mxfp4"})

    def add_fp8(fixture: Fixture, name: str, shape: tuple[int, ...], block: list[int] | None, scale_fmt: str) -> None:
        """transformers takes whole blocks only, so a ragged matrix is cut out of a larger one."""
        owner = SimpleNamespace(quantization_config=SimpleNamespace(weight_block_size=block, scale_fmt=scale_fmt))
        rows, inputs = shape[-2:]
        height, width = block or (rows, inputs)
        whole = random_weight(*shape[:-2], rows + -rows % height, inputs + -inputs % width)
        key = name if len(shape) == 3 else f"{name}.weight"
        stored = Fp8Quantize(owner).convert({key: whole})
        weight = Fp8Dequantize(owner)._dequantize_one(stored[key], stored[f"{key}_scale_inv"], torch.float32)
        fixture.tensors |= stored | {key: stored[key][..., :rows, :inputs].contiguous()}
        fixture.expect(name, weight[..., :rows, :inputs])

    fixture = Fixture("fp8_block")
    add_fp8(fixture, "model.ragged", (131, 133), [128, 128], "float")
    add_fp8(fixture, "model.e8m0", (3, 300), [128, 128], "ue8m0")
    add_fp8(fixture, "model.experts.down_proj", (2, 3, 140), [128, 128], "float")
    fixture.save({"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})

    fixture = Fixture("fp8_tensor")
    add_fp8(fixture, "model.layer", (5, 37), None, "float")
    fixture.tensors["model.layer.activation_scale"] = torch.tensor(0.5)
    fixture.save({"quant_method": "fp8", "activation_scheme": "static"})


def modelopt() -> None:
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    fixture = Fixture("modelopt")
    packed, scale, scale_2 = NVFP4QTensor.quantize(random_weight(7, 80), 16)
    stored = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": scale_2}
    weight = packed.dequantize(torch.float32, scale=scale, double_scale=scale_2, block_sizes={-1: 16})
    fixture.add("model.attn.k_proj", stored | {"input_scale": torch.tensor(0.5), "k_scale": torch.tensor(2.0)}, weight)
    packed, scale = FP8QTensor.quantize(random_weight(7, 45))
    stored = {"weight": packed._quantized_data, "weight_scale": scale}
    fixture.add("model.fp8", stored, packed.dequantize(torch.float32, scale=scale))
    layers = {"model.attn.k_proj": {"quant_algo": "NVFP4", "group_size": 16}, "model.fp8": {"quant_algo": "FP8"}}
    fixture.save(
        {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}, "hf_quant_config.json"
    )


def gguf_blocks(name: str, *shape: int) -> np.ndarray:
    """Random bytes, so every bit of every field counts, kept where they decode to weights of a moderate size."""
    import gguf

    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = torch.randint(256, (100_000, size), dtype=torch.uint8).numpy()
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    low, high = (1, 2000) if name in ("NVFP4", "F8_E4M3") else (1, 4)
    return blocks[(largest > low) & (largest < high)][: np.prod(shape) // weights].reshape(*shape[:-1], -1)


def add_gguf_tensor(
    fixture: Fixture, writer: Any, module: str, name: str, *shape: int, factors: np.ndarray | None = None
) -> None:
    import gguf

    kind = gguf.GGMLQuantizationType[name]
    data = gguf_blocks(name, *shape)
    writer.add_tensor(f"{module}.weight", data, raw_dtype=kind)
    weight = gguf.dequantize(data, kind)
    if factors is not None:
        writer.add_tensor(f"{module}.scale", factors)
        weight = weight * factors[:, None, None]
    fixture.expect(module, torch.tensor(weight))


def save_gguf(fixture: Fixture, writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    fixture.write_json("expected.json", fixture.expected)


def gguf_package() -> None:
    import gguf

    fixture = Fixture("gguf")
    writer = gguf.GGUFWriter(fixture.folder / "model.gguf", "test", split_max_tensors=8)
    writer.add_uint64("test.count", 1 << 40)
    writer.add_int8("test.negative", -3)
    writer.add_float32("test.epsilon", 0.25)
    writer.add_bool("test.flag", True)
    writer.add_array("test.tokens", ["a", "é", ""])
    writer.add_array("test.nested", [[1, 2], [3]])
    add = partial(add_gguf_tensor, fixture, writer)
    for name in ("F32", "F16", "BF16"):
        add(name, name, 3, 37)
    for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4", "NVFP4"):
        add(name, name, 5, 192)
    for name in ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"):
        add(name, name, 5, 768)
    add("float_exps", "F16", 2, 3, 5)
    add("quantized_exps", "NVFP4", 3, 2, 64, factors=np.array([0.5, 0.03, 7], dtype=np.float32))
    save_gguf(fixture, writer)


def gguf_small_types() -> None:
    import gguf

    fixture = Fixture("gguf_small")
    writer = gguf.GGUFWriter(fixture.folder / "model.gguf", "test")
    add = partial(add_gguf_tensor, fixture, writer)
    grids = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
    for name in (*grids, "IQ1_M", "TQ1_0", "TQ2_0"):
        add(name, name, 5, 768)
    for name, inputs in ("Q1_0", 384), ("Q2_0", 192), ("F8_E4M3", 77):
        add(name, name, 5, inputs)
    for name in "IQ2_XS", "F8_E4M3":
        add(f"{name}_exps", name, 2, 2, 256, factors=np.array([0.03, 7], dtype=np.float32))
    save_gguf(fixture, writer)

    # The tensors use only some of each grid's vectors, so the whole grid gets a product too.
    vectors = {name: torch.tensor(getattr(gguf.quants, name).grid).double().flatten() for name in grids}
    fixture.write_json("grids.json", {name: float(grid @ probe(len(grid))) for name, grid in vectors.items()})


PRODUCERS: dict[str, Callable[[], None]] = {
    "gguf": gguf_package,
    "gguf-small": gguf_small_types,
    "transformers": transformers,
    "auto-round": auto_round,
    "autoawq": autoawq,
    "compressed-tensors": compressed_tensors,
    "modelopt": modelopt,
    "gptqmodel": gptqmodel,
}


def main() -> None:
    known = PRODUCERS | {"compressed-tensors-0.16": old_compressed_tensors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("producers", nargs="*", metavar="PRODUCER", help=", ".join(known))
    names = parser.parse_args().producers or list(PRODUCERS)
    if unknown := set(names) - set(known):
        parser.error(f"unknown producer: {', '.join(unknown)}")
    for name in names:
        known[name]()


if __name__ == "__main__":
    main()
