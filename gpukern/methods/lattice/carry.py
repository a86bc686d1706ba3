"""Convolving a lattice with a Gaussian onto another set of axes, by banded matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Taps
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.reduction import TASKS_PER_THREAD
from gpukern.geometry.tiles import Tile, count_tiles, halved
from gpukern.kernels.stationary import LN2, Gaussian
from gpukern.sizes import pieces, round_up

#: Bands are multiples of this many nodes, which whole vectors and whole groups of rows both divide.
_BAND = 96, 64
#: A task's first axis is halved for the threads' sake only while it has this many nodes to each row of rim.
_RIMS = 8


#: Some rows, and their sums, one array per term; or None if no sample is within reach of them.
Band = tuple[Tile, list[Array] | None]


def offset_polynomial(variance: float, power: int) -> tuple[float, float, float]:
    """What turns a carry's weights into those of the samples' offsets from the row, to a power.

    It is a polynomial in the lattice's offsets, in bandwidths, from the constant term up. Under the integrand
    their mean is ``variance`` times the sample's offset, and their variance ``variance * (1 - variance)``.
    """
    scale, spread = Gaussian.unit / variance, Gaussian.unit**2 * (1 - variance) / variance
    return ((1.0, 0.0, 0.0), (0.0, scale, 0.0), (-spread, 0.0, scale**2))[power]


class CarrySizes(NamedTuple):
    """A carry's sizes, for plans. The targets' ``steps`` and the band's ``radius`` are in lattice steps.

    ``banded`` says that the backend stores only a matrix's band, so that one matrix serves a whole axis.
    """

    lattice: tuple[int, ...]
    shape: tuple[int, ...]
    steps: tuple[float, ...]
    radius: float
    banded: bool

    def window(self, axis: int, nodes: int) -> int:
        return min(self.lattice[axis], math.ceil((nodes - 1) * self.steps[axis] + 2 * self.radius + 1))

    def band(self, axis: int) -> int:
        """Enough nodes to widen the band by about a third."""
        if self.banded:
            return self.shape[axis]
        unit = _BAND[axis == len(self.shape) - 1 and axis > 0]
        return min(
            round_up(0.6 * self.radius / max(self.steps[axis], 1e-9) / 2, unit // (1 if axis else 2)),
            8 * unit,
        )

    def taps(self, axis: int, nodes: int) -> int:
        """The weights that each of so many nodes is multiplied by, zeros included."""
        return self.window(axis, min(nodes, BLOCK if self.banded else self.band(axis)))

    def band_elements(self, sides: Sequence[int]) -> int:
        """The nodes of a task that are emitted at once."""
        return min(sides[0], self.band(0)) * math.prod(sides[1:])

    def task_elements(self, sides: Sequence[int]) -> int:
        """The largest array between passes, per column."""
        windows = [self.window(axis, side) for axis, side in enumerate(sides)]
        return max(math.prod(windows[:axis]) * math.prod(sides[axis:]) for axis in range(1, len(sides) + 1))

    def task_sides(self, job: Job, sums: int) -> tuple[int, ...]:
        room = job.scratch(8, 4) // (3 * sums * job.dtype.itemsize)
        cached = max(job.backend.pace.tile_bytes // (2 * sums * job.dtype.itemsize), 1 << 16)
        nodes = math.prod(self.shape)
        # A thread gets several tasks only where each is long enough to repay its calls.
        tasks = min(TASKS_PER_THREAD * job.threads, max(nodes >> 20, job.threads), nodes >> 16)

        def fits(sides: list[int]) -> bool:
            band = self.band_elements(sides)
            return max(self.task_elements(sides), band) <= room and (self.banded or band <= 4 * cached)

        # Cutting the first axis, which is carried last, repeats the other passes on a rim of the lattice.
        # Cutting another shortens every band, and so every call, which pays only until a band is in cache.
        lengths = [step * (1, 4, 2)[axis] for axis, step in enumerate(self.steps)]
        sides = halved(self.shape, lengths, fits)
        long = max(_RIMS * 2 * self.radius, 4 * self.band(0))
        while job.threads > 1 and count_tiles(self.shape, sides) < tasks:
            if self.band_elements(sides) <= cached and sides[0] >= long:
                sides = (-(-sides[0] // 2), *sides[1:])
            else:
                sides = halved(sides, lengths, list(sides).__ne__)  # once
        return sides

    def cost(self, job: Job, problem: Problem) -> tuple[float, int, tuple[int, ...]]:
        """Seconds, memory and a task's sides."""
        pace, sides, size = job.backend.pace, self.task_sides(job, problem.sums), job.dtype.itemsize
        windows = [self.window(axis, side) for axis, side in enumerate(sides)]
        work, calls = 0.0, 4.0
        for axis, side in enumerate(sides):
            count = len({(column, powers[axis:]) for column, powers in problem.terms})
            made = count * math.prod(windows[:axis]) * math.prod(sides[axis:])
            taps = self.taps(axis, side)
            lanes = max(1, 64 / math.prod(sides[1:])) if axis == 0 else 1
            work += made * (
                taps * lanes * size / 4 / pace.products + (1.5 if axis else 2) * size / 4 / pace.elements
            )
            calls += math.ceil(side / self.band(axis)) * (count + 1) * (0.4 if axis else 1)
        weights = sum(
            n * self.taps(a, max(n, self.band(a))) * (1 + 2 * problem.moments)
            for a, n in enumerate(self.shape)
        )
        tasks = count_tiles(self.shape, sides)
        seconds = (
            tasks * (work / min(job.threads, tasks) + calls * costs.CALL / 2)
            + weights * costs.CARRY_WEIGHT / pace.planning
        )
        band = self.band_elements(sides)
        memory = job.threads * 3 * problem.sums * max(self.task_elements(sides), band) * size + weights * size
        return seconds, memory, sides


