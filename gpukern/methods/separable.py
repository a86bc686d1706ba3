"""The separable method, for kernels that are a product over the axes.

Within a tile of nodes, the kernel of one sample is the outer product of one factor per axis, so the sums
are a matrix product over the samples that matter to the tile.
"""

from __future__ import annotations

import math

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem, too_small
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, count_tiles, halved, size_of, tiles_of
from gpukern.kernels.stationary import Gaussian, Laplacian
from gpukern.methods import nearby, repair
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex, rule_for
from gpukern.methods.protocol import CALL_SECONDS, Estimate
from gpukern.sizes import pieces

#: Samples in one matrix product, whose result then joins a float64 total.
_TERMS = 2048


def obstacle(problem: Problem, where: Where) -> str | None:
    if not isinstance(where, Grid):
        return "it needs a Grid"
    if not isinstance(problem.kernel, Gaussian | Laplacian):
        return "it needs a kernel that is a product over the axes: a Gaussian or a Laplacian"
    return "it gives no local-linear moments" if problem.moments else nearby.obstacle(problem, where)


def _served(job: Job, problem: Problem) -> float:
    """The distance at which one sample's weight is too small to trust."""
    assert isinstance(problem.kernel, Gaussian | Laplacian)
    return problem.kernel.reach(-math.log(too_small(job.dtype)))


def _terms(job: Job, problem: Problem, sides: tuple[int, ...]) -> tuple[int, int]:
    """Samples in one product, and one thread's memory."""
    each = (problem.columns.width * math.prod(sides[:-1]) * 2 + sum(sides)) * job.dtype.itemsize + 64
    pace, tile = job.backend.pace, problem.columns.width * math.prod(sides)
    room = min(2 * pace.tile_bytes, job.memory // (8 * job.threads)) // each
    terms = max(int(min(_TERMS, room, pace.tile_seconds * pace.products / tile)), 16)
    return terms, terms * each + tile * (16 + 2 * job.dtype.itemsize)


def _estimate(job: Job, problem: Problem, grid: Grid, within: np.ndarray | None, nodes: int) -> Estimate:
    """For tiles of at most so many nodes. Small ones visit fewer samples; large ones make fewer calls."""
    taken, pace, width = census(job, problem, grid), job.backend.pace, problem.columns.width
    cells = np.array(grid.resolution) / taken.bandwidths
    sides = halved(grid.shape, cells, lambda sides: math.prod(sides) <= nodes)
    visited = nearby.visits(job, problem, grid, sides=(np.array(sides) - 1) * cells)
    visited = visited * (
        taken.wanted(within) & (taken.nearest < _served(job, problem) + (sides * cells).max() / 2)
    )
    tiles, (terms, memory) = count_tiles(grid.shape, sides), _terms(job, problem, sides)
    size, left = job.dtype.itemsize / 4, width * math.prod(sides[:-1])
    each = size * (
        max(left, 6) * -(-sides[-1] // 64) * 64 / pace.products
        + sum(sides) * 2 / pace.pairs
        + 1.5 * left / pace.elements
    )
    products = np.ceil(visited / terms).mean()
    work = (
        visited.mean() * (each + 40 / pace.elements)
        + math.prod(sides) * (4 + width * (1 + 2 * products)) / pace.elements
    )
    seconds = tiles * (
        work / min(job.threads, tiles) + (1.5 + products * 0.5 * (1 + grid.ndim)) * CALL_SECONDS
    )
    return Estimate(
        seconds + nearby.preparation_seconds(job, problem),
        nearby.sample_memory(job, problem) + job.threads * memory,
        sides,
        tiles,
    )


def _best(job: Job, problem: Problem, grid: Grid, within: np.ndarray | None) -> Estimate:
    most = job.backend.pace.tile_bytes // (4 * problem.columns.width)

    def rank(choice: Estimate) -> tuple[int, float]:
        return max(choice.memory, job.memory), choice.seconds

    best = _estimate(job, problem, grid, within, max(most, 64))
    for shrink in (2, 4, 6, 9):
        choice = _estimate(job, problem, grid, within, max(most >> shrink, 64))
        if best.memory <= job.memory and choice.seconds > 1.2 * best.seconds:
            break  # the calls outweigh the samples saved, and smaller tiles make more of them
        best = min(best, choice, key=rank)
    return best


def estimate(job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Estimate:
    return repair.added_to(
        _best(job, problem, where, within), job, problem, where, within, _served(job, problem)
    )


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    screen = repair.Screen(job, where, sink, wanted)
    _run(job, problem, where, screen, wanted)
    screen.repair(problem, 0.1)


def _run(job: Job, problem: Problem, grid: Grid, screen: repair.Screen, wanted: np.ndarray | None) -> None:
    backend, xp, kernel, dim = job.backend, job.backend.xp, problem.kernel, grid.ndim
    assert isinstance(kernel, Gaussian | Laplacian)
    sides, index = _best(job, problem, grid, None).tile, SampleIndex(job, problem)
    packed, (terms, _) = nearby.Nearby(job, problem, index), _terms(job, problem, sides)
    rule = rule_for(kernel, problem.fall, reach=kernel.reach(problem.fall - math.log(too_small(job.dtype))))
    line = Embedding(backend, type(kernel)(bandwidth=1.0), job.dtype, np.zeros(1), split=True)
    nodes = [packed.embedding.pack_axis(backend.upload(axis), a) for a, axis in enumerate(grid.axes)]

    def factor(rows: Array, columns: Array) -> Array:
        out = xp.empty((len(rows), len(columns)), job.dtype)
        backend.fill(line.program, line.parameters, rows, columns, out)
        return out

    def product(tile: Tile, chosen: Array) -> Array:
        samples, left = (
            packed.samples.take(chosen, axis=0),
            xp.ascontiguousarray(packed.values.take(chosen, axis=0).T),
        )
        along = [xp.ascontiguousarray(samples[:, axis::dim]) for axis in range(dim)]
        for axis in range(dim - 1):
            left = (left[:, None] * factor(nodes[axis][tile[axis]], along[axis])).reshape(-1, len(chosen))
        job.advance()
        return backend.matmul(left, factor(along[-1], nodes[-1][tile[-1]]))

    def task(tile: Tile) -> None:
        if wanted is None or wanted[tile].any():
            low, high = np.array(
                [[axis[part.start], axis[part.stop - 1]] for axis, part in zip(grid.axes, tile, strict=True)]
            ).T
            chosen, total = index.search(low[None], high[None], rule)[0].indices(0), None
            for part in pieces(len(chosen), terms):
                sums = product(tile, backend.upload(chosen[part]))
                if total is None:
                    total = sums if len(chosen) <= terms else sums.astype(np.float64)
                else:
                    total += sums
            shape = (-1, *(part.stop - part.start for part in tile))
            screen(tile, None if total is None else Partial(total.reshape(shape)), too_small(job.dtype))
        job.advance(0.9 * size_of(tile) / grid.size)

    job.map(task, tiles_of(grid.shape, sides))
