"""Exponential and Matérn kernels as positive mixtures of Gaussians.

With a = sqrt(2 nu) r, the kernel is the mean of exp(-a² / 2σ²) over σ from a chi distribution with 2 nu
degrees of freedom. The trapezoid rule turns that into a few dozen Gaussians, to a relative error, and
those are summed on lattices. The narrowest would need lattices finer than the grid. Together they
are a compact kernel, the *near field*, which is fitted by a Chebyshev series and summed directly.
"""

from __future__ import annotations

import bisect
import functools
import math

import numpy as np
from numpy.polynomial import chebyshev

#: A share of the β at which both ends of the rule would need the same step. At 1, the bend between them needs
#: a shorter one. Of the shares from 0.5 to 1.15, this gave the fewest Gaussians.
_BETA = 0.88
#: The t that stays where it is as the step shrinks. Near fields mostly end about there.
_ANCHOR = -2.5


def matern(nu: float, a: np.ndarray) -> np.ndarray:
    return (1 + a * (nu > 1) + a * a / 3 * (nu > 2)) * np.exp(-a)


def _gaussians(widths: np.ndarray, a: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (a[:, None] / widths) ** 2)


@functools.lru_cache(64)
def components(nu: float, error: float, farthest: float, phase: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Increasing widths σ, and weights, that give the kernel to a relative ``error`` out to a = ``farthest``.

    The integrand has a fixed width in log σ at small a and in σ at large a, so the rule is even in t,
    where σ = β log(1 + exp t). Its step shrinks until the error is met. ``phase`` moves every t by
    that share of a step.
    """
    fall = math.log(1 / error)
    step, beta = math.pi**2 / 2 / fall, _BETA * math.sqrt(2 * fall) / math.pi
    a = np.append(0, np.geomspace(error, farthest, 1500))
    while True:
        last = (math.sqrt(farthest) + math.sqrt(2 * fall) + 2) / beta + 1
        t = _ANCHOR + step * (phase + np.arange(-((fall + 3 + _ANCHOR) // step) - 2, (last - _ANCHOR) / step))
        widths = beta * np.logaddexp(0, t)
        density = widths ** (2 * nu - 1) * np.exp(-(widths**2) / 2) / (2 ** (nu - 1) * math.gamma(nu))
        weights = density * beta * step / (1 + np.exp(-t))
        shares = _gaussians(widths, a) * weights / matern(nu, a)[:, None]
        used = slice(np.flatnonzero(shares.max(axis=0) > error / 4)[-1] + 1)
        if np.abs(shares[:, used].sum(axis=1) - 1).max() <= error + 4e-16 * farthest:
            return widths[used], weights[used]
        step *= 0.98


def reach(width: float, error: float) -> float:
    """The a beyond which a Gaussian is ``error`` of the kernel, at any weight: (a/σ - σ)²/2 is the gap."""
    return width * (width + math.sqrt(width**2 + 2 * math.log(1 / error)))


@functools.lru_cache(1024)
def near_radius(nu: float, error: float, farthest: float, phase: float, count: int) -> float:
    """The a beyond which the ``count`` narrowest `components` are half of ``error``. It may be 0."""
    widths, weights = (array[:count] for array in components(nu, error, farthest, phase))
    a = np.linspace(0, reach(widths[-1], error / 2), 128)
    felt = np.count_nonzero(_gaussians(widths, a) @ weights > error / 2 * matern(nu, a))
    return float(a[min(int(felt), len(a) - 1)])


def phase_for(nu: float, error: float, farthest: float, radius: float) -> float:
    """The phase, in quarters, at which one of the near fields just fits within ``radius``."""
    counts = range(1, len(components(nu, error, farthest, 0.0)[0]))
    count = bisect.bisect(counts, radius, key=lambda n: near_radius(nu, error, farthest, 0.0, n))
    if not 0 < count < len(counts) or not (below := near_radius(nu, error, farthest, 0.0, count)):
        return 0.0
    share = math.log(radius / below) / math.log(near_radius(nu, error, farthest, 0.0, count + 1) / below)
    return max(math.floor(4 * share - 0.2), 0) / 4


@functools.lru_cache(64)
def near_field(
    nu: float, error: float, farthest: float, phase: float, count: int, step: int
) -> tuple[float, ...]:
    """The series, of a multiple of ``step`` terms, for the ``count`` narrowest; see `Chebyshev`."""
    widths, weights = (array[count:] for array in components(nu, error, farthest, phase))
    radius = near_radius(nu, error, farthest, phase, count)

    def left(r: np.ndarray) -> np.ndarray:
        return matern(nu, r * radius) - _gaussians(widths, r * radius) @ weights

    r = (1 + chebyshev.chebpts1(256)) / 2
    scale = 1 / matern(nu, r * radius)
    for terms in range(8, 65, step):
        basis = chebyshev.chebvander(2 * r - 1, terms - 1) * ((1 - r) * scale)[:, None]
        series = np.linalg.lstsq(basis, left(r) * scale)[0]
        if np.abs(basis @ series - left(r) * scale).max() <= 2 * error:
            break
    return tuple(series.tolist())
