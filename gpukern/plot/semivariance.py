"""Half the mean squared difference of a kriging model's samples by lag, and what the model expects of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.kernels.base import upright
from gpukern.plot.directions import Direction, SamplePairs
from gpukern.sizes import some_rows

#: A curve that only approaches its sill has its *practical range* at this share of the way there.
_PRACTICAL = 0.95
#: A range is looked for between these multiples of the samples' extent.
_SHORTEST, _LONGEST = 1e-6, 10
#: Lags end at this multiple of the distance at which the curve levels off.
_RANGES_SHOWN = 2.5
#: A band ends where an offset across it would add this share of the curve's rise.
_BAND_RISE = 0.1
#: The longest lag, and then the bands, are doubled until there are so many pairs or this share of all.
_ENOUGH_PAIRS, _ENOUGH_SHARE = 1500, 1 / 30
#: The distances, samples or pairs at which the model is evaluated at once.
_AT_ONCE = 200


class Lags(NamedTuple):
    """One direction's classes of lag. Where one has no pairs, its means are NaN."""

    counts: np.ndarray
    distances: np.ndarray
    semivariances: np.ndarray
    #: What the model expects of the same pairs, which lie only roughly along the direction.
    expected: np.ndarray


class Semivariance:
    """Of one target of a fitted `Kriging`, less its trend."""

    def __init__(self, model: Any, column: int) -> None:
        samples = model.samples_.astype(np.float64)
        table = model.sample_residuals().reshape(len(samples), -1)
        noise, self.space = model.sample_noise().reshape(table.shape)[:, column], model.space.unprojected()
        used = np.isfinite(noise)
        self.points, self.values = self.space.placed(np, samples[used]), table[used, column]
        self.spans = np.ptp(self.points, axis=0)
        self.kernel = self.space.covariance(
            model.kernel_[column] if isinstance(model.kernel_, tuple) else model.kernel_
        )
        self.centre, self.nugget = self.points.mean(axis=0), float(noise[used].mean())
        variances = self._covariances(self.points[some_rows(len(self.points), _AT_ONCE)]).diagonal()
        #: The sill less the nugget. A kernel whose variance changes from place to place has none.
        self.partial_sill = float(variances[0]) if np.allclose(variances, variances[0], atol=0) else None

    def _covariances(self, points: np.ndarray) -> np.ndarray:
        return kernel_matrix(self.kernel, points, backend="numpy")

    def extent(self, axes: np.ndarray) -> float:
        """The diagonal of the samples' box, on the axes that some unit vectors run along."""
        return float(np.linalg.norm(self.spans[axes.any(axis=0)]))

    def rise(self, spokes: np.ndarray, distances: Any) -> np.ndarray:
        """The model's semivariance less the nugget, as a mean over some unit vectors."""
        each = (self._covariances(self.centre + np.outer(np.r_[0, distances], spoke)) for spoke in spokes)
        return np.mean([(K[0, 0] + K.diagonal()[1:]) / 2 - K[0, 1:] for K in each], axis=0)

    def _distance_to(self, height: float, spokes: np.ndarray, extent: float) -> float:
        """Where `rise` first comes to ``height``, but for rounding, or infinity."""
        ends = np.array([_SHORTEST, _LONGEST]) * extent
        for _ in range(3):
            distances = np.geomspace(ends[0], ends[1], _AT_ONCE)
            if not len(risen := np.flatnonzero(self.rise(spokes, distances) >= height * (1 - 1e-14))):
                return math.inf
            ends = distances[[max(risen[0] - 1, 0), risen[0]]]
        return float(ends[1])

    @property
    def reaches_sill(self) -> bool:
        return upright(self.kernel).traits(len(self.centre)).within is not None

    def range(self, direction: Direction) -> float:
        """It is infinite where there is no sill, or the curve is far from it well beyond the samples."""
        height = (self.partial_sill or math.inf) * (1 if self.reaches_sill else _PRACTICAL)
        return self._distance_to(height, direction.spokes(), self.extent(direction.lag_axes))

    def usual_max_lag(self, direction: Direction) -> float:
        """A third of the samples' extent, as is the custom, unless the curve has levelled off long before."""
        spokes, extent = direction.spokes(), self.extent(direction.lag_axes)
        levelled = self._distance_to(_PRACTICAL * self.rise(spokes, extent / 3)[0], spokes, extent)
        max_lag = min(_RANGES_SHOWN * levelled, extent / 3)
        while max_lag < extent / 3 and self._are_few(
            direction.pairs(self.points, max_lag, self._bands(direction, max_lag))
        ):
            max_lag = min(2 * max_lag, extent / 3)
        return max_lag

    def _are_few(self, pairs: SamplePairs) -> bool:
        return len(pairs.lags) < min(_ENOUGH_PAIRS, _ENOUGH_SHARE * math.comb(len(self.points), 2))

    def _widest_bands(self, direction: Direction) -> np.ndarray:
        return np.array([self.extent(axis[None]) or 1.0 for axis in direction.band_axes])

    def _bands(self, direction: Direction, max_lag: float) -> np.ndarray:
        """They come from the model, so that they do not depend on the axes' units."""
        height, widest = _BAND_RISE * self.rise(direction.spokes(), max_lag)[0], self._widest_bands(direction)
        axes = zip(direction.band_axes, widest, strict=True)
        return np.minimum([self._distance_to(height, axis[None], extent) for axis, extent in axes], widest)

    def pairs(self, direction: Direction, max_lag: float) -> tuple[SamplePairs, np.ndarray]:
        """And the bands within which they lie."""
        bands, widest = self._bands(direction, max_lag), self._widest_bands(direction)
        while self._are_few(pairs := direction.pairs(self.points, max_lag, bands)) and (bands < widest).any():
            bands = np.minimum(2 * bands, widest)
        return pairs, bands

    def lags(self, pairs: SamplePairs, max_lag: float, count: int) -> Lags:
        classes = np.searchsorted(np.linspace(0, max_lag, count + 1)[1:-1], pairs.lags)
        counts, means = np.bincount(classes, minlength=count), np.full((3, count), np.nan)
        for number in np.flatnonzero(counts):
            first, second, lags = (each[classes == number] for each in pairs[:3])
            observed = np.mean((self.values[first] - self.values[second]) ** 2) / 2
            some = some_rows(len(lags), _AT_ONCE)
            K = self._covariances(self.points[np.r_[first[some], second[some]]])
            expected = self.nugget + K.diagonal().mean() - K.diagonal(len(K) // 2).mean()
            means[:, number] = lags.mean(), observed, expected
        return Lags(counts, *means)
