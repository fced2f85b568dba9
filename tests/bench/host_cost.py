#!/usr/bin/env python3
"""Measure what a request costs the host before the model computes anything.

    host_cost.py BUILD_FOLDER TOKENIZER_JSON

The model is a tiny random Qwen3.5 with that tokenizer and a vision tower. Requests ask for no tokens, and the figures
are the server's CPU time, so they hold on a busy machine too. Run it in the repository's root. It needs numpy.
"""

import argparse
import base64
import ctypes
import http.client
import json
import os
import shutil
import struct
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, "tests/clients")
from server_process import Server, serving

FIXTURE = Path("tests/data/models/qwen3_5_vision")
CONTEXT = 131072

Object = dict[str, Any]


def write_model(folder: Path, tokenizer_file: Path) -> None:
    tokenizer, config = json.loads(tokenizer_file.read_text()), json.loads((FIXTURE / "config.json").read_text())
    placeholder = max(len(tokenizer["model"]["vocab"]), *(token["id"] + 1 for token in tokenizer["added_tokens"]))
    tokenizer["added_tokens"].append({"id": placeholder, "content": "<|image_pad|>", "special": True})
    config["image_token_id"] = placeholder
    config["text_config"] |= {"vocab_size": placeholder + 1, "max_position_embeddings": CONTEXT}
    processor = json.loads((FIXTURE / "preprocessor_config.json").read_text())
    processor["size"]["longest_edge"] = 1 << 24
    for name, value in {"tokenizer": tokenizer, "config": config, "preprocessor_config": processor}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    shutil.copy("tests/data/chat/qwen.jinja", folder / "chat_template.jinja")

    header, data, rng = {}, b"", np.random.default_rng(0)
    for name, (_, _, shape) in json.loads((FIXTURE / "tensors.json").read_text())["tensors"].items():
        if name.endswith(("lm_head.weight", "embed_tokens.weight")):
            shape[0] = placeholder + 1
        values = rng.normal(0, 0.1, shape).astype(np.float32).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def screenshot(seed: int) -> Object:
    """A PNG of 1920 x 1080 with sparse detail, as a message's part."""
    rows = np.where(np.random.default_rng(seed).random((1080, 1920)) < 0.02, 0, 255).astype(np.uint8).repeat(3, axis=1)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 1920, 1080, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes(), 1),
        b"IEND": b"",
    }
    file = b"\x89PNG\r\n\x1a\n"
    for kind, data in chunks.items():
        file += struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(file).decode()}}


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def post(server: Server, messages: list[Object], status: int = 200, **fields: Any) -> Object:
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    body = json.dumps({"messages": messages, "max_tokens": 0, **fields})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply: Object = json.load(response)
    connection.close()
    if response.status != status:
        raise RuntimeError(reply)
    return reply


def measure(title: str, server: Server, requests: Sequence[list[Object]], status: int = 200, **fields: Any) -> None:
    """The first request warms the server, and the others are averaged."""
    tokens = post(server, requests[0], status, **fields).get("usage", {}).get("prompt_tokens", "-")
    before = cpu_seconds(server)
    for messages in requests[1:]:
        post(server, messages, status, **fields)
    each = (cpu_seconds(server) - before) / (len(requests) - 1)
    print(
        f"{title:48} {len(json.dumps(requests[0])) / 1e6:5.1f} MB {tokens:>7} tokens {each * 1000:8.1f} ms", flush=True
    )


def measure_server(server: Server) -> None:
    code = "".join(file.read_text() for file in sorted(Path("runtime").rglob("*.cpp")))
    chat: list[Object] = [
        {"role": ("user", "assistant")[i % 2], "content": code[1000 * i : 1000 * (i + 1)]} for i in range(340)
    ]
    turns = [chat[:length] for length in range(299, 340, 2)]
    measure("a turn of a long chat", server, turns)
    measure("  reading it alone", server, turns, 400, mirostat=2)

    shown: list[Object] = [{"role": "user", "content": [screenshot(seed)]} for seed in range(36)]
    turns = [shown + chat[:length] for length in (1, 3, 5)]
    measure("a turn after 36 screenshots", server, turns)
    measure("  reading it alone", server, turns, 400, mirostat=2)

    huge = {"role": "user", "content": (code * (15_000_000 // len(code) + 1))[:15_000_000]}
    measure("refusing a huge message", server, [[huge]] * 3, 400)
    measure("refusing it when it is not the last", server, [[huge, *chat[1:3]]] * 3, 400)
    measure("  reading it alone", server, [[huge]] * 3, 400, mirostat=2)


class Message(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("role", ctypes.c_char_p),
        ("text", ctypes.c_char_p),
        ("images", ctypes.c_void_p),
        ("image_count", ctypes.c_size_t),
    )


def measure_adding(library_file: Path, folder: Path) -> None:
    library, model = ctypes.CDLL(str(library_file.resolve())), ctypes.c_void_p()
    if library.kerf_model_open(bytes(folder), None, ctypes.byref(model)):
        raise RuntimeError("the model did not open")
    message = Message(size=ctypes.sizeof(Message), text=b"word " * 200)
    for count in 200, 2000:
        chat = ctypes.c_void_p()
        library.kerf_chat_new(model, None, ctypes.byref(chat))
        before = time.thread_time()
        if any(library.kerf_chat_add(chat, ctypes.byref(message)) for _ in range(count)):
            raise RuntimeError("a message was refused")
        print(f"{f'kerf_chat_add of {count} messages of 1 KB':71} {(time.thread_time() - before) * 1000:8.1f} ms")
        library.kerf_chat_free(chat)
    library.kerf_model_free(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("tokenizer", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), arguments.tokenizer)
        flags = "--devices", "cpu", "-t", "1", "--ctx", str(CONTEXT), "--parallel", "1"
        with serving(str(arguments.build / "kerf"), folder, *flags) as server:
            measure_server(server)
        measure_adding(arguments.build / "libkerf.so", Path(folder))


if __name__ == "__main__":
    main()
