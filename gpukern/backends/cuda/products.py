"""Launching `matmul`.

cuBLAS is not used. It takes TF32 for float32 if the environment says so, does not compensate its long
sums, and does a product in one launch, however long a desktop's watchdog would find that.
"""

from __future__ import annotations

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.protocol import BLOCK, Array

#: The shortest share of a product's inner axis: below it, writing the share costs more than finding it.
_LEAST_INNER = 256


def matmul(launcher: Launcher, a: Array, b: Array, room: int) -> Array:
    """``room`` is the bytes that shares of the product may take."""
    xp = launcher.device.cupy
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = (
        m if m.dtype == dtype and m.strides[1] == m.itemsize else xp.ascontiguousarray(m, dtype)
        for m in (a, b)
    )
    height, (inner, width) = len(a), b.shape
    blocks = -(-height // BLOCK) * -(-width // BLOCK)
    seconds = launcher.card.seconds(2 * BLOCK * BLOCK * inner, dtype)
    most = min(inner / _LEAST_INNER, room / (height * width * dtype.itemsize))
    shares = launcher.shares(blocks, seconds, most)
    parts = xp.empty((shares, height, width), dtype)
    launcher.run(
        variants.matmul(dtype),
        blocks * shares,
        seconds / shares,
        a,
        np.int64(a.strides[0] // a.itemsize),
        b,
        np.int64(b.strides[0] // b.itemsize),
        *map(np.int64, (height, inner, width)),
        np.int32(shares),
        parts,
    )
    return launcher.merged(parts).sums
