"""One Gaussian's sums by way of a lattice: scatter the samples, then carry the lattice to the rows.

A grid's nodes are reached by the carry itself. Scattered points gather from a second lattice, with the
samples' own stencil, and so do the nodes of a line, for which that is cheaper than a band each.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.rows import ArrayRows, Where, box_of, rows_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile
from gpukern.methods.lattice.carry import Carry, CarrySizes
from gpukern.methods.lattice.footprint import Footprint, Quadrature, footprints
from gpukern.methods.protocol import CALL_SECONDS, Estimate
from gpukern.sizes import pieces

#: Takes some rows' index and their sums, one array per term; or None if no sample is within reach of them.
Emit = Callable[[Any, list[Array] | None], None]


class Lattice(NamedTuple):
    origin: np.ndarray
    step: np.ndarray
    shape: tuple[int, ...]
    #: Whether some points of those it was made for lie off it.
    partial: bool

    @classmethod
    def under(
        cls, box: np.ndarray, others: np.ndarray, footprint: Footprint, bandwidths: np.ndarray
    ) -> Lattice:
        """A lattice for the footprints of the points in ``box`` that are within reach of ``others``."""
        low = np.clip(others[0] - footprint.reach * bandwidths, *box)
        high = np.clip(others[1] + footprint.reach * bandwidths, *box)
        step, width = footprint.spacing * bandwidths, footprint.stencil.width
        shape = tuple(int(cells) + width + 2 for cells in ((high - low) / step).tolist())
        return cls(low - width // 2 * step, step, shape, bool((low > box[0]).any() or (high < box[1]).any()))

    def locate(self, job: Job, points: Array, width: int) -> tuple[Array, Array | None]:
        """The lattice coordinates of the points whose footprint is on it, and which they are, unless all."""
        xp = job.backend.xp
        positions = xp.empty(points.shape, np.float64)
        job.backend.pack(points, self.origin, 1 / self.step, positions)
        if not self.partial:
            return positions, None
        inside = True
        for axis, count in enumerate(self.shape):
            inside = (
                inside & (positions[:, axis] >= width // 2 - 1) & (positions[:, axis] < count - width // 2)
            )
        (kept,) = xp.nonzero(inside)
        return positions.take(kept, axis=0), kept


class Convolution:
    """The sums of ``problem``, with a Gaussian of ``bandwidths`` for its kernel, by one footprint."""

    def __init__(
        self,
        job: Job,
        problem: Problem,
        where: Where,
        box: np.ndarray,
        bandwidths: np.ndarray,
        footprint: Footprint,
    ) -> None:
        self.job, self.problem, self.where, self.footprint = job, problem, where, footprint
        self.source = Lattice.under(problem.box, box, footprint, bandwidths)
        self.target = Lattice.under(box, problem.box, footprint, bandwidths) if _gathers(where) else None
        self.variance = 1 - footprint.variance * (1 if self.target is None else 2)
        if self.target is None:
            shape, steps = where.shape, tuple((where.resolution / self.source.step).tolist())
        else:
            shape, steps = self.target.shape, (1.0,) * problem.dim
        radius = footprint.carry_radius(self.variance) / footprint.spacing
        self.sizes = CarrySizes(self.source.shape, shape, steps, radius)

    @classmethod
    def best(
        cls, job: Job, problem: Problem, where: Where, bandwidths: np.ndarray, reach: float
    ) -> Convolution:
        """Right to the problem's ``tol`` for every pair within ``reach`` bandwidths."""
        quadrature = Quadrature.within(problem.tol, problem.dim * (1 + _gathers(where)), problem.moments)
        box = box_of(where)
        choices = (
            cls(job, problem, where, box, bandwidths, footprint)
            for footprint in footprints(quadrature, reach)
        )
        return min(
            choices, key=lambda choice: (max(choice.estimate.memory, job.memory), choice.estimate.seconds)
        )

    def _point_bytes(self, sums: int) -> int:
        return 24 * self.problem.dim + 16 + 3 * sums * self.job.dtype.itemsize

    def _chunk(self, sums: int, lattice: Lattice) -> int:
        """Points handled at once: at least enough to outweigh a pass over the lattice."""
        job, point_bytes = self.job, self._point_bytes(sums)
        wished = max(4 * job.backend.pace.tile_bytes // point_bytes, math.prod(lattice.shape) // 2)
        timely = 4 * job.backend.pace.tile_seconds / self._point_seconds(sums)
        return max(int(min(wished, timely, job.memory // (4 * job.threads) // point_bytes)), 1)

    def _point_seconds(self, sums: int) -> float:
        pace, dim = self.job.backend.pace, self.problem.dim
        touched = sums * self.footprint.stencil.width**dim * self.job.dtype.itemsize / 4
        return touched / pace.stencil_points + (10 + 12 * dim + 3 * sums) / pace.elements

    @functools.cached_property
    def _owners(self) -> int:
        """How many threads scatter, each onto a lattice of its own: as many as pay for theirs."""
        job, width = self.job, self.problem.columns.width
        elements = width * math.prod(self.source.shape)
        work = len(self.problem.samples) * self._point_seconds(width)
        worthwhile = min(math.sqrt(work / (4 * elements / job.backend.pace.elements)), work / 5e-4)
        return max(
            int(min(job.threads, worthwhile, job.memory // (2 * elements * (job.dtype.itemsize + 8)))), 1
        )

    @functools.cached_property
    def estimate(self) -> Estimate:
        job, problem, size = self.job, self.problem, self.job.dtype.itemsize
        width, count, pace = problem.columns.width, len(problem.samples), job.backend.pace
        elements, chunk = width * math.prod(self.source.shape), self._chunk(width, self.source)
        chunks = math.ceil(count / chunk / self._owners)
        seconds, carrying, sides = self.sizes.cost(job, problem)
        seconds += count * self._point_seconds(width) / self._owners + (10 + 2 * chunks) * CALL_SECONDS
        seconds += elements * (3 * chunks + 2 * self._owners) / pace.elements
        scattering = self._owners * (
            elements * (size + 8 * (chunks > 1)) + min(chunk, count) * self._point_bytes(width)
        )
        carrying += elements * size
        rows = math.prod(shape_of(self.where))
        if self.target is not None:
            seconds += rows * self._point_seconds(problem.sums) * 0.7 / job.threads
            gathering = (
                job.threads
                * min(rows, self._chunk(problem.sums, self.target))
                * self._point_bytes(problem.sums)
            )
            carrying += problem.sums * math.prod(self.target.shape) * size + gathering
        seconds += rows * (2 + problem.sums) * size / 4 / pace.elements / job.threads
        tiles = math.prod(-(-n // side) for n, side in zip(self.sizes.shape, sides, strict=True))
        return Estimate(seconds, max(scattering, carrying), sides, tiles)

    def _scatter(self, share: float) -> Array:
        job, problem, source, stencil = self.job, self.problem, self.source, self.footprint.stencil
        backend, count, width = job.backend, len(problem.samples), problem.columns.width

        def own(span: slice) -> Array:
            lattice, total = backend.xp.zeros((width, *source.shape), job.dtype), None
            parts = pieces(span.stop, self._chunk(width, source), span.start)
            for part in parts:
                positions, kept = source.locate(
                    job, ArrayRows(problem.samples).take(backend, part), stencil.width
                )
                if len(positions):
                    values = problem.columns.take(backend, part, job.dtype)
                    backend.scatter(
                        stencil, positions, values if kept is None else values.take(kept, axis=0), lattice
                    )
                    if len(parts) > 1:  # a running float32 sum would drop each stencil's faint rim
                        total = (
                            lattice.astype(np.float64)
                            if total is None
                            else backend.xp.add(total, lattice, out=total)
                        )
                        lattice[...] = 0
                job.advance(share * (part.stop - part.start) / count)
            if total is not None:
                lattice[...] = total
            return lattice

        lattice, *others = job.map(own, pieces(count, math.ceil(count / self._owners)))
        for other in others:
            lattice += other
        return lattice

    def run(self, emit: Emit, wanted: np.ndarray | None, share: float) -> None:
        """Emit each row once, but maybe not those that are not ``wanted``. This is ``share`` of the job."""
        job, source, target, footprint = self.job, self.source, self.target, self.footprint
        rows = math.prod(shape_of(self.where))

        def counted(index: Any, sums: list[Array] | None) -> None:
            emit(index, sums)
            job.advance(0 if sums is None else share / 2 * sums[0].size / rows)

        lattice, narrow = self._scatter(share / 2), footprint.variance
        if target is None:
            targets = [
                (x - origin) / step
                for x, origin, step in zip(self.where.axes, source.origin, source.step, strict=True)
            ]
            factor = footprint.spacing / math.sqrt(2 * math.pi * narrow * self.variance)
            carry = Carry(job, self.problem, self.sizes, targets, footprint.spacing, self.variance, factor)
            carry.run(lattice, counted, lambda tile: wanted is not None and not wanted[tile].any())
            return

        carried = job.backend.xp.zeros((self.problem.sums, *target.shape), job.dtype)

        def keep(tile: Tile, sums: list[Array] | None) -> None:
            for plane, part in zip(carried, sums or (), strict=False):
                plane[tile] = part
            job.advance()

        shifts = (target.origin - source.origin) / source.step
        targets = [np.arange(count) + shift for count, shift in zip(target.shape, shifts, strict=True)]
        factor = footprint.spacing**2 / (2 * math.pi * narrow * math.sqrt(self.variance))
        Carry(job, self.problem, self.sizes, targets, footprint.spacing, self.variance, factor).run(
            lattice, keep, lambda tile: False
        )

        def gather(part: slice) -> None:
            positions, kept = target.locate(
                job, rows_of(self.where).take(job.backend, part), footprint.stencil.width
            )
            if not len(positions):
                counted((part,), None)
                return
            sums = found = job.backend.gather(footprint.stencil, positions, carried)
            if kept is not None:
                sums = job.backend.xp.zeros((len(found), part.stop - part.start), job.dtype)
                sums[:, kept] = found
            counted((part,), list(sums))

        job.map(
            gather,
            pieces(
                rows, min(self._chunk(self.problem.sums, target), max(rows // (2 * job.threads), 1 << 12))
            ),
        )


def _gathers(where: Where) -> bool:
    return not isinstance(where, Grid) or where.ndim == 1
