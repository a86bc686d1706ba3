"""Splitting a kernel into *layers*, which are Gaussians on lattices, and *near fields*, summed nearby.

A Gaussian is one layer. A Matérn kernel is a ladder of a few dozen, which counts as one layer too. What is
too narrow for a lattice is stamped on a grid, as one more layer, or else is a near field. Any other summand
is a near field. The splits of summands add up.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.polynomial import chebyshev

from gpukern import costs
from gpukern.backends.protocol import BLOCK
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.kernels.internal import Chebyshev
from gpukern.kernels.stationary import Gaussian
from gpukern.kernels.traits import Radial, Summand
from gpukern.methods import nearby
from gpukern.methods.census import census
from gpukern.methods.lattice import stamp
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.lattice.footprint import FARTHEST_SERVED, SERVED, gaussian_reach
from gpukern.methods.lattice.ladder import Ladder, Rungs
from gpukern.methods.lattice.stamp import Stamp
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
#: The greatest a that a ladder serves in float32. Its upper rungs cost so little that it always serves that.
_FLOAT32_FARTHEST = 70.0
#: Samples to a bandwidth cubed, or squared, from which they cost a repair more than its lattice costs.
_DENSE = 50
#: The width of stamp that is quickest for dense samples.
_USUAL_STAMP = 16
#: Finer lattices are not tried once these alone take this share of the best design's time.
_WORTH_TRYING = 0.9


class LatticeLayer(NamedTuple):
    """``weight`` times the sums of what ``make`` gives. Their moments times ``unit`` are the kernel's own."""

    weight: float
    unit: float
    make: Callable[[Job, Problem], Convolution | Stamp]
    dtype: np.dtype
    estimate: Estimate
    held: int

    @classmethod
    def of(cls, c: Convolution, weight: float, unit: float = 1.0) -> LatticeLayer:
        make = functools.partial(Convolution, bandwidths=c.bandwidths, footprint=c.footprint)
        return cls(weight, unit, make, c.job.dtype, c.estimate, c.held)

    @classmethod
    def made(cls, job: Job, problem: Problem, weight: float, kind: Any, **arguments: Any) -> LatticeLayer:
        found = (make := functools.partial(kind, **arguments))(job, problem)
        return cls(weight, 1.0, make, job.dtype, found.estimate, found.held)

    def convolution(self, job: Job, problem: Problem) -> Convolution | Stamp:
        found = self.make(job.part(1.0, dtype=self.dtype), problem)
        found.estimate = self.estimate
        return found


class NearField(NamedTuple):
    """As a `LatticeLayer`, for a kernel that is made only when it is needed."""

    weight: float
    unit: float
    kernel: Callable[[], Kernel]
    seconds: float
    #: The type that it is worked in, if not the job's.
    dtype: np.dtype | None = None


class Design(NamedTuple):
    """A row's sums are trusted if its mass is ``least`` or more."""

    layers: list[LatticeLayer]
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
            seconds += len(layers) * sums * 2 / job.backend.pace.elements / job.threads
            memory += job.threads * 2 * min(total_bytes(job), 8 * sums)
        if self.near:
            memory += 8 * sums + nearby.memory(job, problem)
        tile = max(
            ((layer.held, layer.estimate.tile) for layer in layers if layer.estimate.tile), default=(0, ())
        )[1]
        return Estimate(seconds, memory, tile, sum(layer.estimate.tiles for layer in layers))

    def rank(self, job: Job, problem: Problem) -> tuple[int, float]:
        estimate = self.estimate(job, problem)
        return max(estimate.memory, job.memory), estimate.seconds


def total_bytes(job: Job) -> int:
    """The most for one tile's total of several layers. More would fall out of the last cache."""
    return job.scratch(4, 16)


def of_gaussians(
    job: Job, problem: Problem, terms: list[tuple[float, np.ndarray]], count: int, served: float = SERVED
) -> Design:
    """For at most ``count`` samples. Each of ``terms`` is a weight and bandwidths."""
    reach, tol = gaussian_reach(count, problem.tol, served), problem.tol
    layers = [
        LatticeLayer.of(Convolution.best(job, problem, h, reach, tol, fades=True), weight)
        for weight, h in terms
    ]
    return Design(layers, [], math.exp(-(served**2) / 2) * sum(weight for weight, _ in terms))


def _gaussian_served(job: Job, problem: Problem) -> float:
    """A lattice that reaches farther costs a little more. That pays where it may save the whole repair, and
    where samples are dense: the farther out a row is, the fewer of them matter to it."""
    return problem.sites.note(("served", problem.key(job)), lambda: _worth_serving(job, problem))


