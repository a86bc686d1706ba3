"""Launching `matmul`, and `band`, which makes banded matrices for it.

cuBLAS is not used. It takes TF32 for float32 if the environment says so, has no product of a band with a
matrix, and does not compensate its long sums.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.protocol import BLOCK, Array, Taps

#: The shortest share of a product's inner axis: below it, writing the share costs more than finding it.
_LEAST_INNER = 256
#: Float64 instructions for one weight of a band, most of them its power of two.
_WEIGHT_INSTRUCTIONS = 60


@dataclass(frozen=True)
class BandedMatrix:
    """Each `BLOCK` of nodes has ``weights`` for as many lattice points, from its entry in ``starts`` on."""

    weights: Array
    starts: Array

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.starts.nbytes


def band(launcher: Launcher, taps: Taps, dtype: np.dtype, transposed: bool) -> BandedMatrix:
    xp, nodes, variant = launcher.device.cupy, len(taps.positions), variants.band(dtype)
    # The start is rounded down, and one more point allows for the rounding of the positions.
    window = min(math.ceil((min(nodes, BLOCK) - 1) * taps.step + 2 * taps.radius) + 3, len(taps.reached))
    weights = xp.empty((window, nodes) if transposed else (nodes, window), dtype)
    starts = xp.empty(-(-nodes // BLOCK), np.int64)
    launcher.run(
        variant,
        -(-weights.size // variant["THREADS"]),
        launcher.card.seconds(variant["THREADS"] * _WEIGHT_INSTRUCTIONS, np.dtype(np.float64)),
        taps.positions,
        *map(np.int64, (nodes, taps.reached.start, len(taps.reached), window)),
        *map(np.float64, (taps.radius, taps.rate, *taps.polynomial)),
        weights,
        *map(np.int64, (1, nodes) if transposed else (window, 1)),
        starts,
    )
    return BandedMatrix(weights, starts)


def matmul(launcher: Launcher, a: Array | BandedMatrix, b: Array | BandedMatrix, room: int) -> Array:
    """``room`` is the bytes that shares of the product may take."""
    xp = launcher.device.cupy
    (a, row_starts), (b, column_starts) = (
        (m.weights, m.starts) if isinstance(m, BandedMatrix) else (m, None) for m in (a, b)
    )
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = (
        m if m.dtype == dtype and m.strides[1] == m.itemsize else xp.ascontiguousarray(m, dtype)
        for m in (a, b)
    )
    height, inner, width = len(a), min(a.shape[1], len(b)), b.shape[1]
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
        row_starts,
        column_starts,
        np.int32(shares),
        parts,
    )
    return launcher.merged(parts).sums
