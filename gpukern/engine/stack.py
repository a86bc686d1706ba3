"""A stack of problems: separate sets of rows and of samples, all of the same sizes, under one kernel.

Arrays here are the backend's, (problems, points, width). *Side* 0 is the rows and side 1 the samples.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gpukern.backends.protocol import BLOCK, Array, Partial, no_shift
from gpukern.backends.tree import Runs
from gpukern.engine.columns import Columns
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.reduction import TASKS_PER_THREAD, Reduction, too_small
from gpukern.engine.result import Collector
from gpukern.kernels.base import Kernel
from gpukern.kernels.derivative import LN2, Derived, Extra
from gpukern.kernels.formula import FormulaStep
from gpukern.sizes import pieces, round_up

#: About what one call of a primitive costs, before any pair.
_CALL_SECONDS = 3e-5


class Factor(NamedTuple):
    """An `Extra` metric, with its features on each side."""

    role: Literal["factor", "sign", "depth"]
    features: tuple[Array, Array]


class Summed(NamedTuple):
    """What is summed over pairs: the arguments of `Derived`. By default it is the kernel itself."""

    source: FormulaStep | None = None
    relative: bool = False
    factors: Sequence[Factor] = ()


ITSELF = Summed()


class LogScaled(NamedTuple):
    """Sums that may be beyond any type's range: they are ``sums * exp(logs)``, with one log for each row."""

    sums: Array
    logs: Array


class _Packed(Embedding):
    """For points that are their features already."""

    @classmethod
    def like(cls, embedding: Embedding) -> _Packed:
        """Without tracing its kernel again."""
        packed = cls.__new__(cls)
        vars(packed).update(vars(embedding))
        return packed

    def pack(self, points: Array) -> Array:
        return self.backend.xp.ascontiguousarray(points, self.program.dtype)


def features_of(embedding: Embedding, points: Array) -> Array:
    count, size, dim = points.shape
    return embedding.pack(points.reshape(-1, dim)).reshape(count, size, -1)


