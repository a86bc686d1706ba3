"""Convolving a lattice with a Gaussian onto another set of axes, by banded matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Taps
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.reduction import TASKS_PER_THREAD
from gpukern.geometry.tiles import Tile, count_tiles
from gpukern.kernels.stationary import Gaussian
from gpukern.sizes import pieces, round_up

#: A band is a multiple of this many nodes along the first axis, which whole groups of rows divide.
_BAND = 12
#: A task's first axis is halved for the threads' sake only while it has this many nodes to each row of rim.
_RIMS = 8


#: Some rows, and their sums, one array per term; or None if no sample is within reach of them.
Band = tuple[Tile, list[Array] | None]
#: Arrays (columns, *shape), by the powers of the offsets along the axes that have been carried.
_Stages = dict[tuple[int, ...], Array]


def offset_polynomial(variance: float, power: int) -> tuple[float, float, float]:
    """What turns a carry's weights into those of the samples' offsets from the row, to a power.

    It is a polynomial in the lattice's offsets, in bandwidths, from the constant term up. Under the integrand
    their mean is ``variance`` times the sample's offset, and their variance ``variance * (1 - variance)``.
    """
    scale, spread = Gaussian.unit / variance, Gaussian.unit**2 * (1 - variance) / variance
    return ((1.0, 0.0, 0.0), (0.0, scale, 0.0), (-spread, 0.0, scale**2))[power]


def apart(job: Job, tiles: list[Tile]) -> list[Tile]:
    """In an order that gives threads different rows at a time. Two that first write to the same large page
    of a new result would each have the system clear one."""
    return sorted(tiles, key=lambda tile: [part.start for part in tile[::-1]]) if job.threads > 1 else tiles


def _cached(job: Job, sums: int) -> int:
    """The nodes whose sums stay in cache."""
    return max(job.backend.pace.tile_bytes // (2 * sums * job.dtype.itemsize), 1 << 16)


class CarrySizes(NamedTuple):
    """A carry's sizes, for plans. The nodes' ``steps`` and the weights' ``radius`` are in lattice steps."""

    lattice: tuple[int, ...]
    shape: tuple[int, ...]
    steps: tuple[float, ...]
    radius: float

    def window(self, axis: int, nodes: int) -> int:
        return min(self.lattice[axis], math.ceil((nodes - 1) * self.steps[axis] + 2 * self.radius + 1))

    @staticmethod
    def band(job: Job, sums: int, sides: Sequence[int]) -> int:
        """The nodes along a task's first axis that are emitted at once. A device takes them all."""
        if not job.backend.on_host:
            return sides[0]
        return min(sides[0], round_up(_cached(job, sums) / math.prod(sides[1:]), _BAND))

    def task_elements(self, job: Job, sums: int, sides: Sequence[int]) -> int:
        """The largest array of a task, per column."""
        windows = [self.window(axis, side) for axis, side in enumerate(sides)]
        between = (math.prod(windows[:axis]) * math.prod(sides[axis:]) for axis in range(1, len(sides) + 1))
        return max(self.band(job, sums, sides) * math.prod(sides[1:]), *between)

    def task_sides(self, job: Job, sums: int) -> tuple[int, ...]:
        room = job.scratch(32 if len(self.shape) == 3 else 8, 4) // (3 * sums * job.dtype.itemsize)
        cached = _cached(job, sums)
        nodes = math.prod(self.shape)
        # A thread gets several tasks only where each is long enough to repay its calls.
        most = TASKS_PER_THREAD if len(self.shape) < 3 else 2
        tasks = min(most * job.threads, max(nodes >> 21, job.threads), nodes >> 16)

        def is_thin(sides: tuple[int, ...]) -> bool:
            return not job.backend.on_host or min(sides[0], _BAND) * math.prod(sides[1:]) <= cached

        def is_small(sides: tuple[int, ...]) -> bool:
            """Once a task's window is nearly all rim, a smaller one would take as much memory and time."""
            rim = max(n * step for n, step in zip(sides, self.steps, strict=True)) <= self.radius / 2
            return self.task_elements(job, sums, sides) <= room or (rim and math.prod(sides) <= room)

        def halve(sides: tuple[int, ...], for_threads: bool) -> tuple[int, ...]:
            # Cutting an axis repeats the passes before its own on a rim of the lattice. The last has none.
            axis = int(np.argmax([(n > 1) * n * step for n, step in zip(sides, self.steps, strict=True)]))
            if len(sides) == 3 and sides[2] > BLOCK:
                return (*sides[:2], round_up(sides[2] / 2, BLOCK))
            if len(sides) == 2:  # long rows make fewer calls, and fewer weights
                rim = (_RIMS if for_threads else 0.5) * 2 * self.radius
                axis = 0 if sides[1] <= BLOCK or (sides[0] >= rim and is_thin(sides)) else 1
            axis = axis if sides[axis] > 1 else int(np.argmax(sides))
            return (*sides[:axis], -(-sides[axis] // 2), *sides[axis + 1 :])

        sides = self.shape
        while max(sides) > 1 and not (is_thin(sides) and is_small(sides)):
            sides = halve(sides, False)
        while job.threads > 1 and count_tiles(self.shape, sides) < tasks:
            sides = halve(sides, True)
        return sides

    def cost(self, job: Job, problem: Problem) -> tuple[float, int, tuple[int, ...]]:
        """Seconds, memory and a task's sides."""
        pace, sides, size = job.backend.pace, self.task_sides(job, problem.sums), job.dtype.itemsize
        windows = [self.window(axis, side) for axis, side in enumerate(sides)]
        work, bands = 0.0, math.ceil(sides[0] / self.band(job, problem.sums, sides))
        for axis, side in enumerate(sides):
            count = len({(column, powers[axis:]) for column, powers in problem.terms})
            line, last = math.prod(sides[axis + 1 :]), axis == len(sides) - 1
            together = BLOCK if last or job.backend.name != "numba" else _BAND // 2
            taps, lanes = self.window(axis, min(side, together)), 1 if last else round_up(line, BLOCK) / line
            made = count * math.prod(windows[:axis]) * side * line
            work += made * size / 4 * (taps * lanes / pace.products + 0.5 / pace.elements)
            work += side * taps * (1 + 2 * problem.moments) * costs.CARRY_WEIGHT / pace.pairs
        tasks, calls = (
            count_tiles(self.shape, sides),
            len(sides) + bands * (2 + problem.sums * problem.moments),
        )
        seconds = tasks * (work / min(job.threads, tasks) + calls * costs.CALL / 2)
        return (
            seconds,
            job.threads * 3 * problem.sums * self.task_elements(job, problem.sums, sides) * size,
            sides,
        )


class Carry:
    """From a lattice (C, *shape) to nodes, by ``taps`` for each axis, which are those of the plain sums.

    ``starts`` are the first nodes' positions on the lattice. ``spacing`` and ``variance`` are in bandwidths.
    """

    def __init__(
        self,
        job: Job,
        problem: Problem,
        sizes: CarrySizes,
        taps: list[Taps],
        starts: list[float],
        spacing: float,
        variance: float,
    ) -> None:
        self.job, self.problem, self.sizes, self.taps, self.starts = job, problem, sizes, taps, starts
        self.spacing, self.variance, self.terms = spacing, variance, problem.terms

    def _reached(self, axis: int, nodes: slice) -> slice:
        """The lattice points that some nodes can reach."""
        (lattice, _, steps, radius), first = self.sizes, self.starts[axis]
        start = min(max(math.floor(first + nodes.start * steps[axis] - radius), 0), lattice[axis])
        stop = math.ceil(first + (nodes.stop - 1) * steps[axis] + radius) + 1
        return slice(start, min(max(stop, start), lattice[axis]))

    def in_reach(self) -> list[slice]:
        """Along each axis, the nodes that any lattice point may reach."""
        (lattice, shape, steps, radius), found = self.sizes, []
        for points, count, step, first in zip(lattice, shape, steps, self.starts, strict=True):
            ends = np.array([-radius - 2 - first, points + radius + 1 - first]) / max(step, 1e-30)
            found.append(slice(*np.ceil(ends).clip(0, count).astype(int).tolist()))
        return found

    def _pass(self, stages: _Stages, axis: int, nodes: slice, first: int) -> _Stages:
        """Carry one axis of a window that begins at the lattice's point ``first``."""
        found, taps, spacing = {}, self.taps[axis], self.spacing
        for powers in dict.fromkeys(powers[axis:] for _, powers in self.terms):
            a, b, c = (taps.polynomial[0] * term for term in offset_polynomial(self.variance, powers[0]))
            own = taps._replace(
                nodes=taps.nodes[nodes], first=first, polynomial=(a, b * spacing, c * spacing**2)
            )
            source = stages[powers[1:]][: 1 if sum(powers) == 2 else None]
            before, (length, *after) = source.shape[: axis + 1], source.shape[axis + 1 :]
            carried = self.job.backend.carry(source.reshape(math.prod(before), length, -1), own)
            found[powers] = carried.reshape(*before, -1, *after)
        return found

    def bands(self, lattice: Array, tile: Tile, skip: Callable[[Tile], bool]) -> Iterator[Band]:
        """The sums of each band of ``tile``, but those to ``skip``."""
        window = [self._reached(axis, nodes) for axis, nodes in enumerate(tile)]
        stages: _Stages = {}
        if all(part.start < part.stop for part in window):
            if lattice[:, *window[:-1]].size == lattice.size:  # then no copy is needed
                window[-1] = slice(0, lattice.shape[-1])
            stages = {(): self.job.backend.xp.ascontiguousarray(lattice[:, *window])}
            for axis in range(len(tile) - 1, 0, -1):
                stages = self._pass(stages, axis, tile[axis], window[axis].start)
        height = self.sizes.band(self.job, self.problem.sums, [part.stop - part.start for part in tile])
        for band in pieces(tile[0].stop, height, tile[0].start):
            part, reached = (band, *tile[1:]), self._reached(0, band)
            if skip(part):
                continue
            if not stages or reached.start == reached.stop:
                yield part, None
                continue
            sums = self._pass(stages, 0, band, window[0].start)
            yield part, [sums[powers][column] for column, powers in self.terms]
