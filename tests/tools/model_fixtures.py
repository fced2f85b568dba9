#!/usr/bin/env python3
"""Record transformers' f32 logits for tiny random checkpoints of every architecture.

    model_fixtures.py LLAMA_CPP [NAME ...]

LLAMA_CPP is a source tree of llama.cpp, whose converter writes the GGUF files. Each fixture is a folder under
tests/data/models:

    config.json    as a publisher would write it
    tensors.json   the tokens, and for each stored tensor its mean, its spread and its shape, or its integers
    logits.f32     [tokens, vocabulary]
    head_logits.f32  of its MTP head, if it has one; run draft_head_fixtures.py afterwards for these
    *.gguf         the same checkpoint, converted
    saved/         the same checkpoint, as transformers saves it

The weights are not kept: tests/models/tensors.cpp derives them from their names, as `values` does here.
"""

import argparse
import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

DATA = Path(__file__).resolve().parents[1] / "data" / "models"
TOKENS = 83  # past a page of 64 and every window
# The least gap between the logits of the last expert chosen and the first one left out. They spread by about 1.
ROUTING_MARGIN = 0.1
# Likewise between the scores of the last block of keys that an indexer chooses and the first one left out.
BLOCK_MARGIN = 0.05

Config = dict[str, Any]
Shapes = dict[str, list[int]]
Integers = dict[str, list[int]]
Recipes = dict[str, tuple[float, float, list[int]]]


@dataclass
class Fixture:
    model_class: str
    config: Config
    ggufs: dict[str, Config] = field(default_factory=lambda: {"model": {}})  # file name: the converter's options
    draft_head: bool = False
    fused_experts: bool = False  # else as transformers saves them
    keep_saved: bool = False
    unused_keys: dict[int, int] = field(default_factory=dict)  # layers that keep weights for keys, like these layers'
    distributions: dict[str, tuple[float, float]] = field(default_factory=dict)  # by a pattern, in place of the usual


def decoder(model_type: str, **settings: Any) -> Config:
    sizes = {"vocab_size": 101, "hidden_size": 42, "intermediate_size": 70, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16}
    # An epsilon this large shows in the logits, so that a wrong one does too.
    others = {"max_position_embeddings": 256, "rms_norm_eps": 0.01, "hidden_act": "silu"}
    return {"model_type": model_type} | sizes | heads | others | settings


def hybrid(model_type: str, **settings: Any) -> Config:
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
    sizes = {"linear_key_head_dim": 16, "linear_value_head_dim": 12, "head_dim": 32, "num_attention_heads": 4}
    return decoder(model_type, **(heads | sizes | settings))


def qwen4(model_type: str, layers: str, **settings: Any) -> Config:
    """Its indexer drops blocks from the 20th token on. `layers` has a letter for each."""
    types = {"d": "linear_attention", "f": "full_attention", "i": "indexed_attention"}
    rope = {"rope_type": "default", "rope_theta": 1000, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
    own: Config = {"num_hidden_layers": len(layers), "layer_types": [types[letter] for letter in layers]}
    own |= {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 24, "indexer_budget": 16}
    own |= {"indexer_compress_ratio": 4, "hc_count": 4, "hc_lowrank": 10, "rope_parameters": rope}
    return hybrid(model_type, **(own | settings))


def multimodal(text: Config, **settings: Any) -> Config:
    tower = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "num_position_embeddings": 4}
    tower |= {"patch_size": 2, "out_hidden_size": text["hidden_size"]}
    model_type = text["model_type"].removesuffix("_text")
    return {"model_type": model_type, "text_config": text, "vision_config": tower} | settings


def gpt_oss(**settings: Any) -> Config:
    yarn = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64, "truncate": False}
    experts = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 42, "sliding_window": 24}
    rope = {"rope_theta": 1500, "rope_scaling": yarn, "max_position_embeddings": 2048}
    return decoder("gpt_oss", **(experts | rope | settings))


def gemma4(**settings: Any) -> Config:
    window = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
    wide = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 2000.0}
    rope = {"sliding_attention": {"rope_type": "default", "rope_theta": 100.0}, "full_attention": wide}
    left_out = {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0}
    others = {"rope_parameters": rope, "attention_k_eq_v": True, "final_logit_softcapping": 3.0}
    config = decoder("gemma4_text", **(window | left_out | others | settings))
    return {key: value for key, value in config.items() if key != "hidden_act"}


