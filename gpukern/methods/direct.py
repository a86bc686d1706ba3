"""The direct method: every sample at every row."""

from __future__ import annotations

import math

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.reduction import Reduction
from gpukern.engine.result import Sink
from gpukern.engine.rows import central_point, module_of
from gpukern.geometry.grid import Grid
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces


def reduction(job: Job, problem: Problem, *, shifted: bool = False, split: bool = False) -> Reduction:
    """On a grid, differences are always split: a line of nodes shares most of them."""
    if isinstance(problem.where, Grid):
        centre, split = np.mean(problem.where.bounds, axis=1), True
    else:
        centre = problem.sites.note("centre", lambda: central_point(job.backend, problem.samples))
    box = None if split else problem.sites.box
    embedding = Embedding(
        job.backend, problem.kernel, job.dtype, centre, split=split, box=box, tol=problem.tol
    )
    return Reduction(job, problem, embedding, shifted=shifted)


def obstacle(problem: Problem) -> str | None:
    return None


def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
    tiling = reduction(job, problem).tiling(problem.rows)
    tiles = math.ceil(problem.rows / tiling.rows) * math.ceil(len(problem.samples) / tiling.samples)
    return Estimate(tiling.seconds, tiling.memory, (tiling.rows, tiling.samples), tiles)


def prepare(job: Job, problem: Problem) -> None:
    summed = reduction(job, problem)
    for part in pieces(len(problem.samples), summed.tiling(problem.rows).samples):
        summed.packed("samples", part)


def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
    xp = module_of(job.backend, wanted)
    if wanted is None or (count := int(xp.count_nonzero(wanted))) == wanted.size:
        reduction(job, problem).run(sink)
        return
    # The wanted rows' indices are listed a stretch at a time, to keep them within the budget.
    flat = wanted.reshape(-1)
    for part in pieces(len(flat), job.memory // 64):
        if len(chosen := xp.flatnonzero(flat[part]) + part.start):
            reduction(job.part(len(chosen) / count, memory=job.memory * 7 // 8), problem).run(sink, chosen)
