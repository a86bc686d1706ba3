"""The field's mean: zero, a constant or a plane, with coefficients estimated by generalised least squares."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import column_ranges, fetched

TRENDS = (None, "constant", "linear")


class TrendBasis(NamedTuple):
    """The functions that the mean is made of: 1, then each axis from ``centre`` in ``units``."""

    trend: str | None
    centre: np.ndarray
    units: np.ndarray

    @classmethod
    def over(cls, trend: str | None, points: Array) -> TrendBasis:
        low, high = column_ranges(points)
        return cls(trend, (low + high) / 2, np.where(high > low, high - low, 1.0))

    @property
    def size(self) -> int:
        return (0, 1, 1 + len(self.centre))[TRENDS.index(self.trend)]

    def at(self, points: Array, xp: Any = np) -> Array:
        """(size, n). ``xp`` is the module of ``points``, here and below."""
        out = xp.ones((self.size, len(points)))
        for axis in range(self.size - 1):
            out[1 + axis] = (points[:, axis] - self.centre[axis]) / self.units[axis]
        return out

    def level(self, backend: Backend, values: Array) -> np.ndarray:
        """What to subtract from each column first, so that values such as 101325 ± 1 keep their digits."""
        if not self.size:
            return np.zeros(values.shape[1])
        return fetched(backend, values[0] + (values - values[0]).mean(axis=0))


class Trend(NamedTuple):
    """The mean is ``coefficients.T @ basis.at(x)``, and their covariance is ``spread.T @ spread``."""

    basis: TrendBasis
    coefficients: np.ndarray  # (size, C)
    spread: np.ndarray  # (size, size)

    @classmethod
    def estimated(cls, basis: TrendBasis, whitened: np.ndarray, level: np.ndarray) -> Trend:
        """From the whitened values less their ``level``, followed by the whitened basis: (n, C + size)."""
        Q, R = np.linalg.qr(whitened[:, len(level) :])
        inverse = np.linalg.inv(R)
        coefficients = inverse @ (Q.T @ whitened[:, : len(level)])
        coefficients[:1] += level
        return cls(basis, coefficients, inverse.T)

    def at(self, points: Array, xp: Any = np) -> Array:
        """(C, n). It is no matrix product, whose rounding would depend on the other points."""
        out = xp.zeros((self.coefficients.shape[1], len(points)))
        for coefficients, function in zip(self.coefficients, self.basis.at(points, xp), strict=True):
            for line, coefficient in zip(out, coefficients, strict=True):
                line += coefficient * function
        return out

    def in_data_units(self) -> np.ndarray:
        """The mean at the origin, then its slopes: (size, C)."""
        if self.basis.trend != "linear":
            return self.coefficients
        slopes = self.coefficients[1:] / self.basis.units[:, None]
        return np.vstack([self.coefficients[0] - self.basis.centre @ slopes, slopes])

    def columns(self, points: Array, values: Array, xp: Any = np) -> Array:
        """What is kriged: the values less the trend, then the basis. (n, C + size)."""
        return xp.concatenate([values - self.at(points, xp).T, self.basis.at(points, xp).T], axis=1)

    def variance(self, points: Array, kriged_basis: Array, xp: Any = np) -> Array:
        """What not knowing the coefficients adds: it counts where the samples do not reproduce the basis."""
        missed = self.basis.at(points, xp) - kriged_basis
        return sum(sum(map(operator.mul, row, missed)) ** 2 for row in self.spread)