def fixtures() -> dict[str, Fixture]:
    experts = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 22}
    shared = experts | {"shared_expert_intermediate_size": 26}
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= {"original_max_position_embeddings": 64}
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    mrope = {"rope_type": "default", "rope_theta": 1000, "partial_rotary_factor": 0.25, "mrope_interleaved": True}
    two_kinds: Config = {"layer_types": ["linear_attention", "full_attention"], "mtp_num_hidden_layers": 1}
    two_kinds |= {"rope_parameters": mrope | {"mrope_section": [2, 1, 1]}}
    real_heads: Config = {"hidden_size": 136, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 256}
    real_heads |= {"rms_norm_eps": 1e-5}  # wide delta heads give small outputs, which a large epsilon would swamp
    gemma_tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "position_embedding_size": 4}
    gemma_tower |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 4, "patch_size": 2}
    gemma_experts = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 22}
    laptop: Config = {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": 101, "attention_k_eq_v": False}
    types = {"s": "sliding_attention", "f": "full_attention"}
    e2b = laptop | {"num_hidden_layers": 7, "num_kv_shared_layers": 4, "layer_types": [types[t] for t in "ssfsfsf"]}
    e2b |= {"use_double_wide_mlp": True, "intermediate_size": 34, "num_attention_heads": 3, "num_key_value_heads": 1}
    e4b = laptop | {"num_hidden_layers": 5, "num_kv_shared_layers": 2, "layer_types": [types[t] for t in "sfssf"]}
    # Three normalized branches in each layer would outweigh the residual, and over this many layers they amplify the
    # rounding of f16 activations beyond the tuned kernels' tolerance.
    deep = {r"\.post_\w+norm\.weight$": (0.5, 0.25), r"layer_scalar$": (1.0, 0.25)}
    ngrams: Config = {"ngram_size": 3, "heads_per_ngram": 2, "ngram_vocab_size_base": 30, "ple_embed_dim": 24}
    ngrams |= {"ple_conv_kernel_size": 4, "make_ngram_vocab_size_divisible_by": 12, "split_ngram_parts": 12}
    flash: Config = {"ple_layer_ids": [3], "eos_token_id": 7, "output_gate_type": "sigmoid", "mtp_num_hidden_layers": 1}
    unusual: Config = {"ple_layer_ids": [1, 2], "eos_token_id": [7, 9], "ngram_size": 4, "ple_conv_kernel_size": 2}
    unusual |= {"hc_count": 3, "indexer_compress_ratio": 2, "indexer_budget": 18}
    return {
        "llama": Fixture(
            "LlamaForCausalLM",
            decoder("llama", attention_bias=True, mlp_bias=True, rope_theta=500.0, rope_scaling=llama3),
            ggufs={"model": {}, "fused": {"fuse_qkv": True}},
        ),
        # The config leaves the layers without RoPE, and the tied head, to the defaults.
        "smollm3": Fixture(
            "SmolLM3ForCausalLM", decoder("smollm3", num_hidden_layers=4, rope_theta=500.0, pad_token_id=None)
        ),
        "qwen2": Fixture(
            "Qwen2ForCausalLM",
            {k: v for k, v in decoder("qwen2", hidden_size=60).items() if k != "head_dim"}
            | {"tie_word_embeddings": True, "rope_theta": 1000.0, "rope_scaling": yarn},
        ),
        "qwen3": Fixture(
            "Qwen3ForCausalLM",
            decoder("qwen3", rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0}),
        ),
        "qwen3_moe": Fixture("Qwen3MoeForCausalLM", decoder("qwen3_moe", **experts, norm_topk_prob=True)),
        "qwen3_next": Fixture(
            "Qwen3NextForCausalLM",
            hybrid("qwen3_next", **shared, full_attention_interval=2, partial_rotary_factor=0.25, rope_theta=1000),
            draft_head=True,
        ),
        "qwen3_5": Fixture(
            "Qwen3_5ForConditionalGeneration",
            multimodal(hybrid("qwen3_5_text", **two_kinds, tie_word_embeddings=True), tie_word_embeddings=True),
            draft_head=True,
        ),
        "qwen3_5_moe": Fixture(
            "Qwen3_5MoeForConditionalGeneration",
            multimodal(hybrid("qwen3_5_moe_text", **shared, **two_kinds)),
            ggufs={"model": {}, "fused": {"fuse_gate_up_exps": True, "fuse_qkv": True}},
            draft_head=True,
            fused_experts=True,
            keep_saved=True,
        ),
        "qwen4_exp": Fixture(
            "Qwen4ExpForConditionalGeneration",
            multimodal(qwen4("qwen4_exp_text", "dfd", **shared, **ngrams, **flash)),
            draft_head=True,
        ),
        "gpt_oss": Fixture("GptOssForCausalLM", gpt_oss()),
        # The global layers' heads as Google's configs state them, and then as transformers saves them.
        "gemma4": Fixture(
            "Gemma4ForConditionalGeneration",
            {"model_type": "gemma4", "vision_config": gemma_tower}
            | {"text_config": gemma4(global_head_dim=32, num_global_key_value_heads=1)},
        ),
        "gemma4_moe": Fixture(
            "Gemma4ForCausalLM",
            gemma4(**gemma_experts, per_layer_config={"01": {"head_dim": 32, "num_key_value_heads": 3}}),
            ggufs={"model": {}, "fused": {"fuse_qkv": True}},
            fused_experts=True,
        ),
        # Google's checkpoints keep weights for the keys and values of layers that share them, and transformers' do not.
        "gemma4_e2b": Fixture(
            "Gemma4ForConditionalGeneration",
            {"model_type": "gemma4", "vision_config": gemma_tower, "text_config": gemma4(**e2b, global_head_dim=32)},
            unused_keys={3: 1, 4: 2},
            distributions=deep,
        ),
        # The rest have the published models' head sizes, for which the tuned kernels are written, and settings that
        # GGUF cannot state.
        "qwen3_windowed": Fixture(
            "Qwen3ForCausalLM",
            decoder("qwen3", hidden_size=136, head_dim=128, attention_bias=True)
            | {"use_sliding_window": True, "sliding_window": 17, "max_window_layers": 1}
            | {"rope_scaling": yarn | {"mscale": 1.0, "mscale_all_dim": 0.25, "beta_fast": 8, "beta_slow": 2}},
            ggufs={},
        ),
        "qwen3_moe_mixed": Fixture(
            "Qwen3MoeForCausalLM",
            decoder("qwen3_moe", **experts, hidden_size=136, head_dim=64, num_hidden_layers=4)
            | {"decoder_sparse_step": 2, "mlp_only_layers": [3], "rope_scaling": yarn | {"attention_factor": 0.9}},
            ggufs={},
        ),
        "qwen3_5_text": Fixture(
            "Qwen3_5ForCausalLM", hybrid("qwen3_5_text", **real_heads, num_hidden_layers=4), ggufs={}
        ),
        "qwen4": Fixture(
            "Qwen4ForCausalLM",
            qwen4("qwen4_text", "didi", **(real_heads | {"hidden_size": 128}), indexer_head_dim=128, hc_lowrank=40),
            ggufs={},
            draft_head=True,
        ),
        "qwen4_moe": Fixture(
            "Qwen4MoeForCausalLM",
            qwen4("qwen4_moe_text", "ddi", **shared, **(ngrams | unusual), norm_topk_prob=False),
            ggufs={},
            fused_experts=True,  # and its tables are not in shards
        ),
        "gpt_oss_wide": Fixture(
            "GptOssForCausalLM",
            gpt_oss(hidden_size=96, intermediate_size=160, head_dim=64, num_attention_heads=16, swiglu_limit=1.5),
            ggufs={},
        ),
        "gemma4_wide": Fixture(
            "Gemma4ForCausalLM",
            gemma4(hidden_size=136, head_dim=256, num_attention_heads=4, attention_k_eq_v=False, attention_bias=True)
            | {"tie_word_embeddings": False, "rope_parameters": None, "layer_types": None},
            ggufs={},
        ),
        "gemma4_e4b": Fixture(
            "Gemma4ForCausalLM",
            gemma4(**e4b, hidden_size=72, head_dim=256, num_attention_heads=4),
            ggufs={},
            distributions=deep,
        ),
    }