def _worth_serving(job: Job, problem: Problem) -> float:
    if len(problem.traits.gaussians or ()) != 1 or problem.labels is not None:
        return SERVED
    nearest = census(job, problem).nearest.max()
    # In a volume that is full of samples of like weights, less reach saves a third of the lattice.
    if problem.dim == 3 and nearest < SERVED / 6 and problem.columns.lightest > 0.1:
        return SERVED / 2
    if nearest <= SERVED / 2:
        return SERVED
    cells = np.prod(np.ptp(problem.sites.box, axis=0) / problem.bandwidths + 1)
    return (
        FARTHEST_SERVED
        if len(problem.samples) > _DENSE * cells or nearest < 1.2 * FARTHEST_SERVED
        else SERVED
    )


class _Mixture:
    """The designs for a summand with a Matérn factor. Distances are in that kernel's argument, a."""

    def __init__(self, job: Job, problem: Problem, summand: Summand) -> None:
        self.job, self.problem, self.weight = job, problem, summand.weight
        self.gaussian, kernel = cast(tuple[Radial, Radial], summand.mixture)
        self.nu, self.error, root = kernel.smoothness, problem.tol * _SHARE, math.sqrt(2 * kernel.smoothness)
        self.lengths, self.unit = kernel.bandwidths(problem.dim) / root, kernel.unit / root
        box = np.vstack([problem.sites.box, problem.sites.row_box])
        self.diameter = float(np.linalg.norm(np.ptp(box, axis=0) / self.lengths))
        # A guess at the greatest distance from a row to the samples. The repair mends a wrong one.
        nearest = 1.5 * float(census(job, problem).nearest.max()) + 3
        self.needed = nearest * (problem.bandwidths / self.lengths).max() + kernel.reach(problem.fall) * root
        # A stamp takes the nodes as evenly spaced, which they are only to the rounding of their coordinates.
        self.even = (np.abs(box) / self.lengths).max() * np.finfo(np.float64).eps < self.error

    def best(self) -> Design:
        """A ladder's steps need Gaussians of one shape, and would magnify the errors of moments."""
        job, problem, ladder = self.job, self.problem, None
        if self.gaussian is None and not problem.moments:
            ladder = self._search(max(self.needed, _FLOAT32_FARTHEST), self._ladder)
        # Its finest lattice is under all the samples within reach, where a layer's is under the nearest.
        if ladder is not None and ladder.rank(job, problem)[0] <= job.memory:
            reached = np.ptp(problem.sites.row_box, axis=0) / self.lengths + _FLOAT32_FARTHEST / 4
            if np.prod(np.maximum(np.ptp(problem.sites.box, axis=0) / self.lengths / reached, 1)) < 2:
                return ladder
        known: dict[float, LatticeLayer] = {}
        apart = self._search(self.needed, functools.partial(self._layers, known))
        return min(filter(None, [ladder, apart]), key=lambda design: design.rank(job, problem))

    def _search(self, needed: float, lattices: Callable[..., list[LatticeLayer] | None]) -> Design | None:
        """Move Gaussians from the near field to ``lattices``, widest first, while that may save time."""
        job, problem, needed = self.job, self.problem, min(needed, self.diameter)
        farthest = min(
            _FLOAT32_FARTHEST * 1.2 ** math.ceil(math.log(max(needed, 4) / _FLOAT32_FARTHEST, 1.2)), _FARTHEST
        )
        phase = 0.0
        if isinstance(problem.where, Grid):  # a stamp that is filled to its edge has the coarsest lattices
            cell = float((problem.where.resolution / self.lengths).min())
            phase = mixture.phase_for(self.nu, self.error, farthest, _USUAL_STAMP / 2 * cell)
        widths, weights = mixture.components(self.nu, self.error, farthest, phase)
        least = float(mixture.matern(self.nu, np.array(farthest))) * 4 * len(problem.samples) / problem.tol
        least = least * (farthest < self.diameter) + math.exp(-(SERVED**2) / 2) * (self.gaussian is not None)
        best, rank = None, (math.inf, math.inf)
        for count in range(int(np.searchsorted(widths, _WIDEST_NEAR, "right")), 0, -1):
            if (layers := lattices(widths[count:], weights[count:], farthest)) is None:
                continue
            bare, options = Design(layers, [], self.weight * least), self._near_fields(farthest, phase, count)
            memory, seconds = bare.rank(job, problem)
            if memory > rank[0] or (memory == rank[0] and seconds > rank[1] * _WORTH_TRYING):
                break
            for own, near in options or [([], [])]:
                design = bare._replace(layers=layers + own, near=near)
                if (its := design.rank(job, problem)) < rank:
                    best, rank = design, its
            if not options:
                break
        return best

    def _ladder(self, widths: np.ndarray, weights: np.ndarray, farthest: float) -> list[LatticeLayer] | None:
        job, problem = self.job, self.problem
        rungs = Rungs.of(widths, weights, problem.tol * (1 - 3 * _SHARE), problem.dim)
        if rungs.footprint() is None:
            return None
        own = job if farthest <= _FLOAT32_FARTHEST else job.part(1.0, dtype=np.dtype(np.float64))
        weight = self.weight * float(weights[0])
        return [
            LatticeLayer.made(own, problem, weight, Ladder, lengths=self.lengths, rungs=rungs, reach=farthest)
        ]

    def _layers(
        self, known: dict[float, LatticeLayer], widths: np.ndarray, weights: np.ndarray, farthest: float
    ) -> list[LatticeLayer]:
        """Each Gaussian on a lattice of its own. ``known`` holds those of earlier calls."""
        job, problem, gaussian = self.job, self.problem, self.gaussian
        for width, weight in zip(widths.tolist(), weights.tolist(), strict=True):
            if width in known:
                continue
            bandwidths = self.lengths * width
            reach = max(min(mixture.reach(width, self.error), farthest) / width, 4.0)
            if gaussian is not None:  # a pair that matters is within the reach of both factors
                bandwidths = gaussian.times(Gaussian(bandwidth=bandwidths), problem.dim).bandwidths(
                    problem.dim
                )
                reach = math.hypot(reach, gaussian_reach(len(problem.samples), problem.tol))
            own = job if reach <= _FLOAT32_REACH else job.part(1.0, dtype=np.dtype(np.float64))
            convolution = Convolution.best(own, problem, bandwidths, reach, problem.tol * (1 - 3 * _SHARE))
            known[width] = LatticeLayer.of(
                convolution, self.weight * weight, self.unit * width / Gaussian.unit
            )
        return [known[width] for width in widths[::-1].tolist()]

    def _near_fields(
        self, farthest: float, phase: float, count: int
    ) -> list[tuple[list[LatticeLayer], list[NearField]]]:
        """The ways to sum the ``count`` narrowest Gaussians. There are none if those are negligible."""
        job, problem, gaussian = self.job, self.problem, self.gaussian
        which = self.nu, self.error, farthest, phase, count
        if not (radius := mixture.near_radius(*which)):
            return []
        radii = self.lengths * radius

        def kernel() -> Kernel:  # each length of series is compiled, so there are few
            compact = Chebyshev(bandwidth=radii, series=mixture.near_field(*which, 8))
            return compact if gaussian is None else gaussian * compact

        def polynomial() -> tuple[float, ...]:
            return tuple(chebyshev.cheb2poly(mixture.near_field(*which, 4)).tolist())

        visited = nearby.visits(job, problem, support=float((radii / problem.bandwidths).max()))
        each = costs.NEAR_FIELD_BLOCK * nearby.block_seconds(job, problem, visited).mean() / job.threads
        seconds = nearby.preparation_seconds(job, problem) + each * math.ceil(problem.rows / BLOCK)
        options: list[tuple[list[LatticeLayer], list[NearField]]] = [
            ([], [NearField(self.weight, self.unit * radius, kernel, seconds)])
        ]
        if gaussian is None and self.even and (stencil := stamp.stencil_for(problem, radii)):
            layer = LatticeLayer.made(
                job, problem, self.weight, Stamp, stencil=stencil, polynomial=polynomial
            )
            return [*options, ([layer], [])]
        return options


