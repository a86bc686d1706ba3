"""Rows whose sums came out too small to trust are marked, and computed again in the log form."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import BLOCK, Partial
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where, rows_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.kernels.stationary import Gaussian
from gpukern.methods import budget, direct, nearby
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex
from gpukern.methods.lattice import far
from gpukern.methods.protocol import Estimate


class Screen:
    """Passes sums on to ``sink``, and remembers the wanted rows whose mass is below a least value."""

    def __init__(self, job: Job, where: Where, sink: Sink, wanted: np.ndarray | None) -> None:
        self.job, self.where, self.sink, self.wanted = job, where, sink, wanted
        self.weak, self.found = np.zeros(shape_of(where), bool), False

    def __call__(self, index: Any, partial: Partial | None, least: Any) -> None:
        weak: Any = True
        if partial is not None:
            if isinstance(least, float) and float(partial.sums[0].min()) >= least:
                self.sink(index, partial)
                return
            weak = ~self.job.backend.to_host(partial.sums[0] >= least)
            if not weak.all():
                self.sink(index, partial)
        weak = weak if self.wanted is None else weak & self.wanted[index]
        if np.any(weak):
            self.weak[index], self.found = weak, True

    def repair(self, problem: Problem, share: float) -> None:
        if not self.found:
            return
        job = dataclasses.replace(self.job, share=self.job.share * share)
        count = np.count_nonzero(self.weak)
        brute = direct.estimate(job, problem, self.where).seconds * count / self.weak.size
        division = None
        if brute > nearby.preparation_seconds(job, problem) / 2:
            division = budget.divide(_Repair(), job, problem, self.where)
        if division is None:
            direct.run(job, problem, self.where, self.sink, self.weak)
        else:
            budget.run(_Repair(), job, problem, self.where, self.sink, self.weak, division)


def _has_far_field(problem: Problem, where: Where) -> bool:
    return isinstance(where, Grid) and isinstance(problem.kernel, Gaussian) and problem.dim <= 3


class _Repair:
    obstacle = staticmethod(nearby.obstacle)
    estimate = staticmethod(nearby.estimate)

    @staticmethod
    def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
        assert wanted is not None
        index = SampleIndex(job, problem)
        field = far.plan(job, problem, where, index, wanted) if _has_far_field(problem, where) else None
        if field is None:
            nearby.Nearby(job, problem, index).run(where, sink, wanted)
        else:
            field.run(sink)


def added_to(
    estimate: Estimate, job: Job, problem: Problem, where: Where, within: np.ndarray | None, served: float
) -> Estimate:
    """An estimate with the repair of the rows that are more than ``served`` bandwidths from any sample."""
    taken, rows = census(job, problem, where), len(rows_of(where))
    weak = taken.wanted(within) & (taken.nearest > served)
    seconds = 0.0
    if weak.any():
        each = nearby.block_seconds(job, problem, nearby.visits(job, problem, where))
        seconds = (each * weak).mean() * math.ceil(rows / BLOCK) / job.threads
        if _has_far_field(problem, where):
            seconds = min(
                seconds,
                far.seconds(
                    job, problem, where, weak.mean() * rows, taken.nearest[weak].max(), each[weak].mean()
                ),
            )
        seconds += nearby.preparation_seconds(job, problem)
    return estimate._replace(seconds=estimate.seconds + seconds, memory=estimate.memory + rows)