def values(name: str, mean: float, spread: float, shape: list[int]) -> torch.Tensor:
    """Uniform in mean +- spread and rounded to bf16: SplitMix64, seeded with the name's FNV-1a hash."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    x = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64((seed + 0x9E3779B97F4A7C15) % 2**64)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    uniform = ((x ^ x >> np.uint64(31)) >> np.uint64(48)).astype(np.float64) / 32768 - 1
    return torch.from_numpy((mean + spread * uniform).astype(np.float32)).to(torch.bfloat16).reshape(shape)


def gemma_distribution(name: str, shape: list[int]) -> tuple[float, float] | None:
    """For the tensors that make up for Gemma's constant factors."""
    root = math.sqrt(shape[-1])
    if name.endswith(("q_norm.weight", "k_norm.weight")):  # nothing else scales the scores
        mean = round(128 / math.sqrt(root)) / 128
        return mean, mean / 2
    if name.endswith("embed_tokens.weight"):
        return 0, round(256 * 1.75 / root) / 256
    if name.endswith("router.scale"):
        return round(root), round(root) / 2
    if name.endswith("layer_scalar"):
        return 0.625, 0.25
    if re.search(r"(layernorm_\d.weight|per_expert_scale)$", name):
        return 1, 0.5
    return None


def qwen4_distribution(name: str, shape: list[int]) -> tuple[float, float] | None:
    """For the tensors that make up for the mixers' division by the number of streams, and for their sigmoids."""
    if name.endswith("hc_norm.weight"):
        return 1, 0.5
    if "input_mix_weight" in name or "block_inject_weight" in name:
        return 0, round(256 * 3 * math.sqrt(3 / shape[-1])) / 256
    return (0, 1.75) if "ngram_embedding" in name else None


