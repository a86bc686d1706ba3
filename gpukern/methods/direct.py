"""The direct method: every sample at every row."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem, Reduction
from gpukern.engine.result import Sink
from gpukern.engine.rows import Rows, Where, central_point, rows_of
from gpukern.geometry.grid import Grid
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces


class _Chosen:
    """Some of the rows."""

    def __init__(self, rows: Rows, index: np.ndarray) -> None:
        self.rows, self.index = rows, index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, backend: Backend, index: Any) -> Array:
        return self.rows.take(backend, self.index[index])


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


def estimate(job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Estimate:
    count = len(rows_of(where))
    tiling = reduction(job, problem, where).tiling(count)
    tiles = math.ceil(count / tiling.rows) * math.ceil(len(problem.samples) / tiling.samples)
    return Estimate(tiling.seconds, tiling.memory, (tiling.rows, tiling.samples), tiles)


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    if wanted is None or wanted.all():
        reduction(job, problem, where).run(rows_of(where), sink)
        return
    # The wanted rows' indices are listed a stretch at a time, to keep them within the budget.
    flat, count = wanted.reshape(-1), np.count_nonzero(wanted)
    for part in pieces(len(flat), job.memory // 64):
        chosen = _Chosen(rows_of(where), np.flatnonzero(flat[part]) + part.start)
        if len(chosen):
            own = dataclasses.replace(job, share=job.share * len(chosen) / count, memory=job.memory * 7 // 8)
            labels = None if problem.labels is None else (problem.labels[0][chosen.index], problem.labels[1])
            summed = reduction(own, dataclasses.replace(problem, labels=labels), where)
            summed.run(chosen, lambda index, partial: sink(chosen.index[index], partial))  # noqa: B023
