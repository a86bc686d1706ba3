"""Rows whose sums came out too small to trust are marked, and computed again in the log form."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import BLOCK, Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile
from gpukern.methods import budget, direct, flattening, nearby, regional
from gpukern.methods.census import census
from gpukern.methods.index import index_of
from gpukern.methods.lattice import far
from gpukern.methods.protocol import Estimate


class Screen:
    """Passes sums on to ``sink``, and remembers the wanted rows whose mass is below a least value."""

    def __init__(self, job: Job, problem: Problem, sink: Sink, wanted: Array | None) -> None:
        self.job, self.problem, self.sink, self.wanted = job, problem, sink, wanted
        #: ``suspect`` is whether any row may be ``weak``.
        self.weak, self.suspect = job.backend.xp.zeros(shape_of(problem.where), bool), False

    def skips(self, tile: Tile) -> bool:
        """Whether no row there is wanted. Waiting for a device to answer would take longer than the tile."""
        return self.wanted is not None and self.job.backend.on_host and not self.wanted[tile].any()

    def __call__(self, index: Any, partial: Partial | None, least: Any) -> None:
        """The host looks at the sums, to save itself work. A device is asked only once, in `repair`."""
        weak: Any = True
        looking = self.job.backend.on_host
        if partial is not None:
            if looking and float(partial.sums[0].min()) >= np.max(least):
                self.sink(index, partial)
                return
            weak = ~(partial.sums[0] >= least)
            if not (looking and weak.all()):
                self.sink(index, partial)
        weak = weak if self.wanted is None else weak & self.wanted[index]
        if not looking or np.any(weak):
            self.weak[index], self.suspect = weak, True

    def repair(self, share: float) -> None:
        job, problem = self.job.part(share), self.problem
        if not (self.suspect and (count := int(job.backend.xp.count_nonzero(self.weak)))):
            return
        brute = direct.estimate(job, problem).seconds * count / self.weak.size
        division, method = None, flattening.adapted(_Repair(), problem)
        if brute > nearby.preparation_seconds(job, problem) / 2:
            division = budget.divide(method, job, problem)
        if division is None:
            direct.run(job, problem, self.sink, self.weak)
        else:
            budget.run(method, job, problem, self.sink, self.weak, division)


def _has_far_field(problem: Problem) -> bool:
    return isinstance(problem.where, Grid) and problem.traits.gaussians is not None and problem.dim <= 3


class _Repair:
    """The nearby method, or the far field where that is quicker."""

    obstacle = staticmethod(nearby.obstacle)
    prepare = staticmethod(nearby.prepare)

    @staticmethod
    def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
        """Only its memory is used. Regions would bring that within the budget."""
        memory = nearby.memory(job, problem)
        return Estimate(0.0, min(memory, job.memory) if regional.serves(job, problem) else memory, (), 1)

    @staticmethod
    def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
        assert wanted is not None
        job, problem = regional.thinned(job, problem, wanted)
        whole, index = nearby.memory(job, problem) <= job.memory, None
        if _has_far_field(problem):
            batches = 1 if whole else far.batches_for(job, problem)
            index = index_of(job, far.batch_of(problem, 0, batches))
            if fields := far.fields(job, problem, index, batches, wanted):
                del index
                far.run(job, fields, sink, wanted)
                return
        if whole:
            nearby.Nearby(job, problem, index or index_of(job, problem)).run(sink, wanted)
        else:
            del index
            regional.Regional(nearby).run(job, problem, sink, wanted)


def added_to(
    estimate: Estimate, job: Job, problem: Problem, within: np.ndarray | None, served: float
) -> Estimate:
    """An estimate with the repair of the rows that are more than ``served`` bandwidths from any sample."""
    taken, rows = census(job, problem), problem.rows
    weak = taken.wanted(within) & (taken.nearest > served)
    seconds, memory = 0.0, estimate.memory + rows
    if weak.any():
        each = nearby.block_seconds(job, problem, nearby.visits(job, problem))
        seconds = (each * weak).mean() * math.ceil(rows / BLOCK) / job.threads
        by_lattice, over = math.inf, nearby.memory(job, problem) - job.memory
        if _has_far_field(problem):
            nodes, distance = weak.mean() * rows, taken.nearest[weak].max()
            batches = far.batches_for(job, problem) if over > 0 else 1
            by_lattice = far.seconds(job, problem, nodes, distance, each[weak].mean(), batches)
        if over > 0 and memory <= job.memory and seconds < by_lattice:
            seconds += regional.extra_seconds(job, problem, over)
        else:
            seconds = min(seconds, by_lattice)
        seconds += nearby.preparation_seconds(job, problem)
        memory = max(memory, min(job.memory + over, job.memory))
    return estimate._replace(seconds=estimate.seconds + seconds, memory=memory)