def distribution(name: str, shape: list[int], model_type: str) -> tuple[float, float]:
    """A mean and a spread that give every block about unit gain. Both are multiples of 1/256, so sums are exact."""
    if model_type.startswith("gemma4") and (own := gemma_distribution(name, shape)):
        return own
    if model_type.startswith("qwen4") and (own := qwen4_distribution(name, shape)):
        return own
    is_hybrid = model_type.startswith(("qwen3_5", "qwen3_next", "qwen4"))
    if name.endswith("norm.weight"):
        zero_centred = is_hybrid and "linear_attn" not in name
        return (0 if zero_centred else 1), 0.5
    if name.endswith("A_log"):
        return -2, 2  # memories from one token to dozens
    if name.endswith("sinks"):
        return 2, 1
    if name.endswith("conv1d.weight"):
        return 0, 1
    if len(shape) == 1 or name.endswith("_bias"):
        return 0, 0.5
    if name.endswith("embed_tokens.weight"):
        return 0, 1.75
    inputs = shape[1] if model_type == "gpt_oss" else shape[-1]
    # Attention averages its values and a gate halves them, so what writes to the residual is made stronger.
    gain = 2 if name.endswith("o_proj.weight") or ("down_proj" in name and "expert" in name) else 1
    if is_hybrid and name.endswith("o_proj.weight"):
        gain = 4
    return 0, round(256 * gain * math.sqrt(3 / inputs)) / 256


