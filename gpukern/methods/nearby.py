"""The nearby method: each block of neighbouring rows visits only the samples that matter to it.

It is the direct method's own loop, shifted, so it is right at any distance from the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpukern.backends.protocol import BLOCK, Array, Partial
from gpukern.backends.tree import LEAF
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.reduction import TASKS_PER_THREAD, Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import ArrayRows, Where, fetched, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import any_per_block, block_boxes
from gpukern.kernels.stationary import Stationary
from gpukern.kernels.traits import Rule
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex, chunk_size, rule_for, spatial_order
from gpukern.methods.protocol import CALL_SECONDS, Estimate
from gpukern.sizes import pieces

#: Beyond this, boxes of samples overlap so much that few can be dropped.
_MOST_AXES = 6
#: The search's time for one block, and for each leaf that it keeps, in compiled code; and NumPy's factor.
_BLOCK_SECONDS, _LEAF_SECONDS, _UNCOMPILED = 1.5e-6, 2.5e-8, 60
#: What a task should take at least, were it to visit every sample.
_LEAST_TASK_SECONDS = 0.025


def obstacle(problem: Problem, where: Where) -> str | None:
    if not isinstance(problem.kernel, Stationary):
        return "it needs a single kernel with a bandwidth"
    return f"it serves at most {_MOST_AXES} dimensions" if problem.dim > _MOST_AXES else None


def block_sides(grid: Grid, bandwidths: np.ndarray) -> tuple[int, ...]:
    """The shape of `BLOCK` nodes that is nearest a cube."""
    sides, lengths = [1] * grid.ndim, np.array(grid.resolution) / bandwidths
    while math.prod(sides) < BLOCK:
        sides[
            min(range(grid.ndim), key=lambda a: (sides[a] >= grid.shape[a], sides[a] * lengths[a], -a))
        ] *= 2
    return tuple(sides)


def _embedding(job: Job, problem: Problem) -> Embedding:
    return Embedding(job.backend, problem.kernel, job.dtype, problem.box.mean(axis=0), split=True)


def _row_bytes(job: Job, problem: Problem) -> int:
    return 24 * problem.dim + 48 + 3 * problem.sums * job.dtype.itemsize


def _blocks_per_task(job: Job, problem: Problem, blocks: int) -> int:
    room = min(4 * job.backend.pace.tile_bytes, job.memory // (4 * job.threads)) // (
        BLOCK * _row_bytes(job, problem)
    )
    # Among few samples a block is over at once, and threads that share many short tasks wait for the GIL.
    longest = blocks * BLOCK * len(problem.samples) / job.backend.pace.pairs
    each = min(max(int(longest / job.threads / _LEAST_TASK_SECONDS), 1), TASKS_PER_THREAD)
    return max(min(room, math.ceil(blocks / (each * job.threads)) if job.threads > 1 else blocks), 1)


def pair_rate(job: Job, problem: Problem) -> float:
    return job.backend.pace.pairs / (
        1.1 * _embedding(job, problem).pair_cost + problem.sums * job.dtype.itemsize / 64
    )


def block_seconds(job: Job, problem: Problem, visited: np.ndarray) -> np.ndarray:
    """One thread's time for blocks that visit so many samples."""
    search = _BLOCK_SECONDS * 2.0 ** (problem.dim - 2) + _LEAF_SECONDS * visited / LEAF
    rows = BLOCK * (12 + 4 * problem.dim + 3 * problem.sums) / job.backend.pace.elements
    return (
        search * (_UNCOMPILED if job.backend.name == "numpy" else 1)
        + rows
        + BLOCK * visited / pair_rate(job, problem)
    )


