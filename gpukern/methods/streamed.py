"""The spread method for samples that come in batches: one lattice takes them all, and is carried once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import box_of
from gpukern.geometry.grid import Grid
from gpukern.kernels.stationary import Gaussian
from gpukern.methods import repair, spread
from gpukern.methods.lattice.convolution import Convolution


class _Filled(Convolution):
    """A convolution whose samples are on the lattice already."""

    lattice: Array

    def _scatter(self, share: float) -> Array:
        return self.lattice


class Streamed:
    """For at most ``count`` samples within ``box``, in batches that are scaled as ``first`` is."""

    def __init__(self, job: Job, first: Problem, grid: Grid, box: np.ndarray, count: int) -> None:
        self.job, self.grid, self.box = job, grid, box
        self.first = self._boxed(first)
        self.plan: Convolution | None = None
        if isinstance(first.kernel, Gaussian) and spread.obstacle(self.first, grid) is None:
            self.bandwidths = first.kernel.bandwidths(first.dim)
            reach = math.sqrt(spread._SERVED**2 + 2 * math.log(4 * count / first.tol))
            plan = Convolution.best(job, self.first, grid, self.bandwidths, reach)
            total = 8 * first.columns.width * math.prod(plan.source.shape)
            self.plan = plan if plan.estimate.memory + total <= job.memory else None

    def _boxed(self, problem: Problem) -> Problem:
        """Batches that claim the same box get the same lattice."""
        problem = dataclasses.replace(problem)
        problem.__dict__["box"] = self.box
        return problem

    def run(self, batches: Iterable[Problem], sink: Sink, wanted: np.ndarray | None) -> np.ndarray:
        """Give ``sink`` the sums, if there is a ``plan``. Returns a mask of the nodes too weak to trust."""
        assert self.plan is not None
        job, rest = self.job, (self.grid, box_of(self.grid), self.bandwidths, self.plan.footprint)
        total = job.backend.xp.zeros((self.first.columns.width, *self.plan.source.shape), np.float64)
        for batch in batches:
            total += Convolution(job, self._boxed(batch), *rest)._scatter(0.0)
        filled, screen = _Filled(job, self.first, *rest), repair.Screen(job, self.grid, sink, wanted)
        filled.lattice = total.astype(job.dtype)

        def emit(index: Any, sums: list[Array] | None) -> None:
            screen(index, None if sums is None else Partial(sums), math.exp(-(spread._SERVED**2) / 2))

        filled.run(emit, wanted, 0.0)
        return screen.weak
