#!/usr/bin/env python3
"""Record the f32 logits of the fixtures' MTP heads, as transformers' MtpLayer and MtpLayerHC compute them.

Writes head_logits.f32 beside each fixture that has a head: a row for each token but the first, and then the rows of
a greedy chain of CHAIN guesses after the first CHAIN_AFTER tokens. Needs transformers 5.27 or later.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from model_fixtures import DATA, values
from safetensors.torch import save_file
from transformers.masking_utils import create_compression_mask
from transformers.modeling_layers import MtpLayer, MtpLayerHC

CHAIN_AFTER, CHAIN = 70, 3
NAMES = {
    "fc.": "eh_proj.",
    "pre_fc_norm_embedding.": "enorm.",
    "pre_fc_norm_hidden.": "hnorm.",
    "layers.0.": "mtp_block.",
    "norm.": "post_norm.",
    "fc_embedding.": "e_proj.",
    "fc_hidden.": "h_proj.",
    "hyper_connection_mixer.": "hyper_connection_mixer.",
}


def head_state(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    state = {
        new + name.removeprefix("mtp." + old): tensor.float()
        for name, tensor in tensors.items()
        for old, new in NAMES.items()
        if name.startswith("mtp." + old)
    }
    experts = "mtp_block.mlp.experts."
    if experts + "0.up_proj.weight" in state:
        count = len(state["mtp_block.mlp.gate.weight"])
        gate, up, down = (
            torch.stack([state.pop(f"{experts}{e}.{part}_proj.weight") for e in range(count)])
            for part in ("gate", "up", "down")
        )
        state |= {experts + "gate_up_proj": torch.cat([gate, up], 1), experts + "down_proj": down}
    return state


def load_model(folder: Path, tensors: dict[str, torch.Tensor]) -> Any:
    config = (folder / "config.json").read_text()
    with tempfile.TemporaryDirectory() as work:
        Path(work, "config.json").write_text(config)
        save_file(tensors, f"{work}/model.safetensors")
        return getattr(transformers, json.loads(config)["architectures"][0]).from_pretrained(
            work, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )


@torch.no_grad()
def head_logits(model: Any, state: dict[str, torch.Tensor], tokens: list[int]) -> torch.Tensor:
    decoder = model.get_decoder()
    head = MtpLayer(decoder.config, type(decoder.layers[1]), type(decoder.norm), 1).eval()
    head.load_state_dict(state)

    def run(following: list[int], hidden: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(len(following))[None]
        mask = torch.full((len(following), len(following)), -torch.inf).triu(1)[None, None]
        embedded = decoder.embed_tokens(torch.tensor([following]))
        axes = positions.expand(3, 1, -1) if hasattr(decoder.rotary_emb, "mrope_section") else positions
        result: torch.Tensor = head(embedded, hidden, decoder.rotary_emb(hidden, axes), mask, positions, None)
        return result

    hidden = decoder(torch.tensor([tokens]), use_cache=False).last_hidden_state
    rows = [model.lm_head(run(tokens[1:], hidden[:, :-1]))[0]]
    following, hidden = tokens[1:CHAIN_AFTER], hidden[:, : CHAIN_AFTER - 1]
    for _ in range(CHAIN):
        last = run(following, hidden)[:, -1:]
        rows.append(model.lm_head(last)[0])
        following, hidden = [*following, int(rows[-1].argmax())], torch.cat([hidden, last], 1)
    return torch.cat(rows)


@torch.no_grad()
def streams_head_logits(model: Any, state: dict[str, torch.Tensor], tokens: list[int]) -> torch.Tensor:
    """Of a head that takes the streams before the last mixer. A chain goes on from its own, as in llama.cpp."""
    decoder = model.get_decoder()
    config, layer, mixer = decoder.config, decoder.layers[1], decoder.hyper_connection_mixer
    head = MtpLayerHC(config, type(layer), type(mixer.hc_norm), type(mixer), 1).eval()
    head.load_state_dict(state)
    streams: list[torch.Tensor] = []
    for last in mixer, head.hyper_connection_mixer:
        last.register_forward_pre_hook(lambda _module, inputs: streams.append(inputs[0]))

    def run(following: list[int], hidden: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(len(following))[None]
        embedded = decoder.embed_tokens(torch.tensor([following]))
        mask = create_compression_mask(config=config, inputs_embeds=embedded, attention_mask=None, cache=None)
        turns = decoder.rotary_emb(embedded, positions.expand(3, 1, -1))
        logits: torch.Tensor = model.lm_head(head(embedded, hidden, turns, mask, positions, None))[0]
        return logits

    decoder(torch.tensor([tokens]), use_cache=False)
    rows = [run(tokens[1:], streams[0][:, :-1])]
    following, hidden = tokens[1:CHAIN_AFTER], streams[0][:, : CHAIN_AFTER - 1]
    for _ in range(CHAIN):
        rows.append(run(following, hidden)[-1:])
        following, hidden = [*following, int(rows[-1].argmax())], torch.cat([hidden, streams[-1][:, -1:]], 1)
    return torch.cat(rows)


def main() -> None:
    for folder in sorted(DATA.iterdir()):
        manifest = json.loads((folder / "tensors.json").read_text())
        if "mtp.pre_fc_norm_hidden.weight" not in manifest["tensors"]:
            continue
        tensors = {name: values(name, *recipe) for name, recipe in manifest["tensors"].items()}
        tensors |= {name: torch.tensor(numbers) for name, numbers in manifest.get("integers", {}).items()}
        logits_of = head_logits if "mtp.fc.weight" in tensors else streams_head_logits
        logits = logits_of(load_model(folder, tensors), head_state(tensors), manifest["tokens"])
        logits.numpy().astype("<f4").tofile(folder / "head_logits.f32")
        top = logits[-CHAIN:].topk(2).values
        print(f"{folder.name}: the chain's guesses lead by at least {(top[:, 0] - top[:, 1]).min():.3f}")


if __name__ == "__main__":
    main()
