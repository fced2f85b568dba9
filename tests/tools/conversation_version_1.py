"""Writes tests/data/conversation/version_1.kerf from the definition in docs/conversations.md, without kerf.

The file belongs to tests/data/models/llama/model.gguf. Its state is of a release that never was, as that of any old
file will be one day.
"""

import hashlib
import json
import struct
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "data"


def fingerprint(weights: bytes) -> str:
    digest = hashlib.sha256(f"{len(weights)}\n".encode())
    for i in range(256):
        start = i * len(weights) // 256
        digest.update(weights[start : start + 4096])
    return digest.hexdigest()


def main() -> None:
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
    header = {
        "model": {"name": "model.gguf", "fingerprint": fingerprint((DATA / "models/llama/model.gguf").read_bytes())},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Weather in Zürich?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "7 °C"},
            {"role": "assistant", "content": "It is 7 °C.", "reasoning_content": "Now answer."},
        ],
        "tools": [{"type": "function", "function": {"name": "weather", "description": "Tells the weather"}}],
        "variables": {"enable_thinking": False},
        "tokens": [1, 2, 3],
        "state": "kerf 0.0.0",
        "a_later_member": "is ignored",
    }
    encoded = json.dumps(header, ensure_ascii=False).encode()
    content = b"KERFCHAT" + struct.pack("<QQ", 1, len(encoded)) + encoded + bytes(range(32))
    (DATA / "conversation/version_1.kerf").write_bytes(content + hashlib.sha256(content).hexdigest().encode())


if __name__ == "__main__":
    main()