def with_draft_head(shapes: Shapes, width: int) -> Shapes:
    """Adds the multi-token prediction head, which transformers leaves out. Its layer is like layer 1."""
    layer = {"mtp.layers.0." + name.split(".layers.1.")[1]: s for name, s in shapes.items() if ".layers.1." in name}
    mixer = "hyper_connection_mixer."
    if last := {f"mtp.{mixer}{name.split(mixer)[1]}": s for name, s in shapes.items() if mixer in name}:
        last |= {f"mtp.fc_{half}.weight": [width, width] for half in ("embedding", "hidden")}
        last |= {"mtp.pre_fc_norm_embedding.weight": [width]}
        return shapes | layer | last | {"mtp.pre_fc_norm_hidden.weight": last[f"mtp.{mixer}hc_norm.weight"]}
    norms = {f"mtp.{name}.weight": [width] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    return shapes | layer | norms | {"mtp.fc.weight": [width, 2 * width]}


def stored_tensors(fixture: Fixture, folder: Path) -> tuple[Shapes, Integers]:
    """The shapes of the float tensors, and the values of the others."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, fixture.model_class)(config)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved, save_original_format=not fixture.fused_experts)
        tensors = load_file(f"{saved}/model.safetensors")
        shapes = {name: list(t.shape) for name, t in tensors.items() if t.is_floating_point()}
        integers = {name: t.tolist() for name, t in tensors.items() if name not in shapes}
    for layer, like in fixture.unused_keys.items():
        of_keys = [name for name in shapes if re.search(rf"language_model\.layers\.{like}\.self_attn\.[kv]_", name)]
        shapes |= {name.replace(f".{like}.", f".{layer}."): shapes[name] for name in of_keys}
    return with_draft_head(shapes, config.get_text_config().hidden_size) if fixture.draft_head else shapes, integers


@contextmanager
def routing_margins(model: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    """Collects, from each router and indexer that runs, every token's gap between what is chosen and the rest."""
    margins: list[torch.Tensor] = []

    def record(router: Any, _inputs: Any, outputs: tuple[torch.Tensor, ...]) -> None:
        gemma = type(router).__name__.startswith("Gemma")  # whose router returns probabilities
        logits = (outputs[0].log() if gemma else outputs[0]).topk(outputs[2].shape[-1] + 1).values
        margins.append(logits[:, -2] - logits[:, -1])

    def select(scores: torch.Tensor, mask: torch.Tensor, budget: int, group_size: int, **others: Any) -> Any:
        complete = (torch.arange(scores.shape[1]) + 1) // group_size
        seen = scores[0].masked_fill(torch.arange(scores.shape[2]) >= complete[:, None], -torch.inf)
        best = seen.topk(budget // group_size + 1).values
        margins.append((best[:, -2] - best[:, -1]).nan_to_num(torch.inf) * ROUTING_MARGIN / BLOCK_MARGIN)
        return original(scores, mask, budget, group_size=group_size, **others)

    hooks = [m.register_forward_hook(record) for m in model.modules() if type(m).__name__.endswith("Router")]
    modeling = sys.modules[type(model).__module__]
    original: Any = getattr(modeling, "select_compression_indices", None)
    with mock.patch.object(modeling, "select_compression_indices", select, create=True):
        yield margins
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def run_without_near_ties(model: Any, vocabulary: int) -> tuple[list[int], torch.Tensor]:
    """Draws tokens, and draws again each one whose routing a rounding error could change."""
    rng = np.random.default_rng(0)
    config = model.config.get_text_config()

    def draw(count: int) -> Any:
        drawn = rng.integers(vocabulary, size=count)
        if getattr(config, "ple_layer_ids", None):  # n-grams end at this token, so it must be frequent
            drawn[rng.random(count) < 0.15] = np.ravel(config.eos_token_id)[0]
        return drawn

    tokens = draw(TOKENS)
    while True:
        with routing_margins(model) as margins:
            logits = model(torch.from_numpy(tokens)[None], use_cache=False).logits[0]
        close = (torch.stack(margins).amin(0) < ROUTING_MARGIN).numpy() if margins else np.zeros(TOKENS, bool)
        if not close.any():
            return tokens.tolist(), logits
        tokens[close] = draw(close.sum())


def convert(checkpoint: Path, out: Path, model_class: str, options: Config) -> None:
    import conversion
    import gguf

    converter = conversion.get_model_class(model_class)(checkpoint, gguf.LlamaFileType.MOSTLY_BF16, out, **options)
    converter.set_vocab = lambda: None  # there is no tokenizer
    converter.model_name = out.parent.name
    converter.write()


def save_weights(recipes: Recipes, integers: Integers, work: Path) -> None:
    tensors = {name: values(name, *recipe) for name, recipe in recipes.items()}
    save_file(tensors | {name: torch.tensor(numbers) for name, numbers in integers.items()}, work / "model.safetensors")


def write_manifest(tokens: list[int], recipes: Recipes, integers: Integers, out: Path) -> None:
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(recipe)}" for name, recipe in sorted(recipes.items()))
    exact = f' "integers": {json.dumps(integers)},\n' if integers else ""
    (out / "tensors.json").write_text(f'{{"tokens": {tokens},\n{exact} "tensors": {{\n{rows}\n}}}}\n')


def write_fixture(fixture: Fixture, out: Path, work: Path) -> None:
    config: Config = {"architectures": [fixture.model_class]} | fixture.config
    for folder in out, work:
        (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    shapes, integers = stored_tensors(fixture, work)
    recipes = {name: (*distribution(name, s, config["model_type"]), s) for name, s in sorted(shapes.items())}
    for pattern, own in fixture.distributions.items():
        recipes |= {name: (*own, shape) for name, shape in shapes.items() if re.search(pattern, name)}
    save_weights(recipes, integers, work)

    model, report = getattr(transformers, fixture.model_class).from_pretrained(
        work, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    tokens, logits = run_without_near_ties(model, model.config.get_text_config().vocab_size)
    logits.numpy().astype("<f4").tofile(out / "logits.f32")
    write_manifest(tokens, recipes, integers, out)

    # Gemma's converter counts the tokens, to cut the embedding to them.
    vocabulary = {str(token): token for token in range(logits.shape[-1])}
    (work / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}, "added_tokens": []}))
    for name, options in fixture.ggufs.items():
        convert(work, out / f"{name}.gguf", fixture.model_class, options)
    if fixture.keep_saved:
        model.to(torch.bfloat16).save_pretrained(out / "saved", max_shard_size="100KB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    parser.add_argument("names", nargs="*", default=list(fixtures()))
    args = parser.parse_args()
    sys.path[:0] = [str(args.llama_cpp), str(args.llama_cpp / "gguf-py")]
    for name in args.names:
        shutil.rmtree(DATA / name, ignore_errors=True)
        (DATA / name).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as work:
            write_fixture(fixtures()[name], DATA / name, Path(work))
        print(name)


if __name__ == "__main__":
    main()