def visits(
    job: Job, problem: Problem, where: Where, sides: np.ndarray | None = None, support: float | None = None
) -> np.ndarray:
    """How many samples the blocks about a census's rows visit.

    Other ``sides`` for a block, and the ``support`` of another, compact kernel, are in bandwidths.
    """
    assert isinstance(problem.kernel, Stationary)
    taken, dim = census(job, problem, where), problem.dim
    rule = rule_for(problem.kernel, problem.fall) if support is None else Rule(True, math.inf, cap=support**2)
    if sides is None and isinstance(where, Grid):
        sides = (
            (np.minimum(block_sides(where, taken.bandwidths), where.shape) - 1)
            * np.array(where.resolution)
            / taken.bandwidths
        )
    elif sides is None:  # a run of points along the curve has a box some half wider than a cube's
        sides = taken.spread * min(1.5 * (BLOCK / shape_of(where)[0]) ** (1 / dim), 1)
    inside = taken.visited(rule, float(np.linalg.norm(sides)) / 2)
    # Whole leaves are visited, which adds a rim about one leaf thick.
    rimmed = (inside ** (1 / dim) + LEAF ** (1 / dim) * (0.7 + 0.3 * dim)) ** dim
    return np.minimum(np.where((inside > 0) | math.isinf(rule.cap), rimmed, 0), taken.total)


def sample_memory(job: Job, problem: Problem) -> int:
    packed = len(problem.samples) * (2 * problem.dim + problem.columns.width) * job.dtype.itemsize
    return SampleIndex.memory(problem) + packed + job.threads * 64 * chunk_size(job)


