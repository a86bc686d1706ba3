"""Kernel matrices, a tile at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import BLOCK, WIDE, Array
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.reduction import TASKS_PER_THREAD
from gpukern.engine.rows import ArrayRows, Rows
from gpukern.sizes import pieces

#: Entries that are not worth a thread of their own.
_LEAST_TASK = 1 << 17


def _within(index: Any, part: slice) -> Any:
    return (
        slice(index.start + part.start, index.start + part.stop) if isinstance(index, slice) else index[part]
    )


class Matrix:
    """The kernel between ``rows`` and ``samples``, whose packed samples are kept while they fit."""

    def __init__(self, job: Job, embedding: Embedding, rows: Rows, samples: Array) -> None:
        self.job, self.embedding, self.rows, self.samples = job, embedding, rows, ArrayRows(samples)
        self._resident: dict[tuple[int, int], Array] = {}
        self._resident_bytes = 0

    def _release(self) -> None:
        self._resident, self._resident_bytes = {}, 0

    def tile_shape(self, rows: int, *, square: bool = False, entries: float = math.inf) -> tuple[int, int]:
        """Tiles as wide as possible, since a wide tile is written to memory in long runs."""
        job, embedding, pace = self.job, self.embedding, self.job.backend.pace
        allowed = job.memory // (4 * job.threads)
        entries = min(
            entries,
            pace.tile_seconds * pace.pairs / embedding.pair_cost,
            min(allowed, 16 * pace.tile_bytes) // (2 * job.dtype.itemsize),
        )
        points = max(min(allowed, 16 * pace.tile_bytes) // embedding.point_bytes, 1)
        if square:
            side = max(min(math.isqrt(int(min(entries, pace.tile_bytes))), points), 1)
            return (side // BLOCK * BLOCK or side,) * 2
        least_rows = min(
            max(rows, 1), max(BLOCK, min(8 * embedding.program.features, math.isqrt(int(entries))))
        )
        width = max(min(len(self.samples), points, int(entries // least_rows)), 1)
        return max(min(rows, points, int(entries // width)), 1), width

    def fill(
        self,
        out: Array,
        *,
        rows: Any = slice(0, None),
        columns: slice = slice(0, None),
        symmetric: bool = False,
    ) -> None:
        """Write the matrix, or some rows (a slice or host indices) and columns of it, to ``out``.

        ``out`` is a host or backend array of any layout and float type.
        """
        job = self.job
        # Mirroring halves the work where that is worth a transpose, and makes symmetry exact.
        mirror = symmetric and self.embedding.program.features >= WIDE

        def tile(parts: tuple[slice, slice]) -> None:
            i, j = parts
            target = out[i, j]
            in_place = target.dtype == job.dtype and target.strides[1] == target.itemsize
            in_place = in_place and target.strides[0] > 0 and target.strides[0] % target.itemsize == 0
            in_place = in_place and isinstance(out, np.ndarray) == job.backend.on_host
            block = self._block(_within(rows, i), _within(columns, j), target if in_place else None)
            if mirror and i == j:
                block[...] = job.backend.xp.triu(block) + job.backend.xp.triu(block, 1).T
            elif mirror:
                self._write(block.T, out[j, i])
            if not in_place:
                self._write(block, target)
            job.advance((1 + (mirror and i != j)) * target.size / out.size)

        def attempt() -> None:
            share = max(out.size / (TASKS_PER_THREAD * job.threads), _LEAST_TASK / self.embedding.pair_cost)
            entries = max(share, BLOCK) if job.threads > 1 else math.inf
            height, width = self.tile_shape(len(out), square=mirror, entries=entries)
            parts = [(i, j) for i in pieces(out.shape[0], height) for j in pieces(out.shape[1], width)]
            job.map(tile, [(i, j) for i, j in parts if not mirror or i.start <= j.start])

        if out.size:
            job.shrinking(attempt, self._release)

    def _block(self, i: slice | np.ndarray, j: slice, out: Array | None = None) -> Array:
        """One tile, as a backend array."""
        backend, embedding = self.job.backend, self.embedding
        samples = self._packed_samples(j)
        if isinstance(i, slice) and getattr(self.rows, "array", None) is self.samples.array:
            rows = self._resident.get((i.start, i.stop))
        else:
            rows = None
        if rows is None:
            rows = embedding.pack(self.rows.take(backend, i))
        if out is None:
            out = backend.xp.empty((len(rows), len(samples)), self.job.dtype)
        backend.fill(embedding.program, embedding.parameters, rows, samples, out)
        return out

    def _packed_samples(self, j: slice) -> Array:
        packed = self._resident.get((j.start, j.stop))
        if packed is None:
            packed = self.embedding.pack(self.samples.take(self.job.backend, j))
            if self._resident_bytes + packed.nbytes <= self.job.memory // 2:
                self._resident[j.start, j.stop] = packed
                self._resident_bytes += packed.nbytes
        return packed

    def _write(self, block: Array, target: Array) -> None:
        if isinstance(target, np.ndarray):
            self.job.backend.download(block.astype(target.dtype, copy=False), target)
        else:
            target[...] = block
