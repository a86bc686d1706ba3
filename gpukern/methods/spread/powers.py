"""Inverse distances on a grid, as Gaussians on ladders and a near field.

1 / r ** p is the integral of σ ** -p exp(-r² / 2σ²) over log σ, times a constant. The trapezoid rule turns
that into positive Gaussians of widths in a fixed ratio, to a relative error. Those from some width on are
summed on ladders. The narrower ones add up to a compact kernel, which holds the pole, and is stamped or
summed nearby.

Distances are in the kernel's own lengths.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev

from gpukern import costs
from gpukern.backends.tree import LEAF
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import fetched
from gpukern.geometry.grid import Grid
from gpukern.kernels.inverse import NearInverseDistance, least_distance
from gpukern.methods import nearby
from gpukern.methods.lattice import stamp
from gpukern.methods.lattice.ladder import Ladder, Rungs
from gpukern.methods.spread.design import Design, LatticeLayer, NearField

#: The share of ``tol`` that each of the mixture's errors has. Three meet at one distance; lattices get the
#: rest.
_SHARE = 0.1
#: Of the widths that are tried for the first rung, so many make a halving.
_TRIED = 3
#: A ladder ends where the samples in its reach would make its first lattice so many times as large as the
#: grid alone does, and larger than so many points. The wider Gaussians get a ladder of their own.
_GROWTH, _SMALL_LATTICE = 1.5, 1 << 18
#: A ladder's unit of length over its widest Gaussian. The kernel it is made for falls by e over that unit.
_LADDER_UNIT = 100
#: Float32 serves these powers, this tolerance and samples of this share of the greatest weight. At lower
#: powers a sample could not outweigh the others at its own place, and at higher ones far weights would
#: vanish.
_FLOAT32_POWERS, _FLOAT32_TOL, _FLOAT32_WEIGHT = (1, 4), 1e-5, 1e-9
#: The samples from which it is judged how many are near the grid.
_PROBES = 1000


@dataclass(frozen=True)
class PowerMixture:
    """Gaussians whose sum is 1 / r ** ``power``, to a relative ``error``."""

    power: float
    error: float

    def _shares(self, logs: np.ndarray, step: float) -> np.ndarray:
        """The share of the kernel that a Gaussian has at exp(``logs``) of its widths."""
        half, squares = self.power / 2, np.exp(2 * logs) / 2
        return 2 * step * np.exp(half * (2 * logs - math.log(2)) - squares - math.lgamma(half))

    @functools.cached_property
    def step(self) -> float:
        """The logarithm of the widths' ratio. The rule errs by the integrand's spectrum at 2π / step."""
        logs, step = np.arange(-45 / self.power, 4, 0.02), 0.6
        shares = self._shares(logs, 0.02)
        while 2 * abs(np.sum(shares * np.exp(2j * math.pi / step * logs))) > self.error:
            step *= 0.98
        return step

    @functools.cached_property
    def reach(self) -> float:
        """In a Gaussian's widths: the distance beyond which it and all narrower ones are negligible."""
        logs = np.arange(0, 3, 0.005)
        shares = self._shares(logs[:, None] + self.step * np.arange(8), self.step).sum(axis=1)
        return math.exp(logs[np.flatnonzero(shares > self.error)[-1] + 1])

    @property
    def near_radius(self) -> float:
        """In the widths of the first Gaussian that is not in the near field."""
        return self.reach * math.exp(-self.step)

    def components(self, first: float, farthest: float) -> tuple[np.ndarray, np.ndarray]:
        """Widths from ``first`` on, and weights. The last stands for all wider ones, which are level."""
        power, step = self.power, self.step
        rest, height = -1 / math.expm1(-power * step), 2 * step / 2 ** (power / 2) / math.gamma(power / 2)
        widest = farthest * (height * rest / 2 / self.error) ** (1 / (power + 2))
        widths = first * np.exp(step * np.arange(max(math.ceil(math.log(widest / first) / step), 0) + 1))
        weights = height * widths**-power
        weights[-1] *= rest
        return widths, weights

    @functools.cached_property
    def series(self) -> tuple[float, ...]:
        """For `NearInverseDistance`. Each length of series is compiled, so there are few."""
        r, (widths, weights) = (1 + chebyshev.chebpts1(256)) / 2, self.components(1 / self.near_radius, 10)
        wanted = 1 - r ** (self.power // 1) * (np.exp(-0.5 * (r[:, None] / widths) ** 2) @ weights)
        for terms in range(8, 65, 4):
            basis = chebyshev.chebvander(2 * r - 1, terms - 1) * (1 - r)[:, None]
            series = np.linalg.lstsq(basis, wanted)[0]
            if np.abs(basis @ series - wanted).max() <= 2 * self.error:
                break
        return tuple(series.tolist())


_mixture = functools.lru_cache(16)(PowerMixture)


def obstacle(problem: Problem) -> str | None:
    if not isinstance(problem.where, Grid) or problem.labels is not None or problem.moments:
        return "it serves inverse distances only as a mean on a grid"
    if problem.dim > 3:
        return "it serves at most 3 dimensions"
    if _least_width(problem) >= _widest_first(problem):
        return "the grid is too small, beside its coordinates, for a lattice"
    return None


def _widest_first(problem: Problem) -> float:
    return float((np.ptp(problem.sites.row_box, axis=0) / problem.bandwidths).max()) / 8


def _least_width(problem: Problem) -> float:
    """Below this a lattice's coordinates lose ``tol``, or the kernel's floor is felt."""
    law, eps = problem.traits.power_law, float(np.finfo(np.float64).eps)
    assert law is not None
    offset = float((np.abs(problem.sites.row_box) / law.lengths).max())
    return max(8 * _widest_first(problem) * eps * 12 / problem.tol, offset * eps * 1e5, law.least * 1e3)


class _Split:
    """The designs for one problem, which differ in the width at which the ladders take over."""

    def __init__(self, job: Job, problem: Problem) -> None:
        assert problem.traits.power_law is not None
        self.problem, self.law = problem, problem.traits.power_law
        is_modest = _FLOAT32_POWERS[0] <= self.law.power <= _FLOAT32_POWERS[1]
        in_float32 = is_modest and problem.tol >= _FLOAT32_TOL and problem.columns.lightest >= _FLOAT32_WEIGHT
        self.job = job.part(1.0, dtype=np.dtype(np.float32 if in_float32 else np.float64))
        self.mixture, self.lengths = _mixture(self.law.power, problem.tol * _SHARE), problem.bandwidths
        self.rows, self.samples = problem.sites.row_box / self.lengths, problem.sites.box / self.lengths
        self.diameter = float(np.linalg.norm(np.ptp(np.vstack([self.rows, self.samples]), axis=0)))
        #: No sample is nearer to a row than this.
        self.gap = float(np.maximum(self.rows[0] - self.samples[1], self.samples[0] - self.rows[1]).max())
        probes = fetched(job.backend, problem.samples[:: len(problem.samples) // _PROBES + 1]) / self.lengths
        self.probe_gaps = np.maximum(self.rows[0] - probes, probes - self.rows[1]).max(axis=1)

    def best(self) -> Design:
        """Make the lattices finer, and so the near field smaller, while that may save time."""
        job, problem, cells = self.job, self.problem, np.array(self.problem.where.resolution) / self.lengths
        # Some of the near fields just fill a stamp, whose radius is 4, 8, 16 or 32 cells.
        first = float(cells[cells > 0].min()) * (1 - 1e-9) / self.mixture.near_radius
        first *= 2 ** (math.floor(_TRIED * math.log2(_widest_first(problem) / first)) / _TRIED)
        designs: list[tuple[tuple[int, float], Design]] = []
        while not designs or first > _least_width(problem):
            bare = Design(list(self._ladders(first)), [], 0.0)
            if designs and bare.rank(job, problem) > min(rank for rank, _ in designs):
                break
            if (radius := first * self.mixture.near_radius) < self.gap:
                designs.append((bare.rank(job, problem), bare))
                break
            options = [bare._replace(near=[self._near_field(radius)])]
            options += [bare._replace(layers=[*bare.layers, own]) for own in self._stamps(radius)]
            designs += [(design.rank(job, problem), design) for design in options]
            first /= 2 ** (1 / _TRIED)
        return min(designs, key=lambda ranked: ranked[0])[1]

    def _ladders(self, first: float) -> Iterator[LatticeLayer]:
        """Each takes only the samples within the reach of its widest Gaussian."""
        mixture, problem = self.mixture, self.problem
        widths, weights = mixture.components(first, self.diameter)
        reaches = np.minimum(mixture.reach * widths, self.diameter)[:, None]
        low = np.clip(self.samples[0], self.rows[0] - reaches, self.rows[0])
        sides = np.clip(self.samples[1], self.rows[1], self.rows[1] + reaches) - low
        start = int(np.searchsorted(reaches[:, 0], self.gap))
        while start < len(widths):
            # A lattice has about two points to a width, and a stencil's 16 beyond its box.
            points = (2 * sides[start:] / widths[start] + 16).prod(axis=1)
            stop = start + int(np.count_nonzero(points <= max(_GROWTH * points[0], _SMALL_LATTICE)))
            unit = _LADDER_UNIT * widths[stop - 1]
            rungs = Rungs.of(
                widths[start:stop] / unit, weights[start:stop], problem.tol * (1 - 3 * _SHARE), problem.dim
            )
            # The higher the power, the more of the kernel lies in a Gaussian's tails. They have room for 2.
            more = 2 * max(mixture.power - 2, 0)
            yield LatticeLayer.made(
                self.job,
                problem,
                self.law.height * float(weights[start]),
                Ladder,
                lengths=self.lengths * unit,
                rungs=rungs._replace(tails=np.sqrt(rungs.tails**2 + more)),
                reach=float(reaches[stop - 1, 0] / unit),
            )
            start = stop

    def _stamps(self, radius: float) -> Iterator[LatticeLayer]:
        """The near field as a stamp, where one keeps ``tol``. Its polynomial has only float32's digits.

        It takes the nodes as evenly spaced, which they are only to their rounding. That must be slight even
        where a sample is so near a node that it outweighs all the others.
        """
        job, problem, law = self.job, self.problem, self.law
        nearest = radius * (problem.columns.lightest / len(problem.samples)) ** (1 / law.power)
        is_even = np.abs(self.rows).max() * np.finfo(np.float64).eps < problem.tol * nearest
        if (
            job.dtype == np.float32
            and is_even
            and (stencil := stamp.stencil_for(problem, self.lengths * radius))
        ):
            terms = tuple(chebyshev.cheb2poly(self.mixture.series).tolist())
            stencil = stencil._replace(power=law.power, least=self._near_kernel(radius).least)
            weight = law.height * radius**-law.power
            yield LatticeLayer.made(
                job, problem, weight, stamp.Stamp, stencil=stencil, polynomial=lambda: terms
            )

    def _near_field(self, radius: float) -> NearField:
        """On a grid, each sample meets the same number of nodes, however the samples cluster."""
        job, problem = self.job, self.problem
        kernel, grid = self._near_kernel(radius), problem.where
        sides = np.array(nearby.block_sides(grid, self.lengths))
        blocks, count = -(-np.array(grid.shape) // sides), len(problem.samples)
        # A block visits whole leaves, which adds a rim of about one leaf.
        leaf = np.ptp(self.samples, axis=0) * min(LEAF / count, 1) ** (1 / problem.dim)
        cells = np.maximum(np.array(grid.resolution) / self.lengths, 1e-100)
        met = np.minimum(1 + (2 * radius + leaf) / (cells * sides), blocks).prod()
        visited = count * np.mean(self.probe_gaps <= radius) * met / blocks.prod()
        own = replace(problem, kernel=kernel)
        each = float(nearby.block_seconds(job, own, visited, self._pair_rate))
        adding = problem.rows * problem.sums * costs.NEAR_FIELD_PASSES / job.backend.pace.elements
        seconds = nearby.preparation_seconds(job, own) + (each * blocks.prod() + adding) / job.threads
        return NearField(
            self.law.height * radius**-self.law.power, 1.0, lambda: kernel, float(seconds), job.dtype
        )

    def _near_kernel(self, radius: float) -> NearInverseDistance:
        law, widths = self.law, tuple((self.lengths * radius).tolist())
        least = max(law.least / radius, least_distance(law.power, self.job.dtype == np.float32))
        return NearInverseDistance(bandwidth=widths, power=law.power, least=least, series=self.mixture.series)

    @functools.cached_property
    def _pair_rate(self) -> float:
        return nearby.pair_rate(self.job, replace(self.problem, kernel=self._near_kernel(1.0)))


def design_for(job: Job, problem: Problem) -> Design:
    return problem.sites.note(("spread", problem.key(job)), lambda: _Split(job, problem).best())
