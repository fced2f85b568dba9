"""A checkpoint that makes one fixed tool call, and gives a fixed reply once the right result has come back.

It reads the whole prompt in Qwen3.5's markup, a token for each byte, so prefixes are reused as with real weights.
"""

import json
import math
import struct
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from server_process import Server, serving

Script = Sequence[str]  # tokens, each of several bytes, and each used once

RESULT = "21 C"
END = "<|im_end|>"
CUES = ["<cue:call>", "<cue:answer>"]
WIDTH, HEAD = 64, 32

QWEN = (Path(__file__).resolve().parents[1] / "data" / "chat" / "qwen.jinja").read_text()
OPENING = """{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join -%}
{{ '<|im_start|>assistant\\n' + ('ANSWER' if 'RESULT' in results else 'CALL') if add_generation_prompt }}"""
TEMPLATE = QWEN.partition("{%- if add_generation_prompt")[0] + (
    OPENING.replace("CALL", CUES[0]).replace("ANSWER", CUES[1]).replace("RESULT", RESULT)
)

REASONING = ["<think>", "I need", " a tool.", "</think>"]


def call(name: str, **arguments: Any) -> list[str]:
    """Two tokens, with the cut inside the arguments."""
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    cut = body.index("\n") + 2
    return [f"<tool_call>\n<function={name}>\n{body[:cut]}", f"{body[cut:]}</function>\n</tool_call>"]


def spelled(data: bytes) -> str:
    """In the printable alphabet of byte-level BPE."""
    unprintable = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + unprintable.index(byte) if byte in unprintable else byte) for byte in data)


def write_tokenizer(folder: Path, pieces: list[str], tags: list[str]) -> dict[str, int]:
    """There are no merges, so only the model can write the pieces. Returns their ids, and those of the tags."""
    ids = {token: 256 + index for index, token in enumerate([*pieces, *tags])}
    vocabulary = {spelled(bytes([byte])): byte for byte in range(256)} | {spelled(p.encode()): ids[p] for p in pieces}
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    tokenizer = {
        "added_tokens": [{"id": ids[tag], "content": tag, "special": "|" in tag, "normalized": False} for tag in tags],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return ids


def write_weights(folder: Path, successors: dict[int, int], vocabulary: int) -> None:
    """A Llama whose blocks add nothing. Each token that has a successor has a feature of its own."""
    shapes = {
        "model.embed_tokens": [vocabulary, WIDTH],
        "lm_head": [vocabulary, WIDTH],
        "model.norm": [WIDTH],
        **{f"model.layers.0.{name}_layernorm": [WIDTH] for name in ("input", "post_attention")},
        **{f"model.layers.0.self_attn.{name}_proj": [HEAD, WIDTH] for name in "qkv"},
        "model.layers.0.self_attn.o_proj": [WIDTH, HEAD],
        **{f"model.layers.0.mlp.{name}_proj": [WIDTH, WIDTH] for name in ("gate", "up", "down")},
    }
    tensors = {name: array("f", ["norm" in name]) * math.prod(shape) for name, shape in shapes.items()}
    for feature, (token, successor) in enumerate(successors.items()):
        tensors["model.embed_tokens"][token * WIDTH + feature] = 1
        tensors["lm_head"][successor * WIDTH + feature] = 8

    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.itemsize * len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shapes[name], "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

    sizes = {"vocab_size": vocabulary, "hidden_size": WIDTH, "intermediate_size": WIDTH, "head_dim": HEAD}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 1 << 18}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "rms_norm_eps": 1e-8, **sizes, **counts}))


def write_scripted_model(folder: Path, first: Script, second: Script) -> None:
    """It says `first` until a tool's result holds RESULT, and `second` from then on."""
    tags = ["<|im_start|>", END, "<think>", "</think>", *CUES]
    ids = write_tokenizer(folder, [piece for piece in (*first, *second) if piece not in tags], tags)
    scripts = [CUES[0], *first, END], [CUES[1], *second, END]
    write_weights(folder, {ids[a]: ids[b] for script in scripts for a, b in pairwise(script)}, 256 + len(ids))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@contextmanager
def serving_script(kerf: str, first: Script, second: Script, *flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        write_scripted_model(Path(folder), first, second)
        with serving(kerf, folder, "--devices", "cpu", "-t", "1", "--temp", "0", *flags) as server:
            yield server
