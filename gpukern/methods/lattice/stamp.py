"""A compact kernel's sums on a grid, by *stamping* it around each sample, straight onto the nodes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpukern.backends.protocol import Array, RadialStencil
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.geometry.grid import Grid
from gpukern.methods.lattice.convolution import Reader
from gpukern.methods.lattice.footprint import WIDEST
from gpukern.methods.lattice.scatter import Lattice, Scatter
from gpukern.methods.protocol import Estimate
from gpukern.sizes import round_up


def stencil_for(problem: Problem, radii: np.ndarray) -> RadialStencil | None:
    """One for a kernel that ends at these radii, as yet with no polynomial; None if it would be too wide."""
    if not isinstance(problem.where, Grid) or problem.moments or min(problem.where.shape) == 1:
        return None
    scales = np.array(problem.where.resolution) / radii
    width = round_up(2 / scales.min(), 8)
    return RadialStencil(width, tuple(scales.tolist()), ()) if width <= WIDEST else None


class Stamp:
    """It has a `Convolution`'s steps. Its lattice is the nodes themselves, with a stencil's width around."""

    def __init__(
        self, job: Job, problem: Problem, stencil: RadialStencil, polynomial: Callable[[], tuple[float, ...]]
    ) -> None:
        self.job, self.problem, self.stencil, self._polynomial = job, problem, stencil, polynomial
        (low, high), box, step = problem.sites.row_box, problem.sites.box, np.array(problem.where.resolution)
        margin, shape = stencil.width // 2 * step, tuple(n + 2 * stencil.width for n in problem.where.shape)
        partial = bool((box[0] < low - margin).any() or (box[1] > high + margin).any())
        self.source = Lattice(low - 2 * margin, step, shape, partial)
        self._scatter = Scatter(job, problem, self.source, stencil)
        self.held = problem.columns.width * math.prod(shape) * job.dtype.itemsize
        self.estimate = Estimate(self._scatter.seconds, self._scatter.memory, (), 0)

    def prepare(self) -> None:
        self._scatter.prepare()

    def scatter(self, share: float) -> Array:
        stencil = self.stencil._replace(polynomial=self._polynomial())
        return Scatter(self.job, self.problem, self.source, stencil).run(share)

    def reader(self, lattice: Array) -> Reader:
        nodes = lattice[:, *[slice(self.stencil.width, None)] * self.problem.dim]
        return lambda tile, _: iter([(tile, list(nodes[:, *tile]))])
