"""Giving a method that sorts its samples only those that matter, a region of a grid at a time.

If the index of all the samples would not fit the budget, each region's own does, and no sample is sorted for
a region that it cannot reach. A repair, too, seldom needs the samples that lie deep inside a survey.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Sink
from gpukern.engine.rows import ArrayRows
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile, size_of
from gpukern.methods import budget, direct, nearby, sketch
from gpukern.methods.protocol import Estimate, Method
from gpukern.methods.sketch import Sketch

#: For a repair, a sketch is made only where it takes less than this share of sorting all the samples.
_CHEAP = 0.3
#: A copy of the samples that matter is made only if they are fewer than this share of all.
_FEW = 0.8
#: The samples from which a plan's sketch is made.
_FOR_PLANS = 1 << 16
#: A repair's sketch has so many cells, which take a millisecond to sort. Regions repay a finer one.
_REPAIR_CELLS = 1 << 14


def serves(job: Job, problem: Problem) -> bool:
    plain = job.backend.on_host and isinstance(problem.where, Grid) and problem.labels is None
    return plain and problem.dim <= 3 and max(16 * len(problem.samples), 4 << 20) <= job.memory


def _copy_bytes(problem: Problem) -> int:
    """For one picked sample."""
    arrays = problem.samples, problem.columns.values, problem.columns.weights
    return sum(array[:1].nbytes for array in arrays if array is not None)


def _within(job: Job, problem: Problem, drawn: Sketch, cells: np.ndarray) -> tuple[Job, Problem]:
    """With a copy of the samples in ``cells``, and what that leaves of the budget, if the copy pays."""
    count = drawn.count(cells)
    if count >= _FEW * len(problem.samples) or (held := count * _copy_bytes(problem)) > job.memory // 2:
        return job, problem
    index = drawn.samples(job, cells)
    sites = Sites(problem.where, ArrayRows(problem.samples).take(job.backend, index))
    columns = problem.columns.picked(job.backend, index)
    return job.part(1.0, memory=job.memory - held), dataclasses.replace(problem, sites=sites, columns=columns)


def thinned(job: Job, problem: Problem, wanted: Array) -> tuple[Job, Problem]:
    """With only the samples that matter to the ``wanted`` rows, where that pays."""
    cheap = sketch.seconds(job, problem) < _CHEAP * nearby.preparation_seconds(job, problem)
    # A plan that is applied again keeps its index of all the samples.
    if problem.sites.room or not (cheap and serves(job, problem)):
        return job, problem
    drawn = Sketch(job, problem, wanted, most=_REPAIR_CELLS)
    cells = drawn.cells(tuple(slice(0, n) for n in wanted.shape))
    return (job, problem) if cells is None else _within(job, problem, drawn, cells)


def _regions(job: Job, problem: Problem, drawn: Sketch, over: int) -> Iterator[tuple[Tile, np.ndarray]]:
    """Tiles and the cells that matter to them, for a job that is ``over`` its budget by so many bytes.

    A tile is halved until its samples fit, or it is so small that batches of them can be merged.
    """
    count, grid = len(problem.samples), problem.where
    each = nearby.sample_memory(job, problem) / count
    most = (each * count - over - drawn.nbytes) / (each + _copy_bytes(problem))
    lengths, tiles = grid.resolution / problem.bandwidths, [tuple(slice(0, n) for n in grid.shape)]
    while tiles:
        if (cells := drawn.cells(tile := tiles.pop())) is None:
            continue
        patches = -(-np.array([part.stop - part.start for part in tile]) // drawn.patch)
        small = size_of(tile) <= budget.mergeable(job, problem) / 4 or patches.max() == 1
        if small or drawn.count(cells) <= most:
            yield tile, cells
            continue
        axis = int(np.argmax((patches > 1) * patches * drawn.patch * lengths))
        middle = tile[axis].start + int(patches[axis] // 2 * drawn.patch[axis])
        for half in slice(middle, tile[axis].stop), slice(tile[axis].start, middle):
            tiles.append((*tile[:axis], half, *tile[axis + 1 :]))


class Regional:
    """A `Method`: ``method``, with fewer samples where that pays. Past ``give_up`` seconds, none do."""

    def __init__(self, method: Method, give_up: float = math.inf) -> None:
        self.method, self.obstacle, self.give_up = method, method.obstacle, give_up

    def estimate(self, job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
        own = self.method.estimate(job, problem, within)
        if own.memory <= job.memory or own.seconds > self.give_up or not serves(job, problem):
            return own
        seconds = own.seconds + extra_seconds(job, problem, own.memory - job.memory)
        return own._replace(seconds=seconds, memory=job.memory)

    def prepare(self, job: Job, problem: Problem) -> None:
        if self.method.estimate(job, problem).memory <= job.memory:
            self.method.prepare(job, problem)

    def run(self, job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
        over = self.method.estimate(job, problem).memory - job.memory if serves(job, problem) else 0
        if over <= 0:
            self.method.run(job, problem, sink, wanted)
            return
        drawn, grid = Sketch(job, problem, wanted), problem.where
        for tile, cells in _regions(job, problem, drawn, over):
            own = job.part(size_of(tile) / grid.size, memory=job.memory - drawn.nbytes)
            own, part = _within(
                own, dataclasses.replace(problem, sites=problem.sites.at(window(grid, tile))), drawn, cells
            )
            given = budget.moved(job, sink, tile, grid.shape), None if wanted is None else wanted[tile]
            if division := budget.divide(self.method, own, part):
                budget.run(self.method, own, part, *given, division)
            else:
                direct.run(own, part, *given)


def extra_seconds(job: Job, problem: Problem, over: int) -> float:
    """What it adds to the time of an indexed method that it is ``over`` the budget by so many bytes."""
    count, preparing = len(problem.samples), nearby.preparation_seconds(job, problem)
    if not serves(job, problem):  # every region sorts every sample
        return preparing * (math.ceil(problem.rows / budget.mergeable(job, problem)) - 1)

    def sizes() -> list[int]:
        drawn = Sketch(job, problem, stride=-(-count // _FOR_PLANS))
        return [drawn.count(cells) for _, cells in _regions(job, problem, drawn, over)]

    counts = problem.sites.note(("regions", problem.key(job), over), sizes)
    return preparing * (sum(counts) / count - 1) + sketch.seconds(job, problem) * (1 + len(counts) / 2)
