"""Coefficients that change along series, as a lapse rate does from one day to the next.

Each slice of the samples gives its own estimate of the coefficients, by generalised least squares. Where
those scatter more than their errors explain, each is drawn towards their mean by as much as it is in doubt.
That is a random-effects model.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import fetched
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.series import Series
from gpukern.kriging.slices import Slices
from gpukern.kriging.trend import TrendBasis
from gpukern.kriging.whitening import Whitener

#: A coefficient changes if its scatter is this many standard deviations beyond what chance gives.
_BEYOND_CHANCE = 3.0
#: Steps of Fisher scoring for the coefficients' variances.
_STEPS = 12
#: Sums of squares below this share of what they were taken from are rounding.
_ROUNDING = 1e-10
#: Slices farther apart than so many usual steps say nothing of what lies between them.
_BRIDGED = 2.5


class _SliceEstimates(NamedTuple):
    """Slice j's coefficients b, for K covariates and C columns, solve ``precisions[j] @ b = scores[j]``."""

    precisions: np.ndarray  # (T, K, K)
    scores: np.ndarray  # (T, K, C)

    def shrunk(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """If the coefficients truly scatter with these ``variances``: the precision of each slice's departure
        from the mean of all, and that departure times its precision."""
        damping = np.linalg.inv(np.eye(len(variances)) + self.precisions * variances)
        precisions, scores = damping @ self.precisions, damping @ self.scores
        mean = np.linalg.lstsq(precisions.sum(axis=0), scores.sum(axis=0))[0]
        return precisions, scores - precisions @ mean

    def _scoring(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's slope by the variances, and their information."""
        (precisions, departures), columns = self.shrunk(variances), self.scores.shape[2]
        slope = (departures**2).sum(axis=(0, 2)) - columns * precisions.sum(axis=0).diagonal()
        return slope / 2, columns * (precisions**2).sum(axis=0) / 2

    def variances(self) -> np.ndarray:
        """Of each coefficient from slice to slice. It is 0 unless the slices clearly differ."""
        variances = np.zeros(self.scores.shape[1])
        slope, information = self._scoring(variances)
        changing = slope > _BEYOND_CHANCE * np.sqrt(information.diagonal())
        for _ in range(_STEPS):
            free = changing & ((variances > 0) | (slope > 0))
            step = np.linalg.lstsq(information[np.ix_(free, free)], slope[free])[0]
            variances[free] = np.maximum(variances[free] + step, 0)
            slope, information = self._scoring(variances)
        return variances


def _slice_sums(whitened: np.ndarray, firsts: np.ndarray, columns: int, spatial: int) -> np.ndarray:
    """Each slice's products of its values and covariates, once every patch has a trend of its own."""
    own = np.r_[columns : columns + spatial]
    rest, products = np.delete(np.arange(whitened.shape[2]), own), whitened.transpose(0, 2, 1) @ whitened
    across, whole = products[:, own][:, :, rest], products[:, rest][:, :, rest]
    inverse = np.linalg.pinv(products[:, own][:, :, own], _ROUNDING, hermitian=True)
    left = np.add.reduceat(whole - across.transpose(0, 2, 1) @ inverse @ across, firsts)
    # A covariate that is the same all over a slice leaves only rounding.
    told = left.diagonal(0, 1, 2) > _ROUNDING * np.add.reduceat(whole, firsts).diagonal(0, 1, 2)
    return left * told[:, None] * told[:, :, None]


class ChangingDrift(NamedTuple):
    """What is added to the covariates' coefficients at ``knots`` along an ``axis``, and linearly between.

    ``covariates``, here and below, are as the trend's basis scales them: (K, n).
    """

    axis: int
    knots: np.ndarray
    departures: np.ndarray  # (K, C, knots)
    #: The variance of each departure's error, (K, knots), in the kernel's units.
    doubts: np.ndarray
    #: The standard deviation of each coefficient from slice to slice: (K, C).
    spreads: np.ndarray

    @classmethod
    def estimated(
        cls,
        backend: Backend,
        kernel: Kernel,
        data: Measurements,
        basis: TrendBasis,
        series: Series | None,
        factors: np.ndarray,
    ) -> ChangingDrift | None:
        """None if no coefficient changes. The columns' kernels and noise are times their ``factors``."""
        if series is None or not len(basis.scales):
            return None
        basis, columns = basis._replace(trend=basis.trend or "constant"), len(factors)
        knots, firsts, members = Slices.of(backend, data.points, series, basis.size)
        if len(knots) < 2:
            return None
        whitener = Whitener(backend, data, backend.upload(members), basis)
        whitened = fetched(backend, whitener(Covariance(backend, kernel, basis.centre)))[..., :-1]
        whitened[..., :columns] /= np.sqrt(factors)
        sums = _slice_sums(whitened, firsts, columns, basis.spatial)
        precisions, scores = sums[:, columns:, columns:], sums[:, columns:, :columns]
        # The kernel may have taken the changes for noise, so its scale is measured again without them.
        explained = (scores * (np.linalg.pinv(precisions, _ROUNDING, hermitian=True) @ scores)).sum()
        total = np.trace(sums[:, :columns, :columns], axis1=1, axis2=2).sum()
        freedom = columns * max(len(data.noise) - len(members) * basis.size, 1)
        scale = max(total - explained, _ROUNDING * total) / freedom or 1.0
        estimates = _SliceEstimates(precisions / scale, scores / scale)
        if not (variances := estimates.variances()).any():
            return None
        precisions, departures = estimates.shrunk(variances)
        departures *= variances[:, None] * np.sqrt(factors)
        doubts = variances - variances**2 * precisions.diagonal(0, 1, 2)
        # A step beyond the ends, and into any long gap, the coefficients are the usual ones again.
        step = float(np.median(np.diff(knots)))
        wide = np.r_[True, np.diff(knots) > _BRIDGED * step, True]
        beyond = np.r_[knots[wide[:-1]] - step, knots[wide[1:]] + step]
        order = np.argsort(knots := np.r_[knots, beyond])
        departures = np.concatenate([departures, np.zeros((len(beyond), *departures.shape[1:]))])[order]
        doubts = np.vstack([np.maximum(doubts, 0), np.tile(variances, (len(beyond), 1))])[order]
        spreads = np.sqrt(variances[:, None] * factors)
        return cls(series.axis, knots[order], departures.transpose(1, 2, 0).copy(), doubts.T.copy(), spreads)

    def _between(self, backend: Backend, points: Array, lines: np.ndarray) -> Array:
        xp, along = backend.xp, backend.xp.ascontiguousarray(points[:, self.axis])
        knots, flat = backend.upload(self.knots), backend.upload(lines.reshape(-1, len(self.knots)))
        return xp.stack([xp.interp(along, knots, line) for line in flat]).reshape(*lines.shape[:-1], -1)

    def departures_at(self, backend: Backend, points: Array) -> Array:
        """(K, C, n)."""
        return self._between(backend, points, self.departures)

    def at(self, backend: Backend, points: Array, covariates: Array) -> Array:
        """What it adds to the mean: (C, n)."""
        return (self.departures_at(backend, points) * covariates[:, None]).sum(axis=0)

    def variance(self, backend: Backend, points: Array, missed: Array) -> Array:
        """What it adds to the variance, from the covariates less their own kriging."""
        return (self._between(backend, points, self.doubts) * missed * missed).sum(axis=0)

    def drawn(self, backend: Backend, points: Array, missed: Array, normals: np.ndarray) -> Array:
        """Draws (lines, n) of an error with that `variance`, from ``normals`` (K, lines, knots)."""
        xp, last = backend.xp, len(self.knots) - 1
        position = self._between(backend, points, np.arange(last + 1.0)[None])[0]
        before = xp.minimum(position.astype(np.int64), last - 1)
        share, total = position - before, 0
        sizes = missed * xp.sqrt(self._between(backend, points, self.doubts) / (share**2 + (1 - share) ** 2))
        for size, own in zip(sizes, backend.upload(normals), strict=True):
            total += own[:, before] * (size * (1 - share)) + own[:, before + 1] * (size * share)
        return total

    def removed(self, backend: Backend, data: Measurements, basis: TrendBasis) -> Measurements:
        """The samples without it."""
        xp, (values, covariates) = backend.xp, basis.split(data.values)
        own = self.at(backend, data.points, basis.at(data.points, covariates, xp)[basis.spatial :])
        return data._replace(values=xp.concatenate([values - own.T, covariates], axis=1))