def _of_near_field(job: Job, problem: Problem, summand: Summand) -> Design:
    kernel = functools.reduce(operator.mul, summand.factors)
    seconds = nearby.estimate(job, dataclasses.replace(problem, kernel=kernel)).seconds
    return Design([], [NearField(summand.weight, 1.0, lambda: kernel, seconds)], 0.0)


def _design(job: Job, problem: Problem) -> Design:
    summands, options = problem.traits.summands or (), []
    for summand in summands:
        own = [_of_near_field(job, problem, summand)] if len(summands) > 1 else []
        if summand.mixture is not None and summand.mixture[1] is not None:
            own.append(_Mixture(job, problem, summand).best())
        elif summand.mixture is not None:
            gaussian = summand.weight, summand.factors[0].bandwidths(problem.dim)
            own.append(
                of_gaussians(job, problem, [gaussian], len(problem.samples), _gaussian_served(job, problem))
            )
        options.append(own)
    chosen = [min(own, key=lambda design: design.rank(job, problem)) for own in options]
    if not any(design.layers for design in chosen):  # nearby would be quicker, but this method needs one
        able = (i for i, own in enumerate(options) if own[-1].layers)
        cheapest = min(able, key=lambda i: options[i][-1].rank(job, problem))
        chosen[cheapest] = options[cheapest][-1]
    layers, near, least = zip(*chosen, strict=True)
    return Design([*itertools.chain(*layers)], [*itertools.chain(*near)], sum(least))


def design_for(job: Job, problem: Problem) -> Design:
    return problem.sites.note(("spread", problem.key(job)), lambda: _design(job, problem))


def served(job: Job, problem: Problem) -> float:
    """About how many bandwidths from the samples a row's sums are still trusted."""
    summands = problem.traits.summands or ()
    gaussian = any(summand.mixture and summand.mixture[0] for summand in summands)
    fall = _gaussian_served(job, problem) ** 2 / 2 if gaussian else _FARTHEST

    def reach(k: Radial) -> float:
        return min(k.reach(fall), k.support) * (k.bandwidths(problem.dim) / problem.bandwidths).max()

    return max(min(map(reach, summand.factors)) for summand in summands)
