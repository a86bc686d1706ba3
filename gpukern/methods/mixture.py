"""Exponential and Matérn kernels as positive mixtures of Gaussians.

With a = sqrt(2 nu) r, the kernel is the mean of exp(-a² / 2σ²) over σ from a chi distribution with 2 nu
degrees of freedom. The trapezoid rule turns that into a few dozen Gaussians, to a relative error, and
each is summed on its own lattice. The narrowest would need lattices finer than the grid. Together they
are a compact kernel, which is fitted by a Chebyshev series and summed directly.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from gpukern.backends.protocol import BLOCK, Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where, box_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import block_boxes, halved, tiles_of
from gpukern.kernels.internal import Chebyshev
from gpukern.kernels.stationary import Gaussian
from gpukern.methods import nearby, repair
from gpukern.methods.census import census
from gpukern.methods.index import SampleIndex
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.protocol import Estimate

#: The greatest a served. Its Gaussians are then taken out to 28 of their widths, well within float64.
_FARTHEST = 500.0
#: The reach, in its own widths, out to which a Gaussian and its repair-free sums fit float32.
_FLOAT32_REACH = 11.0
#: The near field takes in no wider Gaussian than this, or the series would lose digits at its far end.
_WIDEST_NEAR = 0.45
#: The mixture's share of ``tol``, and the series'. The lattices have the rest.
_SHARE = 0.1


def _kernel(nu: float, a: np.ndarray) -> np.ndarray:
    return (1 + a * (nu > 1) + a * a / 3 * (nu > 2)) * np.exp(-a)


def _gaussians(widths: np.ndarray, a: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (a[:, None] / widths) ** 2)


@functools.lru_cache(64)
def components(nu: float, error: float, farthest: float) -> tuple[np.ndarray, np.ndarray]:
    """Increasing widths σ, and weights, that give the kernel to a relative ``error`` out to a = ``farthest``.

    The integrand has a fixed width in log σ at small a and in σ at large a, so the rule is even in t,
    where σ = β log(1 + exp t). Its step shrinks until the error is met.
    """
    fall = math.log(1 / error)
    step, beta = math.pi**2 / 2 / fall, math.sqrt(2 * fall) / math.pi
    a = np.append(0, np.geomspace(error, farthest, 1500))
    while True:
        t = np.arange(-fall - 3, (math.sqrt(farthest) + math.sqrt(2 * fall) + 2) / beta + 1, step)
        widths = beta * np.logaddexp(0, t)
        density = widths ** (2 * nu - 1) * np.exp(-(widths**2) / 2) / (2 ** (nu - 1) * math.gamma(nu))
        weights = density * beta * step / (1 + np.exp(-t))
        shares = _gaussians(widths, a) * weights / _kernel(nu, a)[:, None]
        used = slice(np.flatnonzero(shares.max(axis=0) > error / 4)[-1] + 1)
        if np.abs(shares[:, used].sum(axis=1) - 1).max() <= error + 4e-16 * farthest:
            return widths[used], weights[used]
        step *= 0.96


def _near_radius(width: float, error: float) -> float:
    """The a beyond which Gaussians up to this width are ``error`` of the kernel."""
    return width * (width + math.sqrt(width**2 + 2 * math.log(1 / error)))


def near_field(
    nu: float, widths: np.ndarray, weights: np.ndarray, radius: float, error: float
) -> tuple[float, ...]:
    """The series of what these Gaussians leave of the kernel within ``radius``; see `Chebyshev`."""

    def left(r: np.ndarray) -> np.ndarray:
        return _kernel(nu, r * radius) - _gaussians(widths, r * radius) @ weights

    r = (1 + chebyshev.chebpts1(256)) / 2
    scale = 1 / _kernel(nu, r * radius)
    for terms in range(8, 65, 8):
        basis = chebyshev.chebvander(2 * r - 1, terms - 1) * ((1 - r) * scale)[:, None]
        series = np.linalg.lstsq(basis, left(r) * scale)[0]
        if np.abs(basis @ series - left(r) * scale).max() <= 2 * error:
            break
    return tuple(series.tolist())


class _Design(NamedTuple):
    nu: float
    lengths: np.ndarray  # what a = 1 is along each axis
    widths: np.ndarray  # of the Gaussians that go on lattices
    weights: np.ndarray
    convolutions: list[Convolution]
    radius: float
    least: float  # the mass below which a row's sums are not to be trusted
    estimate: Estimate


def _design(job: Job, problem: Problem, where: Where, distance: float) -> _Design:
    """For rows that all have a sample within ``distance`` bandwidths."""
    kernel: Any = problem.kernel
    nu, error, rows = kernel.smoothness, problem.tol * _SHARE, math.prod(shape_of(where))
    lengths = kernel.bandwidths(problem.dim) / math.sqrt(2 * nu)
    diameter = float(np.linalg.norm(np.ptp(np.vstack([problem.box, box_of(where)]), axis=0) / lengths))
    needed = min(diameter, (distance + kernel.reach(problem.fall)) * math.sqrt(2 * nu), _FARTHEST)
    farthest = min(1.2 ** math.ceil(math.log(max(needed, 4), 1.2)), _FARTHEST)
    widths, weights = components(nu, error, farthest)
    least = (
        0.0
        if farthest >= diameter
        else float(_kernel(nu, np.array(farthest))) * 4 * len(problem.samples) / problem.tol
    )

    def convolutions() -> Iterator[Convolution]:
        # Past its own reach a Gaussian is negligible beside the whole kernel: (a/σ - σ)²/2 is the gap.
        lattice_problem = dataclasses.replace(problem, tol=problem.tol * (1 - 3 * _SHARE))
        lattice_problem.__dict__["box"] = problem.box
        for width in widths[::-1].tolist():
            reach = max(min(_near_radius(width, error), farthest) / width, 4.0)
            own = job if reach <= _FLOAT32_REACH else dataclasses.replace(job, dtype=np.dtype(np.float64))
            yield Convolution.best(own, lattice_problem, where, lengths * width, reach)

    # Move Gaussians from the near field to lattices, widest first, while that saves time.
    held = problem.sums * rows * 8 + rows + nearby.memory(job, problem, where)
    adding = problem.sums * rows * 4 / job.backend.pace.elements / job.threads
    best: _Design | None = None
    chosen: list[Convolution] = []
    for convolution in convolutions():
        rest = len(widths) - len(chosen)
        if widths[rest - 1] <= _WIDEST_NEAR:
            radius = _near_radius(widths[rest - 1], error)
            visited = nearby.visits(job, problem, where, support=radius / math.sqrt(2 * nu))
            seconds = (
                2.5
                * nearby.block_seconds(job, problem, visited).mean()
                * math.ceil(rows / BLOCK)
                / job.threads
            )
            seconds += (
                nearby.preparation_seconds(job, problem)
                + sum(c.estimate.seconds + adding for c in chosen)
                + 0.01
            )
            memory = held + max(c.estimate.memory for c in chosen)
            if best is not None and (seconds >= best.estimate.seconds or memory > job.memory):
                break
            estimate = Estimate(
                seconds, memory, chosen[-1].estimate.tile, sum(c.estimate.tiles for c in chosen)
            )
            best = _Design(
                nu, lengths, widths[rest:][::-1], weights[rest:][::-1], list(chosen), radius, least, estimate
            )
        chosen.append(convolution)
    assert best is not None
    return best


def estimate(job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Estimate:
    design = _design(job, problem, where, float(census(job, problem, where).nearest.max()))
    return repair.added_to(design.estimate, job, problem, where, within, _FARTHEST / math.sqrt(2 * design.nu))


def _distance_to_samples(job: Job, problem: Problem, where: Where, index: SampleIndex) -> float:
    """A bound for a grid. For scattered points a guess, which the repair makes good."""
    if not isinstance(where, Grid):
        return 1.5 * float(census(job, problem, where).nearest.max()) + 3
    sides = halved(
        where.shape, where.resolution / index.bandwidths, lambda sides: math.prod(sides) * 1024 <= where.size
    )
    blocks = np.indices([-(-n // side) for n, side in zip(where.shape, sides, strict=True)]).reshape(
        where.ndim, -1
    )
    return float(index.distance_bound(*block_boxes(where, sides, blocks)).max())


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    backend, kernel, shape = job.backend, problem.kernel, shape_of(where)
    index = SampleIndex(job, problem)
    design = _design(job, problem, where, _distance_to_samples(job, problem, where, index))
    total = backend.xp.zeros((problem.sums, *shape), np.float64)
    unit = kernel.unit / math.sqrt(2 * design.nu)  # type: ignore[attr-defined]

    def add(weight: float, offset_unit: float, place: Any, sums: Any) -> None:
        """``offset_unit`` is a = 1 in the units of these sums' moments."""
        planes = total if isinstance(place, tuple) else total.reshape(problem.sums, -1)
        place = place if isinstance(place, tuple) else backend.upload(place)
        for s, (_, powers) in enumerate(problem.terms if sums is not None else ()):
            plane: Array = planes[s]
            plane[place] += sums[s].astype(np.float64) * (weight * (unit / offset_unit) ** sum(powers))

    share = 0.9 / (len(design.widths) + 1)
    series = near_field(design.nu, design.widths, design.weights, design.radius, problem.tol * _SHARE)
    near = dataclasses.replace(
        problem, kernel=Chebyshev(bandwidth=design.lengths * design.radius, series=series)
    )
    nearby.Nearby(dataclasses.replace(job, share=job.share * share), near, index).run(
        where,
        lambda place, partial, mask=None: add(1.0, 1 / design.radius, place, partial.sums),
        wanted,  # type: ignore[arg-type, misc]
    )
    del index
    for width, weight, convolution in zip(
        design.widths.tolist(), design.weights.tolist(), design.convolutions, strict=True
    ):
        convolution.run(functools.partial(add, weight, Gaussian.unit / width), wanted, share)

    screen = repair.Screen(job, where, sink, wanted)
    room = min(backend.pace.tile_bytes, job.memory // (8 * job.threads)) // (8 * problem.sums)
    sides = halved(shape, [1e3**-axis for axis in range(len(shape))], lambda sides: math.prod(sides) <= room)
    job.map(lambda tile: screen(tile, Partial(total[:, *tile]), design.least), tiles_of(shape, sides))
    screen.repair(problem, 0.1)
