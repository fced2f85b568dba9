"""Writes a safetensors file of random tensors."""

import json
import math
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .pools import POOL_BYTES, rng, write_from_pool

WIDTHS = {"U8": 1, "F8_E4M3": 1, "F16": 2, "BF16": 2, "I32": 4}
E4M3_SPREAD = 108  # of the codes that `Fill.draw` gives


@dataclass(frozen=True)
class Fill:
    """Floats are normal. Codes are uniform, or all equal to `mean` if that is set."""

    dtype: str = "BF16"
    std: float = 0.004
    mean: float = 0
    either_sign: bool = False

    def draw(self, count: int) -> np.ndarray:
        if self.dtype == "F8_E4M3":  # magnitudes from 16 to 240, so never NaN
            return (rng.integers(0, 256, count, dtype=np.uint8) & 0x9F) + np.uint8(0x58)
        if self.dtype in ("U8", "I32"):
            width = WIDTHS[self.dtype]
            if self.mean:
                return np.full(count, self.mean, f"<u{width}")
            return np.frombuffer(rng.bytes(count * width), f"<u{width}")
        values = np.float32(self.mean) + np.float32(self.std) * rng.standard_normal(count, np.float32)
        if self.either_sign:
            values[rng.integers(0, 2, count, dtype=bool)] *= -1
        return values.astype(np.float16) if self.dtype == "F16" else (values.view(np.uint32) >> 16).astype(np.uint16)


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]
    fill: Fill
    share: float = 1.0  # the part of it that one decoded token reads

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * WIDTHS[self.fill.dtype]


def write(path: Path, tensors: list[Tensor]) -> None:
    tensors = sorted(tensors, key=lambda t: -WIDTHS[t.fill.dtype])  # wide types first keeps each aligned
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    needed: Counter[Fill] = Counter()
    offset = 0
    for t in tensors:
        entries[t.name] = {"dtype": t.fill.dtype, "shape": t.shape, "data_offsets": (offset, offset + t.nbytes)}
        offset += t.nbytes
        needed[t.fill] += t.nbytes
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    pools = {fill: fill.draw(min(2 * nbytes, POOL_BYTES) // WIDTHS[fill.dtype]) for fill, nbytes in needed.items()}
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(header)) + header)
        for t in tensors:
            write_from_pool(out, pools[t.fill], t.nbytes)
