"""The direct method: every sample at every row."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.embedding import ArrayRows, Embedding, Rows, central_point
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem, Reduction
from gpukern.engine.result import Sink
from gpukern.grid.grid import Grid, Nodes

#: Where sums are wanted: a grid, or an (M, d) array of points.
Where = Grid | Array


class Estimate(NamedTuple):
    """What a method expects a job to take."""

    seconds: float
    memory: int
    tile: tuple[int, ...]
    tiles: int


def rows_of(where: Where) -> Rows:
    return Nodes(where) if isinstance(where, Grid) else ArrayRows(where)


def reduction(
    job: Job, problem: Problem, where: Where, *, shifted: bool = False, split: bool = False
) -> Reduction:
    """On a grid, differences are split, because the contract holds there however narrow the kernel."""
    if isinstance(where, Grid):
        centre, split = np.mean(where.bounds, axis=1), True
    else:
        centre = central_point(job.backend, problem.samples)
    embedding = Embedding(job.backend, problem.kernel, job.dtype, centre, split=split)
    return Reduction(job, problem, embedding, shifted=shifted)


def obstacle(problem: Problem, where: Where) -> str | None:
    return None


def estimate(job: Job, problem: Problem, where: Where) -> Estimate:
    count = len(rows_of(where))
    tiling = reduction(job, problem, where).tiling(count)
    tiles = math.ceil(count / tiling.rows) * math.ceil(len(problem.samples) / tiling.samples)
    return Estimate(tiling.seconds, tiling.memory, (tiling.rows, tiling.samples), tiles)


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    reduction(job, problem, where).run(rows_of(where), sink)
