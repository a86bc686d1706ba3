"""The kernels that a fit chooses among: sums of Matérn terms, each with its own size and direction.

A term is a few numbers, all logarithms: its variance, its size, and how it is stretched. The first two axes
stretch by the matrix exponential of [[a, b], [b, -a]], which is smooth at a = b = 0, where an angle is not.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpukern.kernels.base import Kernel
from gpukern.kernels.stationary import Matern
from gpukern.kriging.space import KrigingSpace

#: Each term's smoothness, and where its size starts: from 0 at the samples' spacing to 1 at their extent.
TERMS = ((0.5, 0.6), (1.5, 0.15), (1.5, 0.7))
#: In more dimensions than this there is one term, with no angle.
_MOST_TURNED_AXES = 3
#: The prior's standard deviations. They are wide, and matter only where the data say little.
_VARIANCE_DOUBT, _SIZE_DOUBT, _STRETCH_DOUBT = 5.0, 2.5, 0.7
#: The most that a term is longer than it is wide. Beyond this it draws streaks, which patches cannot follow.
_MOST_RATIO = 10.0
#: The longest size, in extents. Longer ones give the same map, and lose digits.
_LONGEST = 5.0


class Unknowns(NamedTuple):
    """For each number that is fitted: the prior's mean and standard deviation, and its bounds."""

    mean: np.ndarray
    doubt: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: list[tuple[float, float, float, float]]) -> Unknowns:
        return cls(*np.array(rows).reshape(-1, 4).T)


class Family(NamedTuple):
    """Lengths are in ``units`` along each axis. ``variance`` is that of the values about their trend."""

    space: KrigingSpace
    units: np.ndarray
    spacing: float
    extent: float
    variance: float

    @property
    def terms(self) -> tuple[tuple[float, float], ...]:
        return TERMS if self.space.dim <= _MOST_TURNED_AXES else ((1.5, 1.0),)

    @property
    def numbers(self) -> int:
        """How many describe a term."""
        if self.space.geometry is not None:
            return 1 + len(set(self.space.sources))
        return 2 + self.space.dim * (self.space.dim > 1)

    def unknowns(self, term: tuple[float, float]) -> list[tuple[float, float, float, float]]:
        (nu, place), variance = term, math.log(self.variance)
        shortest, longest = math.log(self.spacing), math.log(self.extent)
        size = shortest + place * (longest - shortest)
        return [
            (variance - 1 + nu * (size - longest) / 2, _VARIANCE_DOUBT, variance - 35, variance + 12),
            (size, _SIZE_DOUBT, shortest - 6, longest + math.log(_LONGEST)),
            *[(0.0, _STRETCH_DOUBT, -6.0, 6.0)] * (self.numbers - 2),
        ]

    def kernel(self, nu: float, numbers: np.ndarray) -> Kernel:
        variance, widths, stretch = math.exp(numbers[0]), math.exp(numbers[1]) * self.units, numbers[2:]
        if self.space.geometry is not None:  # it has no angle, and only the later bandwidths stretch
            sources = self.space.sources[: self.space.dim]
            widths = widths[sources] * np.exp(np.r_[0, stretch][np.unique(sources, return_inverse=True)[1]])
            return variance * Matern(nu=nu, bandwidth=widths if any(sources) else widths[0])
        if len(widths) == 1:
            return variance * Matern(nu=nu, bandwidth=widths[0])
        if len(widths) > _MOST_TURNED_AXES:
            return variance * Matern(nu=nu, bandwidth=widths * np.exp(stretch))
        (a, b), most = stretch[:2], math.log(_MOST_RATIO) / 2
        asked = math.hypot(a, b)
        r = most * math.tanh(asked / most)
        stretching = math.cosh(r) * np.eye(2) + math.sinh(r) / (asked or 1) * np.array([[a, b], [b, -a]])
        directions, along, _ = np.linalg.svd(widths[:2, None] * stretching)
        angle = math.degrees(math.atan2(directions[1, 0], directions[0, 0])) % 180
        return variance * Matern(nu=nu, bandwidth=np.r_[along, widths[2:] * np.exp(stretch[2:])], angle=angle)
