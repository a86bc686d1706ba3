"""The separable method, for kernels that are a product over the axes.

Within a tile of nodes, the kernel of one sample is the outer product of one factor per axis, so the sums
are a matrix product over the samples that matter to the tile. The host makes the two factors of each tile and
multiplies them. A device does all of that for every tile in one launch, and its tiles are small *boxes*.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Partial, Program
from gpukern.backends.tree import Runs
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

#: Samples in one matrix product, whose result then joins a float64 total.
_TERMS = 2048
#: The calls that a device makes to find its boxes' samples, and to finish their sums.
_BOX_CALLS = 15


class BoxBackend(Protocol):
    """What a device's backend has in place of the host's factors and products."""

    def outer(
        self,
        program: Program,
        parameters: np.ndarray,
        nodes: Sequence[Array],
        sides: Sequence[int],
        samples: Array,
        values: Array,
        runs: Runs,
    ) -> Array:
        """The sums (C, *shape) of ``values`` times the product over the axes of a split ``program`` of one.

        ``nodes`` are each axis's features. ``runs`` are those of the grid's boxes of ``sides``, in C order.
        A box has at most `BLOCK` nodes along the last axis, and as many over all the others.
        """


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
    terms = max(int(min(_TERMS, job.scratch(2, 8) // each, pace.tile_seconds * pace.products / tile)), 16)
    return terms, terms * each + tile * (16 + 2 * job.dtype.itemsize)


def _cells(problem: Problem) -> np.ndarray:
    return np.array(problem.where.resolution) / problem.bandwidths


def _visited(job: Job, problem: Problem, within: np.ndarray | None, sides: tuple[int, ...]) -> np.ndarray:
    """How many samples the tiles about a census's rows visit."""
    taken, cells = census(job, problem), _cells(problem)
    reached = taken.nearest < _served(job, problem) + (cells * sides).max() / 2
    return nearby.visits(job, problem, sides=(np.array(sides) - 1) * cells) * (taken.wanted(within) & reached)


def _in_boxes(job: Job, problem: Problem) -> Estimate:
    """A device's estimate. It sums every box, wanted or not, and a box of few nodes costs as much as any."""
    (*others, last), pace, width = problem.where.shape, job.backend.pace, problem.columns.width
    down = halved(others, _cells(problem), lambda sides: math.prod(sides) <= BLOCK) if others else ()
    sides, size = (*down, min(last, BLOCK)), job.dtype.itemsize
    boxes = count_tiles(problem.where.shape, sides)
    each = size / 4 * BLOCK * (BLOCK * width / pace.products + problem.dim * -(-width // 2) / pace.pairs)
    seconds = boxes * _visited(job, problem, None, sides).mean() * each
    seconds += problem.rows * (4 + 3 * width) / pace.elements + _BOX_CALLS * costs.CALL
    memory = problem.rows * (2 * width * size + 4) + boxes * (256 + 48 * problem.dim)
    return Estimate(
        seconds + nearby.preparation_seconds(job, problem),
        nearby.sample_memory(job, problem) + memory,
        sides,
        boxes,
    )


def _estimate(job: Job, problem: Problem, within: np.ndarray | None, nodes: int) -> Estimate:
    """For tiles of at most so many nodes. Small ones visit fewer samples; large ones make fewer calls."""
    grid, pace, width = problem.where, job.backend.pace, problem.columns.width
    sides = halved(grid.shape, _cells(problem), lambda sides: math.prod(sides) <= nodes)
    visited = _visited(job, problem, within, sides)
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
    seconds += tiles * costs.UNCOMPILED_SEARCH * costs.CALL * (job.backend.name == "numpy")  # a search each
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
    if not job.backend.on_host:
        return _in_boxes(job, problem)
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


def _corners(xp: Any, axes: list[Array], sides: tuple[int, ...]) -> Array:
    """The first and the last node of every box, (2, boxes, d)."""
    counts = [-(-len(axis) // side) for axis, side in zip(axes, sides, strict=True)]
    corners = xp.empty((2, *counts, len(axes)), np.float64)
    for a, (axis, side) in enumerate(zip(axes, sides, strict=True)):
        low, high = xp.moveaxis(corners[..., a], a + 1, -1)
        low[...] = axis[::side]
        high[..., :-1], high[..., -1:] = axis[side - 1 : -1 : side], axis[-1:]
    return corners.reshape(2, -1, len(axes))


def _run(job: Job, problem: Problem, screen: repair.Screen, wanted: Array | None) -> None:
    backend, xp, grid, dim = job.backend, job.backend.xp, problem.where, problem.dim
    kernel: Radial = problem.traits.radial
    sides, index = _best(job, problem, None).tile, index_of(job, problem)
    packed = nearby.Nearby(job, problem, index)
    reach, values = kernel.reach(problem.fall - math.log(too_small(job.dtype))), packed.values()
    rule = packed.rule._replace(cap=reach**2 if packed.rule.squared else reach)
    line = Embedding(backend, kernel.replace(bandwidth=1.0), job.dtype, np.zeros(1), split=True)
    axes = axes_of(backend, grid)
    nodes = [packed.embedding.pack_axis(axis, a) for a, axis in enumerate(axes)]
    if not backend.on_host:
        low, high = _corners(xp, axes, sides)
        runs = index.search(job, low, high, rule)[0]
        given = line.program, line.parameters, nodes, sides, packed.samples, values, runs
        whole = tuple(slice(0, count) for count in grid.shape)
        screen(whole, Partial(cast(BoxBackend, backend).outer(*given)), too_small(job.dtype))
        job.advance(0.9)
        return
    terms, _ = _terms(job, problem, sides)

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
