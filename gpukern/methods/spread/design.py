"""Splitting a kernel into *layers*, which are Gaussians on lattices, and *near fields*, summed nearby.

A Gaussian is one layer. A Matérn kernel, alone or times a Gaussian, is a few dozen, and a near field for
what is too narrow for a lattice. Any other summand is a near field. The splits of summands add up.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import block_boxes, halved
from gpukern.kernels.base import Kernel
from gpukern.kernels.internal import Chebyshev
from gpukern.kernels.stationary import Gaussian
from gpukern.kernels.traits import Radial, Summand
from gpukern.methods import nearby
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.lattice.footprint import SERVED, Footprint, gaussian_reach
from gpukern.methods.protocol import Estimate
from gpukern.methods.spread import mixture

#: The greatest a served. Its Gaussians are then taken out to 28 of their widths, well within float64.
_FARTHEST = 500.0
#: The reach, in its own widths, out to which a Gaussian and its repair-free sums fit float32.
_FLOAT32_REACH = 11.0
#: The near field takes in no wider Gaussian than this, or the series would lose digits at its far end.
_WIDEST_NEAR = 0.45
#: A mixture's share of ``tol``, and its series'. The lattices have the rest.
_SHARE = 0.1
#: Boxes of a grid from which the distance to the samples is bounded.
_BOXES = 1024


class Layer(NamedTuple):
    """``weight`` times a Gaussian. Its moments times ``unit`` are in the units of the kernel's own."""

    weight: float
    unit: float
    bandwidths: np.ndarray
    footprint: Footprint
    dtype: np.dtype
    estimate: Estimate
    held: int

    @classmethod
    def of(cls, c: Convolution, weight: float, unit: float = 1.0) -> Layer:
        return cls(weight, unit, c.bandwidths, c.footprint, c.job.dtype, c.estimate, c.held)

    def convolution(self, job: Job, problem: Problem) -> Convolution:
        found = Convolution(job.part(1.0, dtype=self.dtype), problem, self.bandwidths, self.footprint)
        found.estimate = self.estimate
        return found


class NearField(NamedTuple):
    """As a `Layer`, for a kernel that is made only when it is needed."""

    weight: float
    unit: float
    kernel: Callable[[], Kernel]
    seconds: float


class Design(NamedTuple):
    """A row's sums are trusted if its mass is ``least`` or more."""

    layers: list[Layer]
    near: list[NearField]
    least: float

    @property
    def is_single(self) -> bool:
        """Whether one lattice gives the sums as they are."""
        return not self.near and [layer.weight for layer in self.layers] == [1]

    def estimate(self, job: Job, problem: Problem) -> Estimate:
        layers, sums = self.layers, problem.sums * problem.rows
        seconds = sum(layer.estimate.seconds for layer in layers) + sum(f.seconds for f in self.near)
        memory = max((layer.estimate.memory - layer.held for layer in layers), default=0)
        memory += sum(layer.held for layer in layers)
        if not self.is_single:  # each layer is added to a tile's total
            seconds += len(layers) * sums * 4 / job.backend.pace.elements / job.threads
            memory += job.threads * 2 * min(total_bytes(job), 8 * sums)
        if self.near:
            memory += 8 * sums + nearby.memory(job, problem)
        tile = max(layers, key=lambda layer: layer.held).estimate.tile if layers else ()
        return Estimate(seconds, memory, tile, sum(layer.estimate.tiles for layer in layers))

    def rank(self, job: Job, problem: Problem) -> tuple[int, float]:
        estimate = self.estimate(job, problem)
        return max(estimate.memory, job.memory), estimate.seconds


def total_bytes(job: Job) -> int:
    """The most for one tile's total of several layers. More would fall out of the last cache."""
    return job.scratch(4, 16)


def of_gaussians(job: Job, problem: Problem, terms: list[tuple[float, np.ndarray]], count: int) -> Design:
    """For at most ``count`` samples. Each of ``terms`` is a weight and bandwidths."""
    reach = gaussian_reach(count, problem.tol)
    layers = [Layer.of(Convolution.best(job, problem, h, reach, problem.tol), weight) for weight, h in terms]
    return Design(layers, [], math.exp(-(SERVED**2) / 2) * sum(weight for weight, _ in terms))


