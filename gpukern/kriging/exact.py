"""The posterior from one factorisation of all the samples' covariance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.holding import HOST, Mirror
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.posterior import Posterior
from gpukern.kriging.series import Series
from gpukern.kriging.slopes import Move, SlopeCovariance
from gpukern.kriging.trend import Trend, TrendBasis
from gpukern.sizes import pieces

#: The least noise is raised by each of these in turn, until rounding no longer breaks the factorisation.
_RETRIES = (1.0, 1e2, 1e4)
#: Rows of the inverse factor in one product. Most of the zeros above its diagonal are then skipped.
_BAND = 192
#: Covariances in a tile: 16 MB, and some tenths of a second with the variance.
_ENTRIES = 1 << 21
#: On a device 2 GB, which is some hundredths of a second.
_DEVICE_ENTRIES = 1 << 28


def _factor(job: Job, kernel: Kernel, data: Measurements, centre: np.ndarray) -> np.ndarray:
    covariance = Covariance(job.backend, kernel, centre)
    features, least = covariance.features(data.points), covariance.least_noise(data.points)
    for retry in _RETRIES:
        K = job.backend.to_host(covariance.between(features, features)).T
        K[np.diag_indices(len(K))] += np.maximum(data.noise, retry * least)
        factor, failed = lapack.dpotrf(K, lower=True, overwrite_a=True)
        if not failed:
            return factor
        job.advance()
    raise ValueError(f"{kernel!r} is not positive definite on these samples, so it is no covariance")


def factor_and_trend(
    job: Job, kernel: Kernel, data: Measurements, basis: TrendBasis
) -> tuple[np.ndarray, Trend]:
    """The Cholesky factor of the covariance of host ``data``, and the trend that it gives."""
    values, covariates = basis.split(data.values)
    factor, level = _factor(job, kernel, data, basis.centre), basis.level(HOST, values)
    given = np.hstack([values - level, basis.at(data.points, covariates).T])
    return factor, Trend.estimated(basis, solve_triangular(factor, given, lower=True), level)


class ExactPosterior(Posterior):
    def __init__(
        self, job: Job, kernel: Kernel, data: Measurements, basis: TrendBasis, series: Series | None
    ) -> None:
        """The samples are few, and are factored on the host. All are neighbours, in series or not."""
        self.kernel, self.centre, self.units, data = kernel, basis.centre, basis.units, data.on(HOST)
        (factor, self.trend), self._count = factor_and_trend(job, kernel, data, basis), len(data.noise)
        weights = cho_solve((factor, True), self.trend.columns(data.points, data.values))
        job.advance(0.6)
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        bands = [np.ascontiguousarray(inverse[part, : part.stop]) for part in pieces(len(inverse), _BAND)]
        features = Covariance(HOST, kernel, self.centre).features(data.points)
        self._held = Mirror(HOST, (features, np.ascontiguousarray(weights.T), *bands))
        job.advance(0.4)

    def tile_size(self, job: Job) -> int:
        most = _ENTRIES if job.backend.on_host else _DEVICE_ENTRIES
        return min(job.memory // (32 * job.threads), most) // (self._count + _BAND)

    def sums(self, job: Job, where: Grid | Array, points: Array, features: Array, variance: bool) -> Array:
        backend, covariance = job.backend, Covariance(job.backend, self.kernel, self.centre)
        samples, weights, *bands = self._held.on(self._held.holder(job).backend)
        K = covariance.between(backend.upload(samples), features)
        lines = [backend.matmul(backend.upload(weights), K)]
        if variance:
            explained = backend.xp.zeros(len(points))
            for band in bands:
                whitened = backend.matmul(backend.upload(band), K[: band.shape[1]])
                explained += (whitened * whitened).sum(axis=0)
            lines.append(explained[None])
        return backend.xp.concatenate(lines)

    def slopes(self, job: Job, covariance: SlopeCovariance, points: Array, moves: Sequence[Move]) -> Array:
        backend, features = job.backend, covariance.plain.features(points)
        samples, weights, *_ = self._held.on(self._held.holder(job).backend)
        samples = covariance.values(backend.upload(samples))
        weights = backend.upload(weights[: self.trend.coefficients.shape[1]])
        each = (covariance.formula.between(samples, covariance.slopes(features, move)) for move in moves)
        return backend.xp.stack([backend.matmul(weights, K) for K in each])
