"""Fields that each lack a few of the same stations' readings, kriged from one factorisation of them all.

With P the stations' precision less what the trend takes, the readings M that a field lacks have the mean
-inv(P[M, M]) P[M, others] y and the covariance inv(P[M, M]), given its others. Filled with that mean, the
field has exactly the map of its own readings. Its variance is that of all the stations plus w' inv(P[M, M])
w, where w is the kriging weights of M at the place.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.exact import ExactPosterior, factor_of
from gpukern.kriging.holding import HOST, Mirror
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.posterior import Kriged, QueryTile
from gpukern.kriging.trend import TrendBasis

#: The share of its diagonal that is added to a block of the precision, which rounding then cannot break.
_JITTER = 1e-13


class _Lacking(NamedTuple):
    """The stations that one field lacks, and a ``root`` whose ``root.T @ root`` is their covariance."""

    stations: Array
    root: Array


def _precision(factor: np.ndarray, basis: TrendBasis, points: np.ndarray) -> np.ndarray:
    precision = lapack.dpotri(factor, lower=True)[0].T
    Q = basis.factored(solve_triangular(factor, basis.at(points, None).T, lower=True))[0]
    taken = solve_triangular(factor, Q, lower=True, trans="T")
    precision += np.triu(precision, 1).T
    precision -= taken @ taken.T
    return precision


def _filled(precision: np.ndarray, field: np.ndarray, basis: TrendBasis) -> _Lacking:
    """Put its kriged value in place of each NaN in the ``field``."""
    if not len(stations := np.flatnonzero(gaps := np.isnan(field))):
        return _Lacking(stations, np.empty((0, 0)))
    rows, level = precision[stations], basis.level(HOST, field[~gaps, None]) if not gaps.all() else 0.0
    block = rows[:, stations] * (1 + _JITTER * np.eye(len(stations)))
    root = np.ascontiguousarray(lapack.dtrtri(np.linalg.cholesky(block), lower=True)[0])
    field[stations] = level - root.T @ (root @ (rows @ np.where(gaps, 0, field - level)))
    return _Lacking(stations, root)


class MissingPosterior(ExactPosterior):
    """Its values have NaN, and no covariates. Its variances have a column for each field.

    It gives means, their slopes and their variances, but neither draws nor cells' means.
    """

    def __init__(self, job: Job, kernel: Kernel, data: Measurements, basis: TrendBasis) -> None:
        data = data.on(HOST)
        factor, fields = factor_of(job, kernel, data, basis), data.values.T.copy()
        precision = _precision(factor, basis, data.points)
        lacking = tuple(_filled(precision, field, basis) for field in fields)
        self._condition(job, kernel, data._replace(values=fields.T), basis, factor)
        self._lacking, self.further = Mirror(HOST, lacking), self.count
        self._upper = Mirror(HOST, self._held.on(HOST).transposed())
        #: The values with each gap as rough as the ground round it, where the kriged value would be smooth.
        self.plausible = self._roughened(precision, fields).T

    def _roughened(self, precision: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Plus a draw of each gap's error, scaled by the leave-one-out errors of the stations that fill
        it."""
        weights, rng = self._held.on(HOST).weights[: len(fields)], np.random.default_rng(0)
        squares = weights**2 / np.maximum(precision.diagonal(), np.finfo(float).tiny)
        for field, own, (stations, root) in zip(fields, squares, self._lacking.on(HOST), strict=True):
            says = np.abs(precision[stations])
            says[:, stations] = 0
            scales = np.sqrt(says @ own / np.maximum(says.sum(axis=1), np.finfo(float).tiny))
            field[stations] += scales * (rng.normal(size=len(stations)) @ root)
        return fields

    def sums(self, job: Job, where: Grid | Array, points: Array, features: Array, variance: bool) -> Array:
        """The further lines are the stations' weights about no trend."""
        if not variance:
            return super().sums(job, where, points, features, variance)
        backend, xp, side = job.backend, job.backend.xp, self._held.holder(job).backend
        held, targets = self._held.on(side), self.trend.coefficients.shape[1]
        K = Covariance(backend, self.kernel, self.centre).between(backend.upload(held.features), features)
        lines, whitened = held.sums(backend, K, False), xp.concatenate(list(held.whitened(backend, K)))
        each = (backend.matmul(backend.upload(b), whitened[-b.shape[1] :]) for b in self._upper.on(side))
        explained = xp.square(whitened).sum(axis=0)
        return xp.concatenate([lines[:targets], *each, lines[targets:], explained[None]])

    def kriged(self, job: Job, tile: QueryTile, variance: bool) -> Kriged:
        found, backend = super().kriged(job, tile, variance), job.backend
        if not variance:
            return found
        (size, targets), spread, weights = self.trend.coefficients.shape, self.trend.spread, found.further
        if size:
            by_trend = self._held.on(HOST).weights[targets:].T @ spread.T @ spread
            weights += backend.matmul(backend.upload(by_trend), found.missed)
        variances = backend.xp.zeros((targets, len(found.variance)))
        lacking = self._lacking.on(self._lacking.holder(job).backend)
        for line, (stations, root) in zip(variances, lacking, strict=True):
            if len(stations):
                errors = backend.matmul(backend.upload(root), weights[backend.upload(stations)])
                line += backend.xp.square(errors).sum(axis=0)
        variances += found.variance
        return found._replace(variance=variances.T)
