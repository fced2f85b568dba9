"""Writes a GGUF file of random tensors."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .pools import POOL_BYTES, rng, write_from_pool

ALIGN = 32
# name: (GGUF type id, values per block, bytes per block)
TYPES = {
    "f32": (0, 1, 4),
    "q4_0": (2, 32, 18),
    "q5_0": (6, 32, 22),
    "q8_0": (8, 32, 34),
    "q4_k": (12, 256, 144),
    "q6_k": (14, 256, 210),
    "iq2_xxs": (16, 256, 66),
    "iq2_xs": (17, 256, 74),
    "iq3_xxs": (18, 256, 98),
    "iq1_s": (19, 256, 50),
    "iq3_s": (21, 256, 110),
    "iq2_s": (22, 256, 82),
    "iq1_m": (29, 256, 56),
    "tq1_0": (34, 256, 54),
    "tq2_0": (35, 256, 66),
    "mxfp4": (39, 32, 17),
    "q1_0": (41, 128, 18),
    "q2_0": (42, 64, 18),
    "f8_e4m3": (43, 1, 1),
}
# Of the types in which any bytes are valid beside one f16 scale: where that lies, and the spread of the values over it.
FREE_BLOCKS = {
    "iq1_s": (0, 7.4),
    "iq2_xxs": (0, 51),
    "iq2_xs": (0, 55),
    "iq2_s": (0, 57),
    "iq3_xxs": (0, 147),
    "iq3_s": (0, 143),
    "tq1_0": (52, 0.82),
    "tq2_0": (64, 1.22),
    "q1_0": (0, 1.0),
    "q2_0": (0, 1.22),
}


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]  # innermost axis first, as GGUF stores it
    type: str = "f32"
    std: float = 0.004
    mean: float = 0.0
    share: float = 1.0  # the part of it that one decoded token reads
    values: list[float] | None = None  # of an f32 tensor that is not random

    @property
    def nbytes(self) -> int:
        _, values, size = TYPES[self.type]
        return math.prod(self.shape) // values * size


def half(value: float) -> np.ndarray:
    return np.array([value], np.float16).view(np.uint8)


def random_blocks(kind: str, std: float) -> np.ndarray:
    """Valid blocks of one type whose values have mean near 0 and spread near `std`."""
    size = TYPES[kind][2]
    blocks = rng.integers(0, 256, (POOL_BYTES // size, size), dtype=np.uint8)
    if kind in ("q4_0", "q5_0", "q8_0"):
        signs = rng.choice([-1.0, 1.0], (len(blocks), 1))
        scales = signs * std / {"q4_0": 4.6, "q5_0": 9.2, "q8_0": 74}[kind]
        blocks[:, :2] = scales.astype(np.float16).view(np.uint8)
    elif kind in FREE_BLOCKS:
        at, spread = FREE_BLOCKS[kind]
        scales = rng.choice([-1.0, 1.0], (len(blocks), 1)) * std / spread
        blocks[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    elif kind == "iq1_m":  # the top nibbles of the last four words make up the f16 scale
        low, high = half(std / 7.4)
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | np.array([low & 15, low >> 4, high & 15, high >> 4]) << 4
    elif kind == "q4_k":  # every sub-block: scale 15, minimum 15
        blocks[:, 0:2] = half(std / 4.6 / 15)
        blocks[:, 2:4] = half(std / 4.6 / 15 * 7.5)
        blocks[:, 4:12] = 15
        blocks[:, 12:16] = 255
    elif kind == "q6_k":
        blocks[:, 208:] = half(std / 18.5 / 74)
    elif kind == "mxfp4":
        blocks[:, 0] = 127 + round(math.log2(std / 2.9))
    elif kind == "f8_e4m3":  # it has no scale, so the spread is that of its smallest numbers, 0.004
        blocks &= 0x83
    return blocks


def write_data(out: BinaryIO, t: Tensor, pools: dict[tuple[str, float], np.ndarray]) -> None:
    if t.values:
        out.write(np.array(t.values, np.float32).data)
        return
    if t.type == "f32":
        out.write((t.mean + t.std * rng.standard_normal(t.nbytes // 4, np.float32)).data)
        return
    if (t.type, t.std) not in pools:
        pools[t.type, t.std] = random_blocks(t.type, t.std)
    write_from_pool(out, pools[t.type, t.std], t.nbytes)


def text(s: str) -> bytes:
    return struct.pack("<Q", len(s.encode())) + s.encode()


def value(v: Any) -> bytes:
    if isinstance(v, str):
        return struct.pack("<I", 8) + text(v)
    if isinstance(v, float):
        return struct.pack("<If", 6, v)
    if isinstance(v, int):
        return struct.pack("<II", 4, v)
    if isinstance(v[0], str):
        return struct.pack("<IIQ", 9, 8, len(v)) + b"".join(map(text, v))
    if isinstance(v[0], bool):
        return struct.pack("<IIQ", 9, 7, len(v)) + bytes(v)
    if max(v) >= 2**31:
        return struct.pack(f"<IIQ{len(v)}Q", 9, 10, len(v), *v)
    return struct.pack(f"<IIQ{len(v)}i", 9, 5, len(v), *v)


def write(path: Path, meta: dict[str, Any], tensors: list[Tensor], blank: bool = False) -> None:
    """A `blank` file has a hole in the place of its tensors, and so takes no room."""
    with path.open("wb") as out:
        out.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(meta)))
        out.writelines(text(k) + value(v) for k, v in meta.items())
        offset = 0
        for t in tensors:
            out.write(text(t.name) + struct.pack(f"<I{len(t.shape)}Q", len(t.shape), *t.shape))
            out.write(struct.pack("<IQ", TYPES[t.type][0], offset))
            offset += t.nbytes + -t.nbytes % ALIGN
        if blank:
            out.truncate(out.tell() + -out.tell() % ALIGN + offset)
            return
        pools: dict[tuple[str, float], np.ndarray] = {}
        for t in tensors:
            out.write(bytes(-out.tell() % ALIGN))
            write_data(out, t, pools)
        out.write(bytes(-out.tell() % ALIGN))
