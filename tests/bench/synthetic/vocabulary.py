"""A byte-level BPE vocabulary with one merge, filled up with plain words so that every id can be printed."""

import json
from pathlib import Path
from typing import Any

END_OF_TEXT = 257
MERGE = "\u0120 t"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokens(size: int) -> list[str]:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    first = [chr(b) for b in printable] + [chr(256 + i) for i in range(256 - len(printable))]
    first += [MERGE.replace(" ", ""), "<|endoftext|>"]
    return first + [f"\u0120w{i}" for i in range(len(first), size)]


def gguf_vocabulary(size: int) -> dict[str, Any]:
    types = [1] * size
    types[END_OF_TEXT] = 3
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens(size),
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": [MERGE],
        "tokenizer.ggml.bos_token_id": END_OF_TEXT,
        "tokenizer.ggml.eos_token_id": END_OF_TEXT,
    }


def write_tokenizer(folder: Path, size: int) -> None:
    """Writes tokenizer.json, and a tokenizer_config.json with the chat template."""
    vocabulary = tokens(size)
    vocabulary[END_OF_TEXT + 1 : END_OF_TEXT + 3] = ["<|im_start|>", "<|im_end|>"]
    exact = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": vocabulary[i], **exact} for i in range(END_OF_TEXT, END_OF_TEXT + 3)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(vocabulary)}, "merges": [MERGE]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False), encoding="utf-8")
    settings = {"eos_token": "<|im_end|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
