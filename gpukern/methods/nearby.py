"""The nearby method: each block of neighbouring rows visits only the samples that matter to it.

It is the direct method's own loop, shifted, so it is right at any distance from the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array
from gpukern.backends.tree import LEAF, Runs
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.reduction import TASKS_PER_THREAD
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where, axes_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import any_per_block, unravelled
from gpukern.kernels.traits import Rule
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex, chunk_size, gathered, index_of, spatial_order
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces

#: Beyond this, boxes of samples overlap so much that few can be dropped.
_MOST_AXES = 6
#: What a task should take at least, were it to visit every sample.
_LEAST_TASK_SECONDS = 0.025


def obstacle(problem: Problem) -> str | None:
    if problem.traits.summands is None:
        return (
            "it needs kernels with a bandwidth and one angle at most, alone or in positive sums and products"
        )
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
    return Embedding(job.backend, problem.kernel, job.dtype, problem.sites.box.mean(axis=0), split=True)


def _metrics(problem: Problem) -> int:
    return sum(len(summand.factors) for summand in problem.traits.summands or ())


def _row_bytes(job: Job, problem: Problem) -> int:
    # A sum and a smooth of one column get the same tasks, and so share what a plan keeps of them.
    return (16 + 8 * _metrics(problem)) * problem.dim + 48 + 3 * max(problem.sums, 2) * job.dtype.itemsize


def _blocks_per_task(job: Job, problem: Problem, blocks: int) -> int:
    room = job.scratch(4, 4) // (BLOCK * _row_bytes(job, problem))
    # Among few samples a block is over at once, and threads that share many short tasks wait for the GIL.
    longest = blocks * BLOCK * len(problem.samples) / job.backend.pace.pairs
    each = min(max(int(longest / job.threads / _LEAST_TASK_SECONDS), 1), TASKS_PER_THREAD)
    return max(min(room, math.ceil(blocks / (each * job.threads)) if job.threads > 1 else blocks), 1)


def pair_rate(job: Job, problem: Problem) -> float:
    key = "pair cost", problem.traits, job.backend.name, job.dtype
    cost = problem.sites.note(key, lambda: _embedding(job, problem).pair_cost)
    return job.backend.pace.pairs / (costs.NEARBY_PAIR * cost + problem.sums * job.dtype.itemsize / 64)


def block_seconds(job: Job, problem: Problem, visited: np.ndarray, rate: float | None = None) -> np.ndarray:
    """One thread's time for blocks that visit so many samples, if the `pair_rate` is ``rate``."""
    search = costs.SEARCH_BLOCK * 2.0 ** (problem.dim - 2) + costs.SEARCH_LEAF * visited / LEAF
    rows = BLOCK * (12 + 4 * problem.dim + 3 * problem.sums) / job.backend.pace.elements
    return (
        search * (costs.UNCOMPILED_SEARCH if job.backend.name == "numpy" else 1 / job.backend.pace.planning)
        + rows
        + BLOCK * visited / (rate or pair_rate(job, problem))
    )


def visits(
    job: Job, problem: Problem, sides: np.ndarray | None = None, support: float | None = None
) -> np.ndarray:
    """How many samples the blocks about a census's rows visit.

    Other ``sides`` for a block, and the ``support`` of another, compact kernel, are in bandwidths.
    """
    taken, where, dim = census(job, problem), problem.where, problem.dim
    rule = problem.rule(problem.bandwidths) if support is None else Rule(True, math.inf, cap=support**2)
    if sides is None and isinstance(where, Grid):
        sides = (
            (np.minimum(block_sides(where, taken.bandwidths), where.shape) - 1)
            * np.array(where.resolution)
            / taken.bandwidths
        )
    elif sides is None:  # a run of points along the curve has a box some half wider than a cube's
        sides = taken.spread * min(1.5 * (BLOCK / problem.rows) ** (1 / dim), 1)
    inside = taken.visited(rule, float(np.linalg.norm(sides)) / 2)
    # Whole leaves are visited, which adds a rim about one leaf thick.
    rimmed = (inside ** (1 / dim) + LEAF ** (1 / dim) * (0.7 + 0.3 * dim)) ** dim
    return np.minimum(np.where((inside > 0) | math.isinf(rule.cap), rimmed, 0), taken.total)


