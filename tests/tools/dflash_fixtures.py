#!/usr/bin/env python3
"""Record what the dflash package guesses with tiny random drafters for some of the fixtures.

Writes tests/data/drafters/* in the form of model_fixtures.py. The logits are those of one block after
the first BLOCK_AFTER tokens, and guesses.json has its greedy guesses. Needs `pip install --no-deps dflash==0.1.0`.
"""

import json
from typing import Any

import torch
import transformers
from dflash.model import DFlash2DraftModel, DFlashDraftModel, _raw_input_embeddings, extract_context_feature
from draft_head_fixtures import load_model
from model_fixtures import DATA, distribution, values

BLOCK_AFTER, BLOCK = 70, 6
COMMON = {
    "model_type": "qwen3",
    "vocab_size": 101,
    "hidden_size": 42,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 0.01,
    "rope_theta": 300.0,
    "layer_types": ["sliding_attention", "full_attention"],
    "use_sliding_window": True,
    "sliding_window": 8,
    "num_target_layers": 4,
}
SETTINGS = {"target_layer_ids": [0, 2], "mask_token_id": 100}
SELECTOR = {"conv_kernel_size": 2, "conv_group_size": 6, "selector_rank": 40, "selector_top_k": 4}
FAINT_MASK = {"input_embedding_scale": 0.125}  # or the tied head would guess the mask token alone
SCALES = {"input_embedding_scale": 0.5, "output_multiplier": 0.25, "final_logit_softcapping": 3.0}
FOR_TWO_LAYERS = {
    "num_target_layers": 2,
    "num_hidden_layers": 1,
    "layer_types": ["full_attention"],
    "dflash_config": SETTINGS | FAINT_MASK | {"target_layer_ids": [0]},
}
DRAFTERS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "dflash": (
        "smollm3",
        DFlashDraftModel,
        {"attention_bias": True, "block_size": 16, "dflash_config": SETTINGS | FAINT_MASK},
    ),
    "dflash2": (
        "smollm3",
        DFlash2DraftModel,
        {"is_causal": False, "dflash_config": SETTINGS | SELECTOR | SCALES | {"block_size": 8}},
    ),
    "dflash_gemma4": ("gemma4", DFlashDraftModel, FOR_TWO_LAYERS),
    "dflash_gpt_oss": ("gpt_oss", DFlashDraftModel, FOR_TWO_LAYERS),
}


def recipe(name: str, shape: list[int]) -> tuple[float, float, list[int]]:
    if name.endswith("base_kernel"):
        return 0.5, 0.5, shape
    if name.endswith("_codebook"):
        return 0, 1, shape  # so that the selector often overrules the logits
    return *distribution(name, shape, "qwen3"), shape


@torch.no_grad()
def record(name: str) -> None:
    fixture, model_class, settings = DRAFTERS[name]
    manifest = json.loads((DATA / fixture / "tensors.json").read_text())
    target = load_model(DATA / fixture, {key: values(key, *entry) for key, entry in manifest["tensors"].items()})
    tokens = manifest["tokens"]
    config = {"architectures": [model_class.__name__]} | COMMON | settings
    drafter = model_class(transformers.Qwen3Config(**config)).eval()
    recipes = {}
    for key, tensor in sorted(drafter.state_dict().items()):
        stored = key.replace("_codebook.weight", "_codebook")
        recipes[stored] = recipe(stored, list(tensor.shape))
        tensor.copy_(values(stored, *recipes[stored]))

    states = target(torch.tensor([tokens[: BLOCK_AFTER - 1]]), output_hidden_states=True).hidden_states
    block = torch.tensor([[tokens[BLOCK_AFTER - 1]] + [drafter.mask_token_id] * (BLOCK - 1)])
    hidden = drafter(
        position_ids=torch.arange(BLOCK_AFTER - 1 + BLOCK)[None],
        noise_embedding=_raw_input_embeddings(target, block, settings["dflash_config"]["input_embedding_scale"]),
        target_hidden=extract_context_feature(states, drafter.target_layer_ids),
    )[:, 1:]
    logits = drafter.compute_logits(hidden, target.lm_head)
    likeliest = logits.argmax(-1)
    guesses = drafter.propose(hidden, block[:, 0], target.lm_head, 0)[0] if name == "dflash2" else likeliest

    out = DATA.parent / "drafters" / name
    out.mkdir(parents=True, exist_ok=True)
    rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in recipes.items())
    (out / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    (out / "tensors.json").write_text(f'{{"tokens": {tokens},\n "tensors": {{\n{rows}\n}}}}\n')
    (out / "guesses.json").write_text(f"{guesses[0].tolist()}\n")
    logits.numpy().astype("<f4").tofile(out / "logits.f32")
    print(f"{name}: guesses {guesses[0].tolist()}, largest logits {likeliest[0].tolist()}")


def main() -> None:
    for name in DRAFTERS:
        record(name)


if __name__ == "__main__":
    main()
