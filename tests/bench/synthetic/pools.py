"""Random bytes at the speed of the disk: every tensor is cut from a pool that is drawn once."""

from typing import BinaryIO

import numpy as np

POOL_BYTES = 48 << 20
rng = np.random.default_rng(0)


def write_from_pool(out: BinaryIO, pool: np.ndarray, nbytes: int) -> None:
    """Writes runs of the pool's rows, each from a random start. A row is one value, or one block of them."""
    left = nbytes // pool[0].nbytes
    while left:
        piece = pool[rng.integers(len(pool) // 2) :][:left]
        out.write(piece.data)
        left -= len(piece)
