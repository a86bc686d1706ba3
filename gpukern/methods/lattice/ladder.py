"""Many Gaussians of one shape for the price of about two, by a *ladder* of lattices.

Each Gaussian has a *rung*: a lattice that holds the samples blurred by half its variance. Only the first
is scattered. Each of the others is carried from the one before, by the Gaussian that makes up the difference.
On the way back each rung adds its own to what it is given, and the same steps supply the other halves. Every
weight is positive, so errors are relative, as in `footprint`.

Lengths are in those of a Matérn kernel's argument a, over which it falls by at most a factor of e. So a
step of variance d matters out to d, plus some of its standard deviations.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Stencil, Taps
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.kernels.stationary import LN2
from gpukern.methods.lattice.convolution import Convolution, Reader
from gpukern.methods.lattice.footprint import WIDEST, Footprint, Quadrature
from gpukern.methods.lattice.scatter import Lattice
from gpukern.methods.protocol import Estimate
from gpukern.sizes import pieces, round_up

#: A pass is shared among threads in parts of at least this many lattice points.
_LEAST_PART = 1 << 19


class Rungs(NamedTuple):
    """For each Gaussian: its rung's variance and spacing, how far out it is summed, and its weight."""

    variances: np.ndarray
    spacings: np.ndarray
    tails: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, widths: np.ndarray, weights: np.ndarray, tol: float, dim: int) -> Rungs:
        variances = widths**2 / 2
        # A rung's sums are over the product of what it holds and the next step, or else its own other half.
        steps = np.minimum(np.diff(variances, append=np.inf), variances)
        spacings, tails = _quadratures(tol, dim, len(widths))
        return cls(variances, spacings * np.sqrt(variances * steps / (variances + steps)), tails, weights)

    def footprint(self) -> Footprint | None:
        """The first rung's, in its Gaussian's widths, unless no stencil is wide enough."""
        width, tail = math.sqrt(2 * self.variances[0]), float(self.tails[0]) * math.sqrt(2)
        spacing = float(self.spacings[0]) / width
        points = round_up((width + tail) / spacing, 8)
        if points > WIDEST:
            return None
        return Footprint(Stencil(points, spacing**2 / LN2), spacing, 0.5, width, tail)


@functools.lru_cache(256)
def _quadratures(tol: float, dim: int, count: int) -> np.ndarray:
    """Rung k is crossed twice, and has 1 / ((k + 1) (k + 2)) of ``tol``: the fine ones cost most."""
    return np.transpose([Quadrature.within(tol, 2 * dim * (k + 1) * (k + 2), False) for k in range(count)])


class Ladder(Convolution):
    """The sum of the ``rungs``' Gaussians over the first one's weight, for pairs within ``reach``."""

    def __init__(self, job: Job, problem: Problem, lengths: np.ndarray, rungs: Rungs, reach: float) -> None:
        boxes, footprint = np.array([problem.sites.box, problem.sites.row_box]), rungs.footprint()
        assert footprint is not None
        reached = boxes[::-1] + np.array([[-reach], [reach]]) * lengths
        inner = np.clip(reached, boxes[:, :1], boxes[:, 1:])
        low, high = inner[:, 0].min(axis=0), inner[:, 1].max(axis=0)
        margins = np.ceil(rungs.tails * np.sqrt(rungs.variances) / rungs.spacings)[:, None]
        margins[0] = footprint.stencil.width // 2
        self.rungs, self._steps = rungs, rungs.spacings[:, None] * lengths
        self._shapes = np.floor((high - low) / self._steps) + 2 * margins + 2
        # Counted from `low`, so that a large offset takes none of their digits.
        self._origins = -margins * self._steps
        origin, shape = low + self._origins[0], tuple(map(int, self._shapes[0]))
        first = Lattice(origin, self._steps[0], shape, bool((inner != boxes).any()))
        super().__init__(job, problem, lengths * footprint.reach, footprint, first)

    @functools.cached_property
    def estimate(self) -> Estimate:
        job, rungs, own, size = self.job, self.rungs, self._estimate(), self.job.dtype.itemsize
        pace, dim, points = job.backend.pace, self.problem.dim, self._shapes.prod(axis=1)
        taps = 2 * rungs.tails[1:] * np.sqrt(np.diff(rungs.variances)) / rungs.spacings[:-1]
        passed = self.problem.columns.width * dim * (points[:-1] + points[1:]) * size / 4
        work = passed * ((taps + BLOCK / dim) / pace.products + 1 / pace.elements)
        threads = np.clip(self.problem.columns.width * points[1:] // _LEAST_PART, 1, job.threads)
        seconds = float((work / threads).sum()) + 3 * dim * len(taps) * costs.CALL
        memory = int(self.problem.columns.width * size * (points.sum() + min(dim - 1, 2) * points[0]))
        return own._replace(seconds=own.seconds + seconds, memory=max(own.memory, memory))

    def reader(self, lattice: Array) -> Reader:
        rungs, lattices = self.rungs, [lattice]
        for rung in range(1, len(rungs.weights)):
            lattices.append(self._step(lattices[-1], rung - 1, rung))
        for rung in range(len(lattices) - 1, 0, -1):
            self._step(lattices.pop(), rung, rung - 1, lattices[-1])
        return super().reader(lattice)

    def _step(self, lattice: Array, source: int, target: int, onto: Array | None = None) -> Array:
        """On the way out a sample's peak stays 1. On the way back its mass stays as it is."""
        (variances, spacings, tails, weights), dim = self.rungs, self.problem.dim
        variance, spacing = abs(variances[target] - variances[source]), spacings[source]
        radius = (variance + tails[max(source, target)] * math.sqrt(variance)) / spacing
        factor = spacing / math.sqrt(2 * math.pi * variance)
        if onto is None:
            factor *= math.sqrt(variances[target] / variances[source])
        else:
            factor *= (weights[source] / weights[target]) ** (1 / dim)
        stride, rate = spacings[target] / spacing, spacing**2 / (2 * variance * LN2)
        # The last axis is the slowest to carry, so it goes when the others are short.
        for axis in range(dim) if onto is None else reversed(range(dim)):
            origin = (self._origins[source, axis] - self._origins[target, axis]) / self._steps[target, axis]
            nodes = range(int(self._shapes[target, axis]))
            taps = Taps(nodes, origin, 1 / stride, 0, stride, radius, rate, (factor, 0.0, 0.0))
            lattice = _carried(self.job, lattice, axis + 1, taps, None if axis else onto)
        return lattice


def _carried(job: Job, lattice: Array, axis: int, taps: Taps, onto: Array | None) -> Array:
    """One pass, on all threads."""
    count, add = len(taps.nodes), onto is not None
    shape = *lattice.shape[:axis], count, *lattice.shape[axis + 1 :]
    out = job.backend.xp.empty(shape, lattice.dtype) if onto is None else onto
    outer = math.prod(shape[:axis])
    source, target = lattice.reshape(outer, lattice.shape[axis], -1), out.reshape(outer, count, -1)
    share = max(out.size // (2 * job.threads), _LEAST_PART) if job.threads > 1 else out.size
    lines = -(-share // target.shape[2])

    def task(part: tuple[slice, slice]) -> None:
        planes, nodes = part
        job.backend.carry(source[planes], taps._replace(nodes=taps.nodes[nodes]), target[part], add=add)

    job.map(task, [(p, n) for p in pieces(outer, max(lines // count, 1)) for n in pieces(count, lines)])
    job.advance()
    return out
