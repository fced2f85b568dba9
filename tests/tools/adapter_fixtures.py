#!/usr/bin/env python3
"""Record PEFT's f32 logits for random adapters over the tiny checkpoints of model_fixtures.py.

    adapter_fixtures.py LLAMA_CPP [NAME ...]

LLAMA_CPP is a source tree of llama.cpp, whose converter writes the GGUF files. Each fixture is a folder under
tests/data/adapters, named after its base:

    adapter_config.json, adapter_model.safetensors    as PEFT saves them
    adapter.gguf                                      the same, converted
    logits.f32                                        [TOKENS, vocabulary], for the first of the base's tokens
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from model_fixtures import DATA, values
from safetensors.torch import save_file

TOKENS = 16


@dataclass
class Fixture:
    settings: dict[str, Any]
    converted: bool = False
    added_tokens: int = 0


FIXTURES = {
    "llama": Fixture({"target_modules": "all-linear"}, converted=True),
    "qwen2": Fixture(
        {"target_modules": ["embed_tokens", "lm_head", "q_proj", "down_proj"], "use_rslora": True}
        | {"rank_pattern": {"down_proj": 5}, "alpha_pattern": {r"layers\.1\..*q_proj": 0.5}}
    ),
    "qwen3": Fixture({"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}, added_tokens=3),
    # Not the shared expert: in this architecture PEFT takes any MLP's names to mean the routed experts too.
    "qwen3_next": Fixture({"target_modules": r".*(attn\.\w*proj\w*|shared_expert_gate)"}),
    "qwen3_5": Fixture({"target_modules": "all-linear"}),
    "qwen3_5_moe": Fixture(
        {"target_modules": r".*layers.*(in_proj_\w*|self_attn\.\w_proj|shared_expert\.\w*proj)"}, converted=True
    ),
    "gemma4_moe": Fixture({"target_modules": r".*(embed_tokens|layers\.\d\.(self_attn|mlp|router)\.\w*proj)"}),
    "gemma4_e2b": Fixture({"target_modules": r".*language_model.*(_proj|projection|input_gate|tokens_per_layer)"}),
}


def write_base(name: str, folder: Path) -> list[int]:
    """Returns the tokens."""
    manifest = json.loads((DATA / name / "tensors.json").read_text())
    shutil.copy(DATA / name / "config.json", folder)
    save_file({key: values(key, *recipe) for key, recipe in manifest["tensors"].items()}, folder / "model.safetensors")
    tokens: list[int] = manifest["tokens"][:TOKENS]
    return tokens


def load_base(folder: Path, added_tokens: int) -> Any:
    model_class = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model = model_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    if added_tokens:
        model.resize_token_embeddings(model.config.vocab_size + added_tokens, mean_resizing=False)
    return model


def write_fixture(name: str, llama_cpp: Path, out: Path, work: Path) -> None:
    fixture, tokens = FIXTURES[name], write_base(name, work)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, lora_alpha=2, **fixture.settings)
    model = peft.get_peft_model(load_base(work, fixture.added_tokens), config)
    for parameter in model.parameters():
        if parameter.requires_grad:  # in place of training
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.peft_config["default"].base_model_name_or_path = "org/name"
    model.save_pretrained(out, save_embedding_layers=name == "qwen2")
    (out / "README.md").unlink()

    loaded = peft.PeftModel.from_pretrained(load_base(work, fixture.added_tokens), out)
    logits = loaded(input_ids=torch.tensor([tokens]), use_cache=False).logits[0]
    logits.numpy().astype("<f4").tofile(out / "logits.f32")
    if fixture.converted:
        converter = [sys.executable, llama_cpp / "convert_lora_to_gguf.py", "--outtype", "f32", "--base", work]
        subprocess.run([*map(str, converter), "--outfile", str(out / "adapter.gguf"), str(out)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    parser.add_argument("names", nargs="*", default=list(FIXTURES))
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in args.names:
        out = DATA.parent / "adapters" / name
        shutil.rmtree(out, ignore_errors=True)
        with tempfile.TemporaryDirectory() as work:
            write_fixture(name, args.llama_cpp, out, Path(work))
        print(name)


if __name__ == "__main__":
    main()
