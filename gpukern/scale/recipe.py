"""A smooth, all but its samples and rows: how a batch becomes a `Tally`, and a tally the finished tables."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import Partial, moment_count
from gpukern.engine.job import Job
from gpukern.engine.result import Collector, Finish, Result
from gpukern.engine.rows import Where, shape_of
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, unscaled
from gpukern.kernels.formula import Tracer
from gpukern.kernels.internal import Magnitude
from gpukern.methods import choice as methods
from gpukern.methods.streamed import Streamed
from gpukern.operations.arguments import FLOAT64, Call, ShowProgress
from gpukern.operations.estimates import far_from_samples
from gpukern.operations.planes import Planes
from gpukern.operations.weighted import CANCELLED, Weighted, centre_and_scale, distance_per_axis
from gpukern.scale.accumulator import SLAB, Sums, Tally
from gpukern.scale.batches import Batch, task_memory
from gpukern.sizes import pieces

#: Reads the samples that can matter to a mask of the rows, or to all of them, in batches that are not empty.
Source = Callable[[np.ndarray | None], Iterator[Batch]]


@dataclass(eq=False)
class Block:
    """Finished rows: ``values`` (*rows, C), and maybe ``gradients`` (*rows, C, d) and ``sizes`` (*rows)."""

    tables: dict[str, np.ndarray]
    #: Rows that are NaN because their weights sum to zero, and rows beyond the recipe's ``far``.
    lost: int = 0
    far: int = 0
    backend: str | None = None
    method: str | None = None

    def __sizeof__(self) -> int:
        return sum(table.nbytes for table in self.tables.values())


class _Strand(NamedTuple):
    """One reduction of those that make a tally. The weights are raised to ``power``."""

    kernel: Kernel
    dtype: np.dtype
    method: str
    has_values: bool = False
    power: int = 1


@dataclass(frozen=True, eq=False)
class Recipe:
    kernel: Kernel
    dtype: np.dtype
    max_distance: Any = None
    degree: int = 0
    gradients: bool = False
    #: The kernel's square, if effective sample sizes are wanted.
    squared: Kernel | None = None
    #: The origin and sides of the unit box, if the kernel and the rows are in it and the samples are not.
    unit_box: np.ndarray | None = None
    #: A distance per axis, beyond which `block` counts the rows.
    far: np.ndarray | None = None
    #: The bounds of all the samples so far, (2, d), if they come in several batches.
    box: np.ndarray | None = None
    method: str = "auto"
    tol: float | None = None
    backend: str | None = None
    memory: int | str | None = None
    threads: int | None = None

    def _call(self, dtype: np.dtype, progress: ShowProgress = False) -> Call:
        return Call((), self.backend, task_memory(self.memory), dtype, self.threads, progress)

    @property
    def tolerance(self) -> float:
        return self._call(self.dtype).tolerance(self.tol)

    def trailing_shapes(self, dim: int, columns: int) -> dict[str, tuple[int, ...]]:
        """What follows the rows in the shape of each of a block's tables."""
        shapes = {"values": (columns,), "gradients": (columns, dim), "sizes": ()}
        kept = {"values": True, "gradients": self.gradients, "sizes": self.squared is not None}
        return {name: shape for name, shape in shapes.items() if kept[name]}

    def planes(self, dim: int, columns: int) -> int:
        """How many float64 numbers a tally holds for each row."""
        sums = moment_count(dim, 1 + columns) if self.degree else 1 + columns
        return sums + 1 + 2 * (len(self._strands) - 1)

    @property
    def _strands(self) -> dict[str, _Strand]:
        kernel = unscaled(self.kernel, 2)[0]
        strands = {"values": _Strand(kernel, self.dtype, self.method, has_values=True)}
        if kernel.traits(2).signed:
            strands["magnitudes"] = _Strand(Magnitude(kernel=kernel), self.dtype, "direct")
        if self.squared is not None:
            # A size is the ratio of two sums that far out are both tiny, which takes float64's exponents.
            method = "direct" if self.method == "direct" else "auto"
            strands["mass"] = _Strand(kernel, FLOAT64, method)
            strands["squares"] = _Strand(self.squared, FLOAT64, method, power=2)
        return strands

    def _placed(self, points: np.ndarray) -> np.ndarray:
        return points if self.unit_box is None else (points - self.unit_box[0]) / self.unit_box[1]

    def _points(self, batch: Batch) -> np.ndarray:
        return self._placed(batch.samples)

    def _weighted(
        self, call: Call, strand: _Strand, where: Where, batch: Batch, extremes: Batch | None = None
    ) -> tuple[Weighted, float]:
        """The job, and log2 of its weights' scale. Given all batches' ``extremes``, they scale alike."""
        weights, heaviest, changes = batch.weights, 1.0, dict[str, Any]()
        if weights is not None:
            known: Any = weights if extremes is None else extremes.weights
            heaviest, tiny = float(known.max()), np.finfo(np.float64).tiny
            weights = np.maximum((weights.astype(np.float64) / heaviest) ** strand.power, tiny)
            changes = {
                "weight_scale": 1.0,
                "lightest": max((float(known.min()) / heaviest) ** strand.power, tiny),
            }
        if strand.has_values and extremes is not None:
            changes["centre"], changes["scale"] = centre_and_scale(*extremes.values)
        values, moments = batch.values if strand.has_values else None, strand.has_values and self.degree == 1
        arguments = strand.kernel, where, self._points(batch), values, weights, strand.method, self.tolerance
        box = None if self.box is None else self._placed(self.box.astype(np.float64))
        weighted = Weighted(call, *arguments, moments=moments, box=box)
        columns = dataclasses.replace(weighted.problem.columns, **changes)
        weighted.problem = dataclasses.replace(weighted.problem, columns=columns)
        return weighted, strand.power * math.log2(heaviest)

    def check(self, where: Where, extremes: Batch) -> None:
        """Refuse, before any work and without starting a backend, what every batch would refuse."""
        with self._call(self.dtype) as call:
            weighted, _ = self._weighted(call, self._strands["values"], where, extremes)
            self._finisher(weighted)
            methods.require_able(self.method, weighted.problem, where)
        if self.max_distance is not None:
            distance_per_axis("max_distance", self.max_distance, extremes.dim)

    def _finisher(self, weighted: Weighted) -> Finish:
        return Planes(weighted, self.gradients) if self.degree else weighted.means

    def _covered(self, where: Where, batches: Iterable[Batch], distance: Any) -> np.ndarray | None:
        if distance is None:
            return None
        mask, memory = np.zeros(shape_of(where), bool), task_memory(self.memory)
        for batch in batches:
            mask |= ~far_from_samples(
                where,
                self._points(batch),
                distance,
                backend=self.backend,
                memory=memory,
                threads=self.threads,
            )
            if mask.all():
                break
        return mask

    def _kept(self, job: Job, weighted: Weighted, store: Collector, extremes: Batch, method: str) -> Sums:
        problem, (sums, shift) = weighted.problem, store.partial()
        assert shift is not None
        values = None if problem.columns.values is None else extremes.values
        return Sums(
            sums.reshape(len(sums), -1),
            shift.reshape(-1),
            None if values is None else np.array([values.min(axis=0), values.max(axis=0)], np.float64),
            1 + problem.dim * problem.moments,
            job.dtype,
            job.backend.name,
            method,
        )

    def _sums(
        self,
        strand: _Strand,
        where: Where,
        batch: Batch,
        wanted: np.ndarray | None = None,
        extremes: Batch | None = None,
        progress: ShowProgress = False,
    ) -> Sums:
        with self._call(strand.dtype, progress) as call:
            weighted, log_scale = self._weighted(call, strand, where, batch, extremes)
            job, problem = weighted.start(), weighted.problem
            choice = weighted.choose(job, None if wanted is None else self.max_distance)
            store = Collector(job, shape_of(where), problem.sums, on_host=True)
            methods.run(choice, strand.method, job, problem, where, store, wanted)
        sums = self._kept(job, weighted, store, batch if extremes is None else extremes, choice.name)
        return _rescaled(sums, log_scale)

    def tally(self, where: Where, batch: Batch, progress: ShowProgress = False) -> Tally:
        """One batch's sums at every row, since a later batch may bring a row within ``max_distance``."""
        sums = {
            name: self._sums(strand, where, batch, progress=progress if strand.has_values else False)
            for name, strand in self._strands.items()
        }
        return Tally(sums, self._covered(where, [batch], self.max_distance), len(batch))

    def _streamed_sums(
        self,
        strand: _Strand,
        grid: Grid,
        source: Source,
        wanted: np.ndarray | None,
        extremes: Batch,
        count: int,
    ) -> Sums:
        """By one lattice where that serves; the nodes that it leaves, or all, merge a sum for each batch."""
        total = None
        if strand.method in ("auto", "spread"):
            with self._call(strand.dtype) as call:
                first, log_scale = self._weighted(call, strand, grid, next(source(None)), extremes)
                job = first.start()
                streamed = Streamed(job, first.problem, grid, extremes.samples, count)
                if streamed.plan is not None:
                    store = Collector(job, grid.shape, first.problem.sums, on_host=True)
                    batches = (
                        self._weighted(call, strand, grid, b, extremes)[0].problem for b in source(None)
                    )
                    wanted = streamed.run(batches, store, wanted)
            if streamed.plan is not None:
                total = _rescaled(self._kept(job, first, store, extremes, "spread"), log_scale)
        rest = None
        if total is None or wanted is None or wanted.any():
            for batch in source(None if total is None else wanted):
                sums = self._sums(strand, grid, batch, wanted, extremes)
                rest = sums if rest is None else sums.absorb(rest)
        if total is None:
            assert rest is not None
            return rest
        if rest is not None and wanted is not None:
            np.copyto(total.sums, rest.sums, where=wanted.reshape(-1))
            np.copyto(total.shift, rest.shift, where=wanted.reshape(-1))
        return total

    def block(self, where: Where, batch: Batch) -> Block:
        """The finished rows, from one batch that holds every sample that matters to them."""
        covered, strands = self._covered(where, [batch], self.max_distance), self._strands
        if len(batch) and len(strands) == 1 and not self._fragile(batch):
            with self._call(self.dtype) as call:
                weighted, _ = self._weighted(call, strands["values"], where, batch)
                job, out = weighted.start(), self._blank(where, batch)
                choice, sink = (
                    weighted.choose(job, self.max_distance),
                    Result(job, out, self._finisher(weighted), covered),
                )
                methods.run(choice, self.method, job, weighted.problem, where, sink, covered)
            return Block(self._tables(out, batch.dim), backend=job.backend.name, method=choice.name)
        sums = {
            name: self._sums(strand, where, batch, covered if strand.has_values else None)
            for name, strand in strands.items()
        }
        return self.finish(where, Tally(sums, covered, len(batch)), batch)

    def streamed_block(self, grid: Grid, source: Source, extremes: Batch, count: int) -> Block:
        """The finished nodes, from any number of batches, of ``count`` samples at most."""
        batches = source(None)
        head = [batch for batch in (next(batches, None), next(batches, None)) if batch is not None]
        if not head:
            return self.empty_block(grid, extremes)
        several = len(head) > 1
        if several:
            del head, batches
            covered = self._covered(grid, source(None), self.max_distance)
            sums = {
                name: self._streamed_sums(
                    strand, grid, source, covered if strand.has_values else None, extremes, count
                )
                for name, strand in self._strands.items()
            }
            block = self.finish(grid, Tally(sums, covered, count), extremes)
        else:
            block = self.block(grid, head[0])
        near = self._covered(grid, source(None) if several else head, self.far)
        block.far = 0 if near is None else int(near.size - np.count_nonzero(near))
        return block

    def empty_block(self, where: Where, like: Batch) -> Block:
        """Rows that no sample reaches."""
        out, count = self._blank(where, like), math.prod(shape_of(where))
        out.fill(np.nan)
        block = Block(
            self._tables(out, like.dim), count * (self.max_distance is None), count * (self.far is not None)
        )
        if self.squared is not None:
            block.tables["sizes"] = np.zeros(shape_of(where), self.dtype)
        return block

    def _fragile(self, like: Batch) -> bool:
        """Whether the kernel has no log form, so that a denominator may be zero."""
        example = self._points(like.holding(like.rows[:1])).astype(np.float64)
        return self.kernel.to_formula(Tracer(example)).depth is None

    def _blank(self, where: Where, like: Batch) -> np.ndarray:
        return np.empty(
            (*shape_of(where), like.values.shape[1] * (1 + self.gradients * like.dim)), self.dtype
        )

    def _tables(self, out: np.ndarray, dim: int) -> dict[str, np.ndarray]:
        if not self.gradients:
            return {"values": out}
        both = out.reshape(*out.shape[:-1], -1, 1 + dim)
        return {"values": both[..., 0].copy(), "gradients": both[..., 1:].copy()}

    def finish(self, where: Where, tally: Tally, like: Batch) -> Block:
        """The tally's finished rows; it is left as it is. ``like`` is any of its batches."""
        sums, out, fragile = tally.sums["values"], self._blank(where, like), self._fragile(like)
        flat, limits = out.reshape(-1, out.shape[-1]), np.finfo(sums.working)
        covered = None if tally.covered is None else tally.covered.reshape(-1)
        sizes = None if self.squared is None else np.empty(len(flat), self.dtype)
        lost = 0
        assert sums.ranges is not None
        with self._call(self.dtype) as call:
            # Two samples that span the values' range give the sums' own centre and scale.
            ends = Batch.of(like.samples[[0, 0]], sums.ranges, None)
            finish = self._finisher(self._weighted(call, self._strands["values"], where, ends)[0])
            for rows in pieces(len(flat), SLAB):
                partial = sums.slab(rows)
                if fragile:
                    least = float(limits.tiny / limits.eps)
                    if "magnitudes" in tally.sums:
                        magnitude, shift = tally.sums["magnitudes"].slab(rows)
                        least += (
                            magnitude[0] * np.exp2(sums.shift[rows] - shift) * float(CANCELLED * limits.eps)
                        )
                    usable = np.abs(partial.sums[0]) > least
                    partial.sums[0][~usable] = np.nan
                    lost += int(np.count_nonzero(~usable if covered is None else ~usable & covered[rows]))
                for k, column in enumerate(finish(np, partial)):
                    flat[rows, k] = column if covered is None else np.where(covered[rows], column, np.nan)
                if sizes is not None:
                    sizes[rows] = _sizes(
                        tally.sums["mass"].slab(rows), tally.sums["squares"].slab(rows), tally.count
                    )
        tables = self._tables(out, like.dim)
        if sizes is not None:
            tables["sizes"] = sizes.reshape(shape_of(where))
        return Block(tables, lost, backend=sums.backend, method=sums.method)


def _rescaled(sums: Sums, log_scale: float) -> Sums:
    if log_scale:
        sums.shift -= log_scale
    return sums


def _sizes(mass: Partial, squares: Partial, count: int) -> np.ndarray:
    """(Σ w k)² / Σ (w k)², which is from 1 to the number of samples, or 0 where none has any weight."""
    logs = 2 * (np.log2(mass.sums[0]) - mass.shift) - (np.log2(squares.sums[0]) - squares.shift)
    return np.where(mass.sums[0] > 0, np.exp2(logs).clip(1, count), 0)