def _of_mixture(job: Job, problem: Problem, summand: Summand, distance: float) -> Design:
    """For rows that all have a sample within ``distance`` of the problem's bandwidths."""
    gaussian, kernel = cast(tuple[Radial, Radial], summand.mixture)
    nu, error, count = kernel.smoothness, problem.tol * _SHARE, len(problem.samples)
    lengths, unit = kernel.bandwidths(problem.dim) / math.sqrt(2 * nu), kernel.unit / math.sqrt(2 * nu)
    spans = np.ptp(np.vstack([problem.sites.box, problem.sites.row_box]), axis=0)
    diameter, distance = (
        float(np.linalg.norm(spans / lengths)),
        distance * (problem.bandwidths / lengths).max(),
    )
    needed = min(diameter, distance + kernel.reach(problem.fall) * math.sqrt(2 * nu), _FARTHEST)
    farthest = min(1.2 ** math.ceil(math.log(max(needed, 4), 1.2)), _FARTHEST)
    widths, weights = mixture.components(nu, error, farthest)
    least = float(mixture.matern(nu, np.array(farthest))) * 4 * count / problem.tol * (farthest < diameter)
    least = summand.weight * (least + math.exp(-(SERVED**2) / 2) * (gaussian is not None))

    def layer(width: float, weight: float) -> Layer:
        # Past its own reach a Gaussian is negligible beside the whole kernel: (a/σ - σ)²/2 is the gap.
        bandwidths, reach = (
            lengths * width,
            max(min(mixture.near_radius(width, error), farthest) / width, 4.0),
        )
        if gaussian is not None:  # a pair that matters is within the reach of both factors
            bandwidths = gaussian.times(Gaussian(bandwidth=bandwidths), problem.dim).bandwidths(problem.dim)
            reach = math.hypot(reach, gaussian_reach(count, problem.tol))
        own = job if reach <= _FLOAT32_REACH else job.part(1.0, dtype=np.dtype(np.float64))
        convolution = Convolution.best(own, problem, bandwidths, reach, problem.tol * (1 - 3 * _SHARE))
        return Layer.of(convolution, summand.weight * weight, unit * width / Gaussian.unit)

    def near_field(rest: int) -> NearField:
        """Of the ``rest`` narrowest Gaussians."""
        radius = mixture.near_radius(widths[rest - 1], error)

        @functools.cache
        def make() -> Kernel:
            series = mixture.near_field(nu, widths[rest:], weights[rest:], radius, error)
            compact = Chebyshev(bandwidth=lengths * radius, series=series)
            return compact if gaussian is None else gaussian * compact

        visited = nearby.visits(job, problem, support=float((lengths * radius / problem.bandwidths).max()))
        each = costs.NEAR_FIELD_BLOCK * nearby.block_seconds(job, problem, visited).mean() / job.threads
        start = nearby.preparation_seconds(job, problem) + costs.NEAR_FIELD_FIT
        return NearField(summand.weight, unit * radius, make, start + each * math.ceil(problem.rows / BLOCK))

    # Move Gaussians from the near field to lattices, widest first, while that saves time.
    best: Design | None = None
    layers: list[Layer] = []
    for rest in range(len(widths), 0, -1):
        if widths[rest - 1] <= _WIDEST_NEAR:
            design = Design(list(layers), [near_field(rest)], least)
            if best is not None and design.rank(job, problem) >= best.rank(job, problem):
                break
            best = design
        layers.append(layer(float(widths[rest - 1]), float(weights[rest - 1])))
    assert best is not None
    return best


def _of_near_field(job: Job, problem: Problem, summand: Summand) -> Design:
    kernel = functools.reduce(operator.mul, summand.factors)
    seconds = nearby.estimate(job, dataclasses.replace(problem, kernel=kernel)).seconds
    return Design([], [NearField(summand.weight, 1.0, lambda: kernel, seconds)], 0.0)


def _distance(job: Job, problem: Problem, index: SampleIndex | None) -> float:
    """From the rows to their nearest samples: with an index, a bound for a grid. The repair mends a guess."""
    where = problem.where
    if index is None or not isinstance(where, Grid):
        farthest = float(census(job, problem).nearest.max())
        return farthest if index is None else 1.5 * farthest + 3
    sides = halved(
        where.shape, where.resolution / index.bandwidths, lambda s: math.prod(s) * _BOXES <= where.size
    )
    blocks = np.indices([-(-n // side) for n, side in zip(where.shape, sides, strict=True)])
    return float(index.distance_bound(job, *block_boxes(where, sides, blocks.reshape(where.ndim, -1))).max())


def has_mixture(problem: Problem) -> bool:
    return any(summand.mixture and summand.mixture[1] for summand in problem.traits.summands or ())


def _design(job: Job, problem: Problem, index: SampleIndex | None) -> Design:
    summands, options = problem.traits.summands or (), []
    distance = _distance(job, problem, index) if has_mixture(problem) else 0.0
    for summand in summands:
        own = [_of_near_field(job, problem, summand)] if len(summands) > 1 else []
        if summand.mixture is not None and summand.mixture[1] is not None:
            own.append(_of_mixture(job, problem, summand, distance))
        elif summand.mixture is not None:
            gaussian = summand.weight, summand.factors[0].bandwidths(problem.dim)
            own.append(of_gaussians(job, problem, [gaussian], len(problem.samples)))
        options.append(own)
    chosen = [min(own, key=lambda design: design.rank(job, problem)) for own in options]
    if not any(design.layers for design in chosen):  # nearby would be quicker, but this method needs one
        able = (i for i, own in enumerate(options) if own[-1].layers)
        cheapest = min(able, key=lambda i: options[i][-1].rank(job, problem))
        chosen[cheapest] = options[cheapest][-1]
    layers, near, least = zip(*chosen, strict=True)
    return Design([*itertools.chain(*layers)], [*itertools.chain(*near)], sum(least))


def design_for(job: Job, problem: Problem, index: SampleIndex | None = None) -> Design:
    """A kernel that `has_mixture` runs only on a design that was made with the problem's index."""
    return problem.sites.note(
        ("spread", problem.key(job), index is None), lambda: _design(job, problem, index)
    )


def served(problem: Problem) -> float:
    """About how many bandwidths from the samples a row's sums are still trusted."""
    summands = problem.traits.summands or ()
    gaussian = any(summand.mixture and summand.mixture[0] for summand in summands)
    fall = SERVED**2 / 2 if gaussian else _FARTHEST

    def reach(k: Radial) -> float:
        return min(k.reach(fall), k.support) * (k.bandwidths(problem.dim) / problem.bandwidths).max()

    return max(min(map(reach, summand.factors)) for summand in summands)
