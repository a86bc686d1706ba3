"""Coordinates in which the field changes equally fast in every direction, so that near means alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import column_ranges
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import semivariances

#: Directions are compared over a cell that holds this many samples: about a patch's own.
_PER_CELL = 16
#: The skew that makes one diagonal three times as long as the other. Boxes then come three times as many.
_MOST_SKEW = 0.8
#: Steps at which the field's change is looked at, in extents of the samples.
_SHARES = 2.0 ** np.arange(-30.0, 12.0)


class Frame(NamedTuple):
    """In *scaled* coordinates each axis has its own unit. In *round* ones the first two are also skewed,
    so that a squared distance gains ``2 * skew * x * y``."""

    centre: np.ndarray
    units: np.ndarray
    skew: float = 0.0

    def scaled(self, backend: Backend, points: Array) -> Array:
        centre, units = backend.upload(np.array([self.centre, self.units]))
        return (points - centre) / units

    def rounded(self, scaled: Array) -> Array:
        out = scaled.copy() if self.skew else scaled
        if self.skew:
            out[..., 0] += self.skew * out[..., 1]
            out[..., 1] *= (1 - self.skew**2) ** 0.5
        return out

    @classmethod
    def of(cls, kernel: Kernel, points: Array) -> Frame:
        low, high = column_ranges(points)
        extents, centre = high - low, (low + high) / 2
        if np.count_nonzero(extents) < 2:
            return cls(centre, np.full(len(extents), extents.max() or 1.0))
        extents = np.where(extents > 0, extents, extents.max())

        def curve(step: np.ndarray) -> np.ndarray:
            return np.maximum.accumulate(semivariances(kernel, centre, _SHARES[:, None] * step))

        def steps_to(changes: np.ndarray, curve: np.ndarray) -> np.ndarray:
            return np.exp(np.interp(np.log(changes), np.log(curve + 1e-300), np.log(_SHARES)))

        curves = [curve(step) for step in np.diag(extents)]
        # Near its sill a curve is flat, and no longer tells one axis from another.
        changes = min(curve[-1] for curve in curves) * 2.0 ** -np.arange(1.0, 40.0)
        if not changes[-1] > 0:
            return cls(centre, extents)
        lengths = np.array([steps_to(changes, curve) for curve in curves])
        chosen = np.abs(np.log(np.maximum(1 / lengths, 1).prod(axis=0) * _PER_CELL / len(points))).argmin()
        units = extents * lengths[:, chosen]
        diagonals = units * np.pad([[1, 1], [1, -1]], [(0, 0), (0, len(units) - 2)])
        up, down = (float(steps_to(changes[chosen], curve(step))) ** 2 for step in diagonals)
        return cls(centre, units, float(np.clip((down - up) / (down + up), -_MOST_SKEW, _MOST_SKEW)))
