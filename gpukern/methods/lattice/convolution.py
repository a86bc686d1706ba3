"""One Gaussian's sums by way of a lattice: scatter the samples, then carry the lattice to the rows.

A grid's nodes are reached by the carry itself. Scattered points gather from a second lattice, with the
samples' own stencil, and so do the nodes of a line, for which that is cheaper than a band each.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array, Taps
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import Where, axes_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, count_tiles, size_of, tiles_of
from gpukern.kernels.stationary import LN2
from gpukern.methods.lattice.carry import Band, Carry, CarrySizes
from gpukern.methods.lattice.footprint import Footprint, Quadrature, footprints
from gpukern.methods.lattice.scatter import Lattice, Scatter, Traffic
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces

#: An axis with more than this share of its nodes in reach of the lattice is not worth cutting.
_MOSTLY = 0.8
#: Given a tile of rows, and a test for bands that nobody wants, yields the other bands.
Reader = Callable[[Tile, Callable[[Tile], bool]], Iterator[Band]]


class Convolution:
    """The sums of ``problem``, with a Gaussian of ``bandwidths`` for its kernel, by one footprint.

    A lattice to be ``filtered`` is one that the caller widens to the kernel, between scattering and reading.
    It lies under the rows too, so points gather straight from it.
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
        self.target = (
            (filtered or Lattice.under(rows, samples, footprint, bandwidths)) if _gathers(where) else None
        )
        self.variance = 1 - footprint.variance * (1 if self.target is None else 2)
        self.variance = self.variance if filtered is None else footprint.variance
        if self.target is None:
            shape, steps = where.shape, tuple((where.resolution / self.source.step).tolist())
        else:
            shape, steps = self.target.shape, (1.0,) * problem.dim
        radius = footprint.carry_radius(self.variance) / footprint.spacing
        self.sizes = CarrySizes(self.source.shape, shape, steps, radius)
        self._scatter = Scatter(job, problem, self.source, footprint.stencil)

    @classmethod
    def best(
        cls, job: Job, problem: Problem, bandwidths: np.ndarray, reach: float, tol: float, fades: bool = False
    ) -> Convolution:
        """Right to ``tol`` for every pair within ``reach`` bandwidths."""
        quadrature = Quadrature.within(tol, problem.dim * (1 + _gathers(problem.where)), problem.moments)
        choices = (
            cls(job, problem, bandwidths, footprint) for footprint in footprints(quadrature, reach, fades)
        )
        return min(
            choices, key=lambda choice: (max(choice.estimate.memory, job.memory), choice.estimate.seconds)
        )

    @property
    def held(self) -> int:
        """The bytes of the lattice from which rows are read."""
        width = self.problem.columns.width if self.target is None else self.problem.sums
        return width * math.prod((self.target or self.source).shape) * self.job.dtype.itemsize

    @functools.cached_property
    def _gathering(self) -> Traffic:
        return Traffic.of(self.job, self.target or self.source, self.footprint.stencil, self.problem.sums)

    @functools.cached_property
    def estimate(self) -> Estimate:
        return self._estimate()

    def _estimate(self) -> Estimate:
        job, problem, size, rows = self.job, self.problem, self.job.dtype.itemsize, self.problem.rows
        seconds, reading, sides = 0.0, 0, self.sizes.shape
        if self.target is not self.source:
            seconds, reading, sides = self.sizes.cost(job, problem)
            reading += problem.columns.width * math.prod(self.source.shape) * size
        if self.target is not None:
            each = self._gathering
            # Points gather in their own order, so each reads rows that the cache has lost.
            lost = job.backend.on_host and self.held > job.backend.pace.tile_bytes
            seconds += rows * each.seconds * (costs.UNCACHED_GATHER if lost else costs.GATHER) / job.threads
            reading += self.held + job.threads * min(rows, each.chunk) * each.memory
        seconds += rows * (1 + problem.sums) * size / 4 / job.backend.pace.elements / job.threads
        tiles = count_tiles(self.sizes.shape, sides)
        return Estimate(seconds + self._scatter.seconds, max(self._scatter.memory, reading), sides, tiles)

    def prepare(self) -> None:
        self._scatter.prepare()

    def scatter(self, share: float) -> Array:
        """The source lattice, (C, *shape). This is ``share`` of the job."""
        return self._scatter.run(share)

    def _carry(self) -> Carry:
        job, problem, source, target = self.job, self.problem, self.source, self.target
        spacing, narrow = self.footprint.spacing, self.footprint.variance
        if target is None:
            factor = spacing / math.sqrt(2 * math.pi * narrow * self.variance)
            nodes = problem.sites.note(
                ("axes", job.backend.on_host), lambda: axes_of(job.backend, problem.where)
            )
            origins, steps, firsts = source.origin, source.step, problem.sites.row_box[0]
        else:
            factor = spacing**2 / (2 * math.pi * narrow * math.sqrt(self.variance))
            nodes = list(map(range, target.shape))
            origins, steps, firsts = (source.origin - target.origin) / source.step, np.ones(problem.dim), 0.0
        weights = self.sizes.radius, spacing**2 / (2 * self.variance * LN2), (factor, 0.0, 0.0)
        axes = zip(nodes, origins.tolist(), steps.tolist(), self.sizes.steps, strict=True)
        taps = [Taps(x, origin, step, 0, stride, *weights) for x, origin, step, stride in axes]
        return Carry(
            job, problem, self.sizes, taps, ((firsts - origins) / steps).tolist(), spacing, self.variance
        )

    def task_sides(self) -> tuple[int, ...]:
        """The tile of rows that one thread reads at a time."""
        if self.target is None:
            return self.estimate.tile
        return (min(self._gathering.chunk, max(self.problem.rows // (2 * self.job.threads), 1 << 12)),)

    def tiles(self) -> list[Tile]:
        """Tasks of `task_sides`. On the host, nodes beyond the lattice's reach are cut off into their own."""
        sides, shape = self.task_sides(), shape_of(self.problem.where)
        if self.target is not None or not self.job.backend.on_host:
            return tiles_of(shape, sides)
        cuts = []
        for count, side, reach in zip(shape, sides, self._carry().in_reach(), strict=True):
            if reach.stop - reach.start > _MOSTLY * count:
                reach = slice(0, count)
            ends = itertools.pairwise((0, reach.start, reach.stop, count))
            cuts.append([part for start, stop in ends for part in pieces(stop, side, start)])
        return list(itertools.product(*cuts))

    def reader(self, lattice: Array) -> Reader:
        """What gives the sums of tiles of rows, from a scattered ``lattice``."""
        job, target, footprint = self.job, self.target, self.footprint
        if target is self.source:
            lattice *= (footprint.spacing / math.sqrt(2 * math.pi) / footprint.variance) ** self.problem.dim
            return functools.partial(self._gather, target, lattice)
        carry = self._carry()
        if target is None:
            return functools.partial(carry.bands, lattice)
        carried = job.backend.xp.zeros((self.problem.sums, *target.shape), job.dtype)

        def fill(tile: Tile) -> None:
            for part, sums in carry.bands(lattice, tile, lambda _: False):
                for plane, found in zip(carried, sums or (), strict=False):
                    plane[part] = found
                job.advance()

        job.map(fill, tiles_of(target.shape, self.estimate.tile))
        return functools.partial(self._gather, target, carried)

    def _gather(self, target: Lattice, carried: Array, tile: Tile, _: object) -> Iterator[Band]:
        job, backend, stencil, (part,) = self.job, self.job.backend, self.footprint.stencil, tile
        positions, kept = self.problem.sites.keep(
            ("rows", backend.name, target.key, stencil.width, part.start, part.stop),
            lambda: target.locate(job, self.problem.where, part, stencil.width),
        )
        if not len(positions):
            yield tile, None
            return
        sums = found = backend.gather(stencil, positions, carried)
        if kept is not None:
            sums = backend.xp.zeros((len(found), size_of(tile)), found.dtype)
            sums[:, kept] = found
        yield tile, list(sums)


def _gathers(where: Where) -> bool:
    return not isinstance(where, Grid) or where.ndim == 1