def each_group(
    job: Job, count: int, problem_bytes: int, pairs: int, work: Callable[[Job, slice], None]
) -> None:
    """Call ``work`` on groups of the problems, each of which takes so many bytes and has so many pairs.

    Threads share the groups. If a group is one problem, they share that instead.
    """
    pace = job.backend.pace
    most = min(job.scratch(3, 4) // problem_bytes, int(pace.tile_seconds * pace.pairs / pairs))
    if job.threads > 1 and count * pairs > 100 * _CALL_SECONDS * pace.pairs:
        most = min(most, math.ceil(count / (TASKS_PER_THREAD * job.threads)))

    if most > 2 * BLOCK:
        most -= most % BLOCK  # whose points are then packed in one call

    def group(part: slice) -> None:
        work(job.part(0.0), part)
        job.advance((part.stop - part.start) / count)

    if most > 1:
        job.map(group, pieces(count, most))
    else:
        for part in pieces(count, 1):
            work(job.part(1 / count), part)


class Stack:
    """Some problems' features under ``embedding``. They are rounded to the job's type where they are used."""

    def __init__(self, job: Job, kernel: Kernel, embedding: Embedding, rows: Array, samples: Array) -> None:
        self.job, self.kernel, self.embedding, self.features = job, kernel, embedding, (rows, samples)
        self.xp = job.backend.xp

    def _prepared(self, summed: Summed) -> tuple[Embedding, list[Array]]:
        extras = tuple(Extra(role, features[0].shape[2]) for role, features in summed.factors)
        kernel, own = self.kernel, self.embedding
        if summed.source is not None or extras:
            kernel = Derived(kernel=kernel, source=summed.source, relative=summed.relative, extras=extras)
        elif own.program.dtype == self.job.dtype:
            return _Packed.like(own), list(self.features)
        packed = _Packed(self.job.backend, kernel, self.job.dtype, own.centre, split=own.program.split)
        parts = zip(self.features, *(factor.features for factor in summed.factors), strict=True)
        return packed, [self.xp.concatenate(part, axis=2) if extras else part[0] for part in parts]

    def sums(self, columns: Array, summed: Summed = ITSELF, side: int = 0) -> tuple[Array, Array | None]:
        """At each point of one side, the sums over the other side of ``columns``, and any shift.

        Side 1 needs a kernel that is symmetric. The sums are shifted if a factor is a depth.
        """
        packed, features = self._prepared(summed)
        own, other = features[side], features[1 - side]
        shifted = any(factor.role == "depth" for factor in summed.factors)
        reduce = self._one if len(own) == 1 else self._many
        sums, shift = reduce(packed, own, other, columns, shifted)
        return sums.transpose(1, 2, 0), shift[..., None] if shifted and shift is not None else None

    def _one(self, packed: Embedding, own: Array, other: Array, columns: Array, shifted: bool) -> Partial:
        job, sites = self.job, Sites(own[0], other[0])
        problem = Problem(self.kernel, sites, Columns(other.shape[1], columns[0]), 0.0)
        collector = Collector(job, (own.shape[1],), columns.shape[2])
        Reduction(job, problem, packed, shifted=shifted).run(collector)
        sums, shift = collector.partial()
        return Partial(sums[:, None], None if shift is None else shift[None])

    def _many(self, packed: Embedding, own: Array, other: Array, columns: Array, shifted: bool) -> Partial:
        """One reduction, in which each block of rows belongs to one problem and visits only its samples."""
        backend, (count, size, width), total = self.job.backend, own.shape, other.shape[1]
        rows = self.xp.empty((count, round_up(size, BLOCK), width), self.job.dtype)
        rows[:, :size] = own
        spare = rows.shape[1] - size
        rows[:, size:] = own[:, :spare] if spare <= size else own[:, :1]
        starts = np.repeat(np.arange(count, dtype=np.int64) * total, rows.shape[1] // BLOCK)
        sums, shift = backend.reduce(
            packed.program,
            packed.parameters,
            rows.reshape(-1, width),
            packed.pack(other.reshape(-1, width)),
            packed.pack(columns.reshape(-1, columns.shape[2])),
            shifted=shifted,
            runs=backend.listed(Runs(np.arange(len(starts) + 1, dtype=np.int64), starts, starts + total)),
        )
        shift = None if shift is None else shift.reshape(count, -1)[:, :size]
        return Partial(sums.reshape(len(sums), count, -1)[..., :size], shift)

    def weighted(
        self, columns: Array, logs: Array | None, deep: bool, summed: Summed = ITSELF, side: int = 0
    ) -> LogScaled:
        """`sums`, with each point of the other side weighted by ``exp(logs)``, (problems, points, 1).

        If they are ``deep``, the weights join the kernel's log form, so that nothing underflows.
        """
        xp, peak = self.xp, self.xp.zeros((len(columns), 1, 1))
        if logs is not None:
            peak = heaviest(xp, logs)
            logs = logs - peak
            columns = columns * (logs > -np.inf if deep else xp.exp(logs))
        if deep:
            logs = xp.zeros((*columns.shape[:2], 1)) if logs is None else logs
            depths = xp.minimum(logs / -LN2, no_shift(self.job.dtype) / 2)
            ones = xp.ones((*self.features[side].shape[:2], 1))
            depth = Factor("depth", (depths, ones) if side else (ones, depths))
            summed = summed._replace(factors=[*summed.factors, depth])
        sums, shift = self.sums(columns, summed, side)
        scale = peak if shift is None else peak - shift.astype(np.float64) * LN2
        return LogScaled(sums.astype(np.float64), scale)

    def with_mass(self, logs: Array | None, sums: Callable[[bool], LogScaled]) -> LogScaled:
        """``sums(deep)``, whose first column is each row's mass. They are deep only if that is needed."""
        if self.embedding.program.formula.depth is None:
            return sums(False)
        # A backward pass divides by these masses, so they need twice the room of `too_small`.
        least = math.sqrt(too_small(self.job.dtype))
        if logs is None or log_range(self.xp, logs) < -math.log(least):
            found = sums(False)
            if float(found.sums[..., 0].min()) >= least:
                return found
        return sums(True)

    def tiles(self, use: Callable[[Any, Array], None], summed: Summed = ITSELF, side: int = 0) -> None:
        """Call ``use`` with each tile of the matrices: its three slices, and its values.

        Tiles that share points of ``side`` come one after another, on one thread.
        """
        job, (packed, features) = self.job, self._prepared(summed)
        count, sizes, pace = len(features[0]), [each.shape[1] for each in features], job.backend.pace
        entries = max(job.scratch(1, 8) // 8, 1)
        # Small problems are filled several at once, of which only the blocks on the diagonal are wanted.
        together = math.isqrt(int(min(_CALL_SECONDS * pace.pairs, entries)) // math.prod(sizes)) or 1
        other = min(sizes[1 - side], max(math.isqrt(entries), entries // sizes[side]))

        def strip(parts: tuple[slice, slice]) -> None:
            for across in pieces(sizes[1 - side], other):
                index = (parts[0], across, parts[1]) if side else (*parts, across)
                rows, samples = (each[parts[0], part] for each, part in zip(features, index[1:], strict=True))
                problems, height, width = rows.shape
                tile = self.xp.empty((problems * height, problems * samples.shape[1]), job.dtype)
                rows, samples = (packed.pack(each.reshape(-1, width)) for each in (rows, samples))
                job.backend.fill(packed.program, packed.parameters, rows, samples, tile)
                square = tile.reshape(problems, height, problems, -1)
                use(index, square.diagonal(0, 0, 2).transpose(2, 0, 1))
                job.advance()

        strips = pieces(sizes[side], max(entries // other, 1))
        job.map(strip, [(problems, part) for problems in pieces(count, together) for part in strips])


def heaviest(xp: Any, logs: Array) -> Array:
    """The greatest of each problem's logs, or 0 if all its weights are zero."""
    peak = logs.max(axis=-2, keepdims=True)
    return xp.where(peak > -np.inf, peak, 0.0)


def log_range(xp: Any, logs: Array) -> float:
    """How far below its problem's greatest any finite log is."""
    return float(xp.where(logs > -np.inf, heaviest(xp, logs) - logs, 0.0).max())