def memory(job: Job, problem: Problem, where: Where) -> int:
    rows = math.prod(shape_of(where))
    tasks = job.threads * _blocks_per_task(job, problem, -(-rows // BLOCK)) * BLOCK * _row_bytes(job, problem)
    return (
        sample_memory(job, problem) + tasks + rows * (1 if isinstance(where, Grid) else 24 + 8 * problem.dim)
    )


def preparation_seconds(job: Job, problem: Problem) -> float:
    packing = (
        len(problem.samples) * (16 * problem.dim + 16 * problem.columns.width) / job.backend.pace.elements
    )
    return SampleIndex.seconds(job, problem) + packing / job.threads + 15 * CALL_SECONDS


def estimate(job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Estimate:
    rows = math.prod(shape_of(where))
    blocks = math.ceil(rows / BLOCK)
    each = (
        block_seconds(job, problem, visits(job, problem, where)) * census(job, problem, where).wanted(within)
    ).mean()
    ordering = 0 if isinstance(where, Grid) else rows * 4e-8
    size = _blocks_per_task(job, problem, blocks)
    tasks = math.ceil(blocks / size)
    seconds = (
        preparation_seconds(job, problem)
        + ordering
        + blocks * each / min(job.threads, tasks)
        + 3 * tasks * CALL_SECONDS
    )
    return Estimate(seconds, memory(job, problem, where), (size * BLOCK,), tasks)


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    Nearby(job, problem, SampleIndex(job, problem)).run(where, sink, wanted)


#: Given a range of blocks: their rows' flat indices, their features, and their boxes' two corners.
_Blocks = Callable[[slice], tuple[np.ndarray, Array, np.ndarray, np.ndarray]]


class Nearby:
    """A problem's samples, packed in an index's order. The kernel may be any multiple of the index's."""

    def __init__(self, job: Job, problem: Problem, index: SampleIndex) -> None:
        backend, kernel = job.backend, problem.kernel
        assert isinstance(kernel, Stationary)
        self.job, self.problem, self.index = job, problem, index
        self.embedding = Embedding(backend, kernel, job.dtype, index.centre, split=True)
        self.rule = rule_for(kernel, problem.fall, kernel.bandwidths(problem.dim)[0] / index.bandwidths[0])
        self.rate = pair_rate(job, problem)
        self.samples = backend.xp.empty((len(index.order), self.embedding.program.features), job.dtype)
        self.values = backend.xp.empty((len(index.order), problem.columns.width), job.dtype)
        self.labels = None if problem.labels is None else backend.upload(index.tree.labels)

        def pack(part: slice) -> None:
            self.samples[part] = self.embedding.pack(backend.upload(index.samples[part]))
            self.values[part] = problem.columns.take(backend, index.order[part], job.dtype)

        job.map(pack, pieces(len(index.order), chunk_size(job)))

    def run(self, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
        job, problem, embedding = self.job, self.problem, self.embedding
        count, blocks = self._nodes(where, wanted) if isinstance(where, Grid) else self._points(where, wanted)

        def task(part: slice) -> None:
            flat, rows, low, high = blocks(part)
            runs, _ = self.index.search(low, high, self.rule)
            # No call may run so long that Ctrl-C, or a display's watchdog, has to wait.
            calls = np.cumsum(runs.counts()) * (BLOCK / self.rate / job.backend.pace.tile_seconds) // 1
            cuts = [0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), len(calls)]
            for some in map(slice, cuts, cuts[1:]):
                own = slice(some.start * BLOCK, some.stop * BLOCK)
                partial: Partial = job.backend.reduce(
                    embedding.program,
                    embedding.parameters,
                    rows[own],
                    self.samples,
                    self.values,
                    shifted=embedding.program.formula.depth is not None,
                    moments=problem.moments,
                    labels=None
                    if problem.labels is None
                    else (job.backend.upload(problem.labels[0][flat[own]]), self.labels),
                    runs=runs.part(some),
                )
                index = flat[own]
                if index.min() < 0:  # blocks that overhang the grid's edge
                    real = np.flatnonzero(index >= 0)
                    index, keep = index[real], job.backend.upload(real)
                    partial = Partial(
                        partial.sums[:, keep], None if partial.shift is None else partial.shift[keep]
                    )
                sink(index, partial)
                job.advance((some.stop - some.start) / count)

        job.map(task, pieces(count, _blocks_per_task(job, problem, count)))

    def _nodes(self, grid: Grid, wanted: np.ndarray | None) -> tuple[int, _Blocks]:
        backend, dim = self.job.backend, grid.ndim
        sides = block_sides(grid, self.index.bandwidths)
        lattice = [-(-n // side) for n, side in zip(grid.shape, sides, strict=True)]
        chosen = None if wanted is None else np.flatnonzero(any_per_block(wanted, sides))

        def blocks(part: slice) -> tuple[np.ndarray, Array, np.ndarray, np.ndarray]:
            numbers = np.unravel_index(
                np.arange(part.start, part.stop) if chosen is None else chosen[part], lattice
            )
            count = part.stop - part.start
            flat = np.zeros((count,) + (1,) * dim, np.int64)
            rows = backend.xp.empty((count, *sides, 2 * dim), self.job.dtype)
            for axis, (number, side, nodes) in enumerate(zip(numbers, sides, grid.axes, strict=True)):
                shape = (count, *(side if a == axis else 1 for a in range(dim)))
                along = (number[:, None] * side + np.arange(side)).reshape(shape)
                flat = flat + np.where(
                    along < len(nodes), along * math.prod(grid.shape[axis + 1 :]), -grid.size
                )
                features = self.embedding.pack_axis(
                    backend.upload(nodes.take(along.ravel(), mode="clip")), axis
                )
                rows[..., axis], rows[..., dim + axis] = (features[:, i].reshape(shape) for i in (0, 1))
            return flat.ravel(), rows.reshape(-1, 2 * dim), *block_boxes(grid, sides, numbers)

        return math.prod(lattice) if chosen is None else len(chosen), blocks

    def _points(self, points: Array, wanted: np.ndarray | None) -> tuple[int, _Blocks]:
        backend = self.job.backend
        given = fetched(backend, points)
        order = np.arange(len(given)) if wanted is None else np.flatnonzero(wanted)
        if len(order):
            order = order[
                spatial_order(self.job, given if wanted is None else given[order], self.index.bandwidths)
            ]

        def blocks(part: slice) -> tuple[np.ndarray, Array, np.ndarray, np.ndarray]:
            flat = order[part.start * BLOCK : part.stop * BLOCK]
            some, starts = given[flat].astype(np.float64), np.arange(0, len(flat), BLOCK)
            rows = self.embedding.pack(ArrayRows(some).take(backend, slice(None)))
            return flat, rows, np.minimum.reduceat(some, starts), np.maximum.reduceat(some, starts)

        return -(-len(order) // BLOCK), blocks
