"""One Gaussian's sums by way of a lattice: scatter the samples, then carry the lattice to the rows.

A grid's nodes are reached by the carry itself. Scattered points gather from a second lattice, with the
samples' own stencil, and so do the nodes of a line, for which that is cheaper than a band each.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import Where, axes_of, rows_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, count_tiles, size_of, tiles_of
from gpukern.methods.lattice.carry import Band, Carry, CarrySizes
from gpukern.methods.lattice.footprint import Footprint, Quadrature, footprints
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces

#: Given a tile of rows, and a test for bands that nobody wants, yields the other bands.
Reader = Callable[[Tile, Callable[[Tile], bool]], Iterator[Band]]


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
    """The sums of ``problem``, with a Gaussian of ``bandwidths`` for its kernel, by one footprint.

    A lattice to be ``filtered`` is one that the caller widens to the kernel, between scattering and reading.
    """

    def __init__(
        self,
        job: Job,
        problem: Problem,
        bandwidths: np.ndarray,
        footprint: Footprint,
        filtered: Lattice | None = None,
    ) -> None:
        where, samples, rows = problem.where, problem.sites.box, problem.sites.row_box
        self.job, self.problem, self.bandwidths, self.footprint = job, problem, bandwidths, footprint
        self.source = filtered or Lattice.under(samples, rows, footprint, bandwidths)
        self.target = Lattice.under(rows, samples, footprint, bandwidths) if _gathers(where) else None
        self.variance = 1 - footprint.variance * (1 if self.target is None else 2)
        self.variance = self.variance if filtered is None else footprint.variance
        if self.target is None:
            shape, steps = where.shape, tuple((where.resolution / self.source.step).tolist())
        else:
            shape, steps = self.target.shape, (1.0,) * problem.dim
        radius = footprint.carry_radius(self.variance) / footprint.spacing
        self.sizes = CarrySizes(self.source.shape, shape, steps, radius, not job.backend.on_host)
        self._key = job.backend.name, job.dtype, bandwidths.tobytes(), footprint, self.source.shape

    @classmethod
    def best(
        cls, job: Job, problem: Problem, bandwidths: np.ndarray, reach: float, tol: float
    ) -> Convolution:
        """Right to ``tol`` for every pair within ``reach`` bandwidths."""
        quadrature = Quadrature.within(tol, problem.dim * (1 + _gathers(problem.where)), problem.moments)
        choices = (cls(job, problem, bandwidths, footprint) for footprint in footprints(quadrature, reach))
        return min(
            choices, key=lambda choice: (max(choice.estimate.memory, job.memory), choice.estimate.seconds)
        )

    @property
    def held(self) -> int:
        """The bytes of the lattice from which rows are read."""
        width = self.problem.columns.width if self.target is None else self.problem.sums
        return width * math.prod((self.target or self.source).shape) * self.job.dtype.itemsize

    def _point_bytes(self, sums: int) -> int:
        return 24 * self.problem.dim + 16 + 3 * sums * self.job.dtype.itemsize

    def _chunk(self, sums: int, lattice: Lattice) -> int:
        """Points handled at once: at least enough to outweigh a pass over the lattice."""
        job, point_bytes = self.job, self._point_bytes(sums)
        wished = max(job.scratch(4, 4) // point_bytes, math.prod(lattice.shape) // 2)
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
        seconds += count * self._point_seconds(width) / self._owners + (10 + 2 * chunks) * costs.CALL
        seconds += elements * (3 * chunks + 2 * self._owners) / pace.elements
        scattering = self._owners * (
            elements * (size + 8 * (chunks > 1)) + min(chunk, count) * self._point_bytes(width)
        )
        carrying += elements * size
        rows = problem.rows
        if self.target is not None:
            seconds += rows * self._point_seconds(problem.sums) * costs.GATHER / job.threads
            gathering = (
                job.threads
                * min(rows, self._chunk(problem.sums, self.target))
                * self._point_bytes(problem.sums)
            )
            carrying += problem.sums * math.prod(self.target.shape) * size + gathering
        seconds += rows * (2 + problem.sums) * size / 4 / pace.elements / job.threads
        tiles = count_tiles(self.sizes.shape, sides)
        return Estimate(seconds, max(scattering, carrying), sides, tiles)

    def _located(self, lattice: Lattice, points: Where, part: slice) -> tuple[Array, Array | None]:
        job, stencil = self.job, self.footprint.stencil

        def locate() -> tuple[Array, Array | None]:
            some = rows_of(points).take(job.backend, part)
            positions, kept = lattice.locate(job, some, stencil.width)
            if lattice is self.source:
                shape = self.problem.columns.width, *lattice.shape
                positions = job.backend.binned(stencil, positions, shape, job.dtype)
            return positions, kept

        return self.problem.sites.keep((self._key, lattice is self.source, part.start, part.stop), locate)

    def _spans(self) -> list[list[slice]]:
        """The chunks of samples that each thread scatters."""
        count, chunk = len(self.problem.samples), self._chunk(self.problem.columns.width, self.source)
        return [
            pieces(span.stop, chunk, span.start) for span in pieces(count, math.ceil(count / self._owners))
        ]

    def scatter(self, share: float) -> Array:
        """The source lattice, (C, *shape). This is ``share`` of the job."""
        job, problem, source, stencil = self.job, self.problem, self.source, self.footprint.stencil
        backend, count, width = job.backend, len(problem.samples), problem.columns.width

        def own(parts: list[slice]) -> Array:
            lattice, total = backend.xp.zeros((width, *source.shape), job.dtype), None
            for part in parts:
                positions, kept = self._located(source, problem.samples, part)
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

        lattice, *others = job.map(own, self._spans())
        for other in others:
            lattice += other
        return lattice

    @functools.cached_property
    def _carry(self) -> Carry:
        spacing, narrow = self.footprint.spacing, self.footprint.variance
        if self.target is None:
            factor = spacing / math.sqrt(2 * math.pi * narrow * self.variance)
        else:
            factor = spacing**2 / (2 * math.pi * narrow * math.sqrt(self.variance))
        job, problem = self.job, self.problem
        targets = functools.partial(_targets, job, problem, self.source, self.target)
        return Carry(job, problem, self.sizes, targets, spacing, self.variance, factor, self._key)

    def task_sides(self) -> tuple[int, ...]:
        """The tile of rows that one thread reads at a time."""
        if self.target is None:
            return self.estimate.tile
        even = max(self.problem.rows // (2 * self.job.threads), 1 << 12)
        return (min(self._chunk(self.problem.sums, self.target), even),)

    def prepare(self, sides: tuple[int, ...]) -> None:
        """Locate the samples and make the carry's weights, for the sites to keep."""
        for part in itertools.chain(*self._spans()):
            self._located(self.source, self.problem.samples, part)
        self._carry.make_matrices(sides if self.target is None else self.estimate.tile)

    def reader(self, lattice: Array, sides: tuple[int, ...]) -> Reader:
        """What gives the sums of tiles of ``sides`` rows, from a scattered ``lattice``."""
        job, target, carry = self.job, self.target, self._carry
        sides = sides if target is None else self.estimate.tile
        if job.threads > 1:
            carry.make_matrices(sides)
        if target is None:
            return functools.partial(carry.bands, lattice)
        carried = job.backend.xp.zeros((self.problem.sums, *target.shape), job.dtype)

        def fill(tile: Tile) -> None:
            for part, sums in carry.bands(lattice, tile, lambda _: False):
                for plane, found in zip(carried, sums or (), strict=False):
                    plane[part] = found
                job.advance()

        job.map(fill, tiles_of(target.shape, sides))
        return functools.partial(self._gather, target, carried)

    def _gather(self, target: Lattice, carried: Array, tile: Tile, _: object) -> Iterator[Band]:
        backend, (positions, kept) = self.job.backend, self._located(target, self.problem.where, tile[0])
        if not len(positions):
            yield tile, None
            return
        sums = found = backend.gather(self.footprint.stencil, positions, carried)
        if kept is not None:
            sums = backend.xp.zeros((len(found), size_of(tile)), found.dtype)
            sums[:, kept] = found
        yield tile, list(sums)


def _targets(
    job: Job, problem: Problem, source: Lattice, target: Lattice | None, on_host: bool
) -> list[Array]:
    """The coordinates on ``source`` that a carry reaches along each axis, on the host or else on a device."""
    if target is None:
        grid = problem.where
        axes = grid.axes if on_host else problem.sites.note("axes", lambda: axes_of(job.backend, grid))
        return [(x - origin) / step for x, origin, step in zip(axes, source.origin, source.step, strict=True)]
    xp, shifts = np if on_host else job.backend.xp, (target.origin - source.origin) / source.step
    return [xp.arange(count) + shift for count, shift in zip(target.shape, shifts, strict=True)]


def _gathers(where: Where) -> bool:
    return not isinstance(where, Grid) or where.ndim == 1
