"""Kernel sums over every sample, a tile at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import BLOCK, SIDE, Array, Partial
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.partials import merge
from gpukern.engine.problem import Problem
from gpukern.engine.rows import ArrayRows, picked, rows_of
from gpukern.geometry.grid import Grid
from gpukern.sizes import pieces, round_up

#: Tasks per thread, so that threads finish close together.
TASKS_PER_THREAD = 4
#: Work, in seconds, that is not worth a thread of its own.
_LEAST_TASK_SECONDS = 5e-4


class Tiling(NamedTuple):
    rows: int  # in a tile
    samples: int  # in a tile
    spans: int  # how many threads share one tile's rows, each with part of the samples
    resident: bool  # whether packed samples are kept from one tile of rows to the next
    memory: int
    seconds: float


def too_small(dtype: np.dtype) -> float:
    """A mass below this may have lost terms to underflow: a billion of them, each by the tolerance."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps) * 2.0**30


class Reduction:
    """A `Problem`'s sums over every sample, at all of its rows or at some."""

    def __init__(self, job: Job, problem: Problem, embedding: Embedding, *, shifted: bool = False) -> None:
        self.job, self.problem, self.embedding, self.shifted = job, problem, embedding, shifted
        self._resident: dict[tuple[int, int], tuple[Array, Array, Array]] = {}

    @functools.cached_property
    def _line(self) -> int:
        """The nodes in one line of the grid, if its lines share their features; else 0."""
        where, embedding = self.problem.where, self.embedding
        by_axis = embedding.by_axis and all(map(embedding.program.is_split, range(len(embedding.leaves))))
        return where.shape[-1] if isinstance(where, Grid) and where.ndim > 1 and by_axis else 0

    def tiling(self, count: int) -> Tiling:
        job, problem, embedding = self.job, self.problem, self.embedding
        pace, total, size = job.backend.pace, len(problem.samples), job.dtype.itemsize
        rate = pace.pairs / (embedding.pair_cost + problem.sums * size / 64)
        seconds = count * total / rate
        tasks = min(TASKS_PER_THREAD * job.threads, seconds / _LEAST_TASK_SECONDS) if job.threads > 1 else 1
        # A row's sums exist as a tile's, as the float64 total, and as temporaries while they are merged.
        row_bytes = embedding.point_bytes + (problem.sums + 1) * (size + 24)
        sample_bytes = embedding.point_bytes + problem.columns.width * (size + 16) + 4
        allowed = job.memory // (4 * job.threads)
        rows = min(max(pace.tile_bytes // row_bytes, 4 * BLOCK), allowed // row_bytes)
        rows = max(rows // BLOCK * BLOCK or rows, 1)
        spans = 1
        if count >= tasks * 4 * BLOCK or total < count:
            rows = min(rows, round_up(count / max(tasks, 1), BLOCK))
        else:
            spans = math.ceil(tasks)
        if (strip := SIDE * self._line) and rows >= strip and not job.backend.on_host:
            rows -= rows % strip
        rows = min(rows, count)
        samples = min(
            min(4 * pace.tile_bytes * max(1, embedding.program.features // 64), allowed) // sample_bytes,
            max(int(pace.tile_seconds * rate / rows), BLOCK),
            math.ceil(total / spans),
        )
        samples = max(samples, 1)
        kept = total * ((embedding.program.features + problem.columns.width) * size + 4)
        resident = rows < count and kept <= job.memory // 2
        memory = job.threads * (rows * row_bytes + samples * sample_bytes) + resident * kept
        return Tiling(rows, samples, spans, resident, memory, seconds / job.threads)

    def run(self, sink: Callable[[Any, Partial], None], chosen: Array | None = None) -> None:
        """Hand ``sink`` the sums of each tile of the rows, or of ``chosen`` indices, from any thread."""
        job, done, count = self.job, 0, self.problem.rows if chosen is None else len(chosen)

        def tile(tiling: Tiling, part: slice) -> None:
            nonlocal done
            index = part if chosen is None else chosen[part]
            sink(index, self._tile(tiling, index, (part.stop - part.start) / count))
            done = part.stop  # read only after a device's failure, and a device's tiles run in order

        def attempt() -> None:
            self._resident.clear()
            tiling = self.tiling(count)
            parts = pieces(count, tiling.rows, done)
            if tiling.spans == 1:
                job.map(functools.partial(tile, tiling), parts)
            else:
                for part in parts:
                    tile(tiling, part)

        job.shrinking(attempt, self.problem.sites.release)

    def at(self, index: Any) -> Partial:
        """The sums at one tile's worth of rows: a slice, or indices."""
        count = len(range(self.problem.rows)[index] if isinstance(index, slice) else index)
        return self._tile(self.tiling(count)._replace(resident=False), index, 0)

    def packed(self, name: str, index: Any) -> Array:
        """The features of some ``"rows"`` or ``"samples"``."""
        sites, embedding = self.problem.sites, self.embedding
        points = rows_of(sites.where if name == "rows" else sites.samples)

        def pack() -> Array:
            return embedding.pack(points.take(self.job.backend, index))

        # A grid's nodes come from their indices, which takes less than to read them back.
        lasting = isinstance(index, slice) and isinstance(points, ArrayRows)
        return sites.keep((name, embedding.key, index.start, index.stop), pack) if lasting else pack()

    def _tile(self, tiling: Tiling, index: Any, share: float) -> Partial:
        backend, problem = self.job.backend, self.problem
        packed = self.packed("rows", index)
        labels = None if problem.labels is None else backend.upload(picked(backend, problem.labels[0], index))
        whole = (
            self._line
            and isinstance(index, slice)
            and not (index.start % self._line or len(packed) % self._line)
        )
        partial = self._sum(tiling, packed, labels, self.shifted, share, self._line if whole else 0)
        if self.shifted or not problem.columns.mass or self.embedding.program.formula.depth is None:
            return partial
        if float(partial.sums[0].min()) >= too_small(self.job.dtype):
            return partial
        (weak,) = backend.xp.nonzero(partial.sums[0] < too_small(self.job.dtype))
        again = self._sum(tiling, packed[weak], None if labels is None else labels[weak], True, 0)
        shift = backend.xp.zeros(len(packed), partial.sums.dtype)
        partial.sums[:, weak], shift[weak] = again
        return Partial(partial.sums, shift)

    def _sum(
        self, tiling: Tiling, packed: Array, labels: Array | None, shifted: bool, share: float, line: int = 0
    ) -> Partial:
        job, embedding, total = self.job, self.embedding, len(self.problem.samples)
        combine = functools.partial(merge, job.backend.xp)

        def chunk(part: slice) -> Partial:
            samples, values, sample_labels = self._samples(part, tiling.resident)
            partial = job.backend.reduce(
                embedding.program,
                embedding.parameters,
                packed,
                samples,
                values,
                shifted=shifted,
                moments=self.problem.moments,
                labels=None if labels is None else (labels, sample_labels),
                line=line,
            )
            job.advance(share * len(samples) / total)
            return partial

        def span(parts: slice) -> Partial:
            return functools.reduce(combine, map(chunk, chunks[parts]))

        chunks = pieces(total, tiling.samples)
        return functools.reduce(
            combine, job.map(span, pieces(len(chunks), math.ceil(len(chunks) / tiling.spans)))
        )

    def _samples(self, part: slice, keep: bool) -> tuple[Array, Array, Array]:
        found = self._resident.get((part.start, part.stop))
        if found is None:
            backend, problem = self.job.backend, self.problem
            found = (
                self.packed("samples", part),
                problem.columns.take(backend, part, self.job.dtype),
                None if problem.labels is None else backend.upload(problem.labels[1][part]),
            )
            if keep:
                self._resident[part.start, part.stop] = found
        return found