def sample_memory(job: Job, problem: Problem) -> int:
    packed = (
        len(problem.samples)
        * (2 * problem.dim * _metrics(problem) + problem.columns.width)
        * job.dtype.itemsize
    )
    return (
        SampleIndex.memory(problem) + packed + job.threads * 64 * min(chunk_size(job), len(problem.samples))
    )


def memory(job: Job, problem: Problem) -> int:
    rows, where = problem.rows, problem.where
    tasks = job.threads * _blocks_per_task(job, problem, -(-rows // BLOCK)) * BLOCK * _row_bytes(job, problem)
    return (
        sample_memory(job, problem) + tasks + rows * (1 if isinstance(where, Grid) else 24 + 8 * problem.dim)
    )


def preparation_seconds(job: Job, problem: Problem) -> float:
    packing = (
        len(problem.samples) * (16 * problem.dim + 16 * problem.columns.width) / job.backend.pace.elements
    )
    return SampleIndex.seconds(job, problem) + packing / job.threads + 15 * costs.CALL


def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
    rows, where = problem.rows, problem.where
    blocks = math.ceil(rows / BLOCK)
    each = (block_seconds(job, problem, visits(job, problem)) * census(job, problem).wanted(within)).mean()
    ordering = 0 if isinstance(where, Grid) else rows * costs.ORDER_POINT / job.backend.pace.planning
    size = _blocks_per_task(job, problem, blocks)
    tasks = math.ceil(blocks / size)
    seconds = (
        preparation_seconds(job, problem)
        + ordering
        + blocks * each / min(job.threads, tasks)
        + 3 * tasks * costs.CALL
    )
    return Estimate(seconds, memory(job, problem), (size * BLOCK,), tasks)


def prepare(job: Job, problem: Problem) -> None:
    Nearby(job, problem, index_of(job, problem)).prepare()


def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
    Nearby(job, problem, index_of(job, problem)).run(sink, wanted)


#: Given a range of blocks: their rows' flat indices, their features, and their boxes' two corners.
_Blocks = Callable[[slice], tuple[Array, Array, Array, Array]]
#: Their rows' flat indices, their features, and the samples that they meet.
_Visit = tuple[Array, Array, Runs]


class Nearby:
    """A problem's samples, packed in the order of an index, which may be in another kernel's bandwidths."""

    def __init__(self, job: Job, problem: Problem, index: SampleIndex) -> None:
        self.job, self.problem, self.index = job, problem, index
        self.embedding = embedding = Embedding(
            job.backend, problem.kernel, job.dtype, index.centre, split=True
        )
        self.rule, self._key = problem.rule(index.bandwidths), (embedding.key, index.bandwidths.tobytes())

        def features(part: slice) -> Array:
            return embedding.pack(index.samples[part])

        self.samples = problem.sites.keep(
            self._key, lambda: self._filled(embedding.program.features, features)
        )

    def _filled(self, width: int, make: Callable[[slice], Array]) -> Array:
        out = self.job.backend.xp.empty((len(self.index.order), width), self.job.dtype)
        self.job.map(lambda part: out.__setitem__(part, make(part)), pieces(len(out), chunk_size(self.job)))
        return out

    def values(self) -> Array:
        """The problem's columns, in the same order."""
        job, columns, order = self.job, self.problem.columns.uploaded(self.job.backend), self.index.order
        return self._filled(columns.width, lambda part: columns.take(job.backend, order[part], job.dtype))

    def _tasks(self, wanted: Array | None) -> tuple[list[slice], Callable[[slice], _Visit]]:
        """Ranges of blocks, and what each visits. That is kept only where every row is wanted."""
        job, problem, where = self.job, self.problem, self.problem.where
        count, blocks = self._nodes(where, wanted) if isinstance(where, Grid) else self._points(where, wanted)
        sites = problem.sites if wanted is None else problem.sites.at(where)

        def visit(part: slice) -> _Visit:
            key = self._key, part.start, part.stop
            flat, rows, low, high = sites.keep(key, lambda: blocks(part))
            runs = sites.keep((key, self.rule), lambda: self.index.search(job, low, high, self.rule)[0])
            return flat, rows, runs

        return pieces(count, _blocks_per_task(job, problem, count)), visit

    def prepare(self) -> None:
        parts, visit = self._tasks(None)
        self.job.map(lambda part: self.problem.sites.room and len(visit(part)), parts)

    def run(self, sink: Sink, wanted: Array | None = None) -> None:
        job, problem, embedding = self.job, self.problem, self.embedding
        values, rate, (parts, visit) = self.values(), pair_rate(job, problem), self._tasks(wanted)
        labels = None if problem.labels is None else job.backend.upload(problem.labels[0])

        def task(part: slice) -> None:
            flat, rows, runs = visit(part)
            for some, their_runs in self._calls(runs, rate):
                own = slice(some.start * BLOCK, some.stop * BLOCK)
                partial = job.backend.reduce(
                    embedding.program,
                    embedding.parameters,
                    rows[own],
                    self.samples,
                    values,
                    shifted=embedding.program.formula.depth is not None,
                    moments=problem.moments,
                    labels=None if labels is None else (labels[flat[own]], self.index.tree.labels),
                    runs=their_runs,
                )
                sink(flat[own], partial)
                job.advance((some.stop - some.start) / parts[-1].stop)

        job.map(task, parts)

    def _calls(self, runs: Runs, rate: float) -> list[tuple[slice, Runs]]:
        """Ranges of blocks, none so long that Ctrl-C has to wait. A device cuts its launches short itself."""
        backend = self.job.backend
        if not backend.on_host:
            return [(slice(0, len(runs.offsets) - 1), runs)]
        calls = np.cumsum(runs.counts()) * (BLOCK / rate / backend.pace.tile_seconds) // 1
        cuts = [0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), len(calls)]
        return [(some, runs.part(some)) for some in map(slice, cuts, cuts[1:])]

    def _nodes(self, grid: Grid, wanted: Array | None) -> tuple[int, _Blocks]:
        xp, dim, axes = self.job.backend.xp, grid.ndim, axes_of(self.job.backend, grid)
        sides = block_sides(grid, self.index.bandwidths)
        lattice = [-(-n // side) for n, side in zip(grid.shape, sides, strict=True)]
        chosen = None if wanted is None else xp.flatnonzero(any_per_block(wanted, sides, xp))

        def blocks(part: slice) -> tuple[Array, Array, Array, Array]:
            numbers = unravelled(
                xp.arange(part.start, part.stop) if chosen is None else chosen[part], lattice
            )
            count, flat = part.stop - part.start, 0
            rows = xp.empty((count, *sides, self.embedding.program.features), self.job.dtype)
            low, high = xp.empty((2, count, dim), np.float64)
            for axis, (number, side, nodes) in enumerate(zip(numbers, sides, axes, strict=True)):
                shape = (count, *(side if a == axis else 1 for a in range(dim)))
                # A block that overhangs the grid's edge repeats the nodes at the edge.
                along = xp.minimum(number[:, None] * side + xp.arange(side), len(nodes) - 1)
                flat, coordinates = flat * len(nodes) + along.reshape(shape), nodes.take(along)
                low[:, axis], high[:, axis] = coordinates[:, 0], coordinates[:, -1]
                features = self.embedding.pack_axis(coordinates.ravel(), axis)
                for i in range(features.shape[1]):
                    rows[..., i * dim + axis] = features[:, i].reshape(shape)
            return xp.ravel(flat), rows.reshape(-1, rows.shape[-1]), low, high

        return math.prod(lattice) if chosen is None else len(chosen), blocks

    def _points(self, points: Where, wanted: Array | None) -> tuple[int, _Blocks]:
        job, backend, sites = self.job, self.job.backend, self.problem.sites

        def in_order() -> tuple[Array, Array, Array | None]:
            """The wanted points, their order, and their rows unless they are all."""
            some = None if wanted is None else backend.xp.flatnonzero(wanted)
            given, units = gathered(job, points, some), self.index.bandwidths
            box = sites.row_box if some is None else None
            return given, spatial_order(job, given, units, box) if len(given) else some, some

        given, order, rows = sites.keep((self._key, "order"), in_order) if wanted is None else in_order()

        def blocks(part: slice) -> tuple[Array, Array, Array, Array]:
            flat = order[part.start * BLOCK : part.stop * BLOCK]
            some = given[flat].astype(np.float64)
            return (
                flat if rows is None else rows[flat],
                self.embedding.pack(some),
                *backend.boxed(some, BLOCK),
            )

        return -(-len(order) // BLOCK), blocks