class Carry:
    """From ``lattice`` (C, *shape) to nodes whose lattice coordinates increase along each axis.

    ``targets(on_host)`` gives those. ``factor`` multiplies the weights along each axis.
    ``key`` tells it from the other carries of its sites.
    """

    def __init__(
        self,
        job: Job,
        problem: Problem,
        sizes: CarrySizes,
        targets: Callable[[bool], list[Array]],
        spacing: float,
        variance: float,
        factor: float,
        key: Hashable,
    ) -> None:
        self.job, self.problem, self.sizes, self.targets = job, problem, sizes, targets(True)
        self._make_targets = targets
        self.spacing, self.variance, self.factor = spacing, variance, factor
        self._key = key
        self._weights: dict[tuple[int, int, int, int], Array] = {}

    @functools.cached_property
    def _positions(self) -> list[Array]:
        """The targets as backend arrays. A plan that has kept its matrices never needs them."""
        return self.targets if self.job.backend.on_host else self._make_targets(False)

    def _reached(self, axis: int, nodes: slice) -> slice:
        """The lattice points within the band of some nodes."""
        x, radius, count = self.targets[axis], self.sizes.radius, self.sizes.lattice[axis]
        start = min(max(math.ceil(x[nodes.start] - radius), 0), count)
        return slice(start, min(max(math.floor(x[nodes.stop - 1] + radius) + 1, start), count))

    def _matrix(self, axis: int, nodes: slice, power: int) -> Array:
        """(nodes, taps), but transposed for the last of several axes, which it multiplies from the right."""

        def make() -> Array:
            reached, spacing = self._reached(axis, nodes), self.spacing
            a, b, c = (self.factor * term for term in offset_polynomial(self.variance, power))
            taps = Taps(
                self._positions[axis][nodes],
                self.sizes.steps[axis],
                range(reached.start, reached.stop),
                self.sizes.radius,
                spacing**2 / (2 * self.variance * LN2),
                (a, b * spacing, c * spacing**2),
            )
            return self.job.backend.band(taps, self.job.dtype, 0 < axis == len(self.targets) - 1)

        key = axis, nodes.start, nodes.stop, power
        if key not in self._weights:
            self._weights[key] = self.problem.sites.keep((self._key, key), make)
        return self._weights[key]

    def _trailing(self, array: Array, axis: int, nodes: slice, power: int) -> Array:
        """Carry one axis of a window of one column, other than its first."""
        backend, xp, last = self.job.backend, self.job.backend.xp, axis == array.ndim - 1
        if last and self.sizes.banded:  # one product gives every node
            product = backend.matmul(array.reshape(-1, array.shape[-1]), self._matrix(axis, nodes, power))
            return product.reshape(*array.shape[:-1], -1)
        out = xp.zeros((*array.shape[:axis], nodes.stop - nodes.start, *array.shape[axis + 1 :]), array.dtype)
        first = self._reached(axis, nodes).start
        source = xp.ascontiguousarray(array if last else array.swapaxes(0, 1))
        for band in pieces(nodes.stop, self.sizes.band(axis), nodes.start):
            reached, own = self._reached(axis, band), slice(band.start - nodes.start, band.stop - nodes.start)
            if reached.start < reached.stop:
                matrix, taps = (
                    self._matrix(axis, band, power),
                    slice(reached.start - first, reached.stop - first),
                )
                if last:
                    out.reshape(-1, out.shape[-1])[:, own] = backend.matmul(
                        source.reshape(-1, source.shape[-1])[:, taps], matrix
                    )
                else:
                    product = backend.matmul(matrix, source.reshape(len(source), -1)[taps])
                    out[:, own] = product.reshape(-1, *source.shape[1:]).swapaxes(0, 1)
        return out

    def bands(self, lattice: Array, tile: Tile, skip: Callable[[Tile], bool]) -> Iterator[Band]:
        """The sums of each band of ``tile``, but those to ``skip``."""
        terms, window = (
            self.problem.terms,
            tuple(self._reached(axis, nodes) for axis, nodes in enumerate(tile)),
        )
        stages: dict[tuple[int, tuple[int, ...]], Array] = {}
        if all(part.start < part.stop for part in window):
            stages = {(column, ()): lattice[column][window] for column, _ in terms}
            for axis in range(len(tile) - 1, 0, -1):
                keys = dict.fromkeys((column, powers[axis:]) for column, powers in terms)
                stages = {(c, p): self._trailing(stages[c, p[1:]], axis, tile[axis], p[0]) for c, p in keys}
        for band in pieces(tile[0].stop, self.sizes.band(0), tile[0].start):
            part, reached = (band, *tile[1:]), self._reached(0, band)
            if skip(part):
                continue
            if not stages or reached.start == reached.stop:
                yield part, None
                continue
            taps, sums = slice(reached.start - window[0].start, reached.stop - window[0].start), []
            for column, powers in terms:
                source = stages[column, powers[1:]][taps]
                matrix = self._matrix(0, band, powers[0])
                product = self.job.backend.matmul(matrix, source.reshape(len(source), -1))
                sums.append(product.reshape(-1, *source.shape[1:]))
            yield part, sums

    def make_matrices(self, sides: Sequence[int]) -> None:
        """Threads that made them as they went would spend longer handing the GIL over than working."""
        for axis, (count, side) in enumerate(zip(self.sizes.shape, sides, strict=True)):
            for nodes in pieces(count, side):
                for band in pieces(nodes.stop, self.sizes.band(axis), nodes.start):
                    for power in {powers[axis] for _, powers in self.problem.terms}:
                        self._matrix(axis, band, power)
