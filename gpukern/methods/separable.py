"""The separable method, for kernels that are a product over the axes.

Within a tile of nodes, the kernel of one sample is the outer product of one factor per axis, so the sums
are a matrix product over the samples that matter to the tile.
"""

from __future__ import annotations

import math

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array, Partial
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.reduction import too_small
from gpukern.engine.result import Sink
from gpukern.engine.rows import axes_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, count_tiles, halved, size_of, tiles_of
from gpukern.kernels.traits import Radial
from gpukern.methods import nearby, repair
from gpukern.methods.census import census
from gpukern.methods.index import index_of
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces

#: Samples in one matrix product, whose result then joins a float64 total. A device's product needs no
#: such limit, as it compensates its own sums.
_TERMS = 2048


def obstacle(problem: Problem) -> str | None:
    if not isinstance(problem.where, Grid):
        return "it needs a Grid"
    if not (problem.traits.radial and problem.traits.radial.separates):
        return "it needs a kernel that is a product over the axes: a Gaussian or a Laplacian"
    return "it gives no local-linear moments" if problem.moments else nearby.obstacle(problem)


def _served(job: Job, problem: Problem) -> float:
    """The distance at which one sample's weight is too small to trust."""
    kernel: Radial = problem.traits.radial
    return kernel.reach(-math.log(too_small(job.dtype)))


def _terms(job: Job, problem: Problem, sides: tuple[int, ...]) -> tuple[int, int]:
    """Samples in one product, and one thread's memory."""
    each = (problem.columns.width * math.prod(sides[:-1]) * 2 + sum(sides)) * job.dtype.itemsize + 64
    pace, tile = job.backend.pace, problem.columns.width * math.prod(sides)
    room, most = job.scratch(2, 8) // each, _TERMS if job.backend.on_host else len(problem.samples)
    terms = max(int(min(most, room, pace.tile_seconds * pace.products / tile)), 16)
    return terms, terms * each + tile * (16 + 2 * job.dtype.itemsize)


def _estimate(job: Job, problem: Problem, within: np.ndarray | None, nodes: int) -> Estimate:
    """For tiles of at most so many nodes. Small ones visit fewer samples; large ones make fewer calls."""
    taken, pace, width = census(job, problem), job.backend.pace, problem.columns.width
    grid = problem.where
    cells = np.array(grid.resolution) / taken.bandwidths
    sides = halved(grid.shape, cells, lambda sides: math.prod(sides) <= nodes)
    visited = nearby.visits(job, problem, sides=(np.array(sides) - 1) * cells)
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
    seconds = tiles * (work / min(job.threads, tiles) + (1.5 + products * 0.5 * (1 + grid.ndim)) * costs.CALL)
    return Estimate(
        seconds + nearby.preparation_seconds(job, problem),
        nearby.sample_memory(job, problem) + job.threads * memory,
        sides,
        tiles,
    )


def _best(job: Job, problem: Problem, within: np.ndarray | None) -> Estimate:
    key = "separable tiles", problem.key(job), None if within is None else within.tobytes()
    return problem.sites.note(key, lambda: _search_sizes(job, problem, within))


def _search_sizes(job: Job, problem: Problem, within: np.ndarray | None) -> Estimate:
    most = job.backend.pace.tile_bytes // (4 * problem.columns.width)

    def rank(choice: Estimate) -> tuple[int, float]:
        return max(choice.memory, job.memory), choice.seconds

    best = _estimate(job, problem, within, max(most, 64))
    for shrink in (2, 4, 6, 9):
        choice = _estimate(job, problem, within, max(most >> shrink, 64))
        if best.memory <= job.memory and choice.seconds > 1.2 * best.seconds:
            break  # the calls outweigh the samples saved, and smaller tiles make more of them
        best = min(best, choice, key=rank)
    return best


def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
    return repair.added_to(_best(job, problem, within), job, problem, within, _served(job, problem))


def prepare(job: Job, problem: Problem) -> None:
    nearby.Nearby(job, problem, index_of(job, problem))


def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
    screen = repair.Screen(job, problem, sink, wanted)
    _run(job, problem, screen, wanted)
    screen.repair(0.1)


def _run(job: Job, problem: Problem, screen: repair.Screen, wanted: Array | None) -> None:
    backend, xp, grid, dim = job.backend, job.backend.xp, problem.where, problem.dim
    kernel: Radial = problem.traits.radial
    sides, index = _best(job, problem, None).tile, index_of(job, problem)
    packed, (terms, _) = nearby.Nearby(job, problem, index), _terms(job, problem, sides)
    reach, values = kernel.reach(problem.fall - math.log(too_small(job.dtype))), packed.values()
    rule = packed.rule._replace(cap=reach**2 if packed.rule.squared else reach)
    line = Embedding(backend, kernel.replace(bandwidth=1.0), job.dtype, np.zeros(1), split=True)
    nodes = [packed.embedding.pack_axis(axis, a) for a, axis in enumerate(axes_of(backend, grid))]

    def factor(rows: Array, columns: Array) -> Array:
        out = xp.empty((len(rows), len(columns)), job.dtype)
        backend.fill(line.program, line.parameters, rows, columns, out)
        return out

    def product(tile: Tile, chosen: Array) -> Array:
        samples, left = (
            packed.samples.take(chosen, axis=0),
            xp.ascontiguousarray(values.take(chosen, axis=0).T),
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
            chosen, total = index.search(job, low[None], high[None], rule)[0].indices(), None
            for part in pieces(len(chosen), terms):
                sums = product(tile, chosen[part])
                if total is None:
                    total = sums if len(chosen) <= terms else sums.astype(np.float64)
                else:
                    total += sums
            shape = (-1, *(part.stop - part.start for part in tile))
            screen(tile, None if total is None else Partial(total.reshape(shape)), too_small(job.dtype))
        job.advance(0.9 * size_of(tile) / grid.size)

    job.map(task, tiles_of(grid.shape, sides))
