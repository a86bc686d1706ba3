"""Kriging each sample from its nearest others: leave-one-out, at a cost that is linear in the samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import PATCH_STEP, Patches
from gpukern.engine.job import Job
from gpukern.engine.rows import fetched
from gpukern.functions import nearest
from gpukern.geometry.spaces import Geometry
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.fit import search
from gpukern.kriging.frame import Frame
from gpukern.kriging.holding import HOST
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.trend import TrendBasis
from gpukern.sizes import pieces

#: Patches in one call of the backend, which take some 5 MB; and samples whose neighbours are found at once.
_AT_ONCE, _SEARCHED = 1024, 1 << 16
#: A standard error is at least this share of the values' size, since below that they are rounding.
_ROUNDING = 1e-7


class LeftOut(NamedTuple):
    """Each sample's prediction, its standard error, and the samples that made it, nearest first."""

    predicted: np.ndarray
    std: np.ndarray
    neighbours: np.ndarray


class Judge:
    """Of host ``data`` with one column of values, whose noise is known but for a factor."""

    def __init__(self, job: Job, data: Measurements, geometry: Geometry | None) -> None:
        self.job, self.data = job, data
        self.space = KrigingSpace.of(HOST, geometry, data.points)
        self._basis = TrendBasis.over("constant", self.space.placed(np, data.points))
        self._plain = self.space.unprojected().placed(np, data.points)
        self.fit(np.ones(len(data.noise), bool))
        frame = Frame.of(self._kernel, self._plain)
        #: The samples, where the values change equally fast in every direction.
        self.points = frame.rounded((self._plain - frame.centre) / self.space.unprojected().tied(frame.units))

    def fit(self, trusted: np.ndarray) -> None:
        own = self.data.take(np.flatnonzero(trusted))
        kernel, self._noise = search.fit(
            self.job, own.on(self.job.backend), self.space, self._basis, None, True
        )
        self._kernel = self.space.unprojected().covariance(kernel)

    def nearest(self, points: np.ndarray, among: np.ndarray, count: int) -> Any:
        job = self.job
        return nearest(points, among, k=count, backend=job.backend.name, threads=job.threads)

    def _others(self, witnesses: np.ndarray) -> np.ndarray:
        count, among = min(PATCH_STEP, len(witnesses)), self.points[witnesses]
        found = np.empty((len(self.points), count - 1), np.int32)
        for part in pieces(len(found), _SEARCHED):
            index = witnesses[self.nearest(self.points[part], among, count)[1]]
            itself = index == np.arange(part.start, part.stop)[:, None]
            itself[:, -1] |= ~itself.any(axis=1)
            found[part] = index[~itself].reshape(len(index), -1)
        return found

    def left_out(self, trusted: np.ndarray) -> LeftOut:
        """Each sample comes last in a patch, so that its whitened value is its error from the others."""
        backend, (_, values, noise) = self.job.backend, self.data
        covariance = Covariance(backend, self._kernel, self._plain[0])
        noise = np.maximum(noise * self._noise, covariance.least_noise(self._plain))
        neighbours, (errors, variances) = self._others(np.flatnonzero(trusted)), np.empty((2, len(values)))
        level = np.median(values[trusted])

        def solve(part: slice) -> None:
            members = np.tile(np.arange(part.start, part.stop)[:, None], PATCH_STEP)
            members[:, : neighbours.shape[1]] = neighbours[part]
            own = noise[members]
            own[:, neighbours.shape[1] : -1] = np.inf
            features = covariance.features(self._plain[members.ravel()]).reshape(*members.shape, -1)
            columns = (values[members, 0] - level)[:, None]
            patches = Patches(features, backend.upload(own), backend.upload(columns))
            whitened, pivots = backend.whiten(covariance.program, covariance.parameters, patches)
            variances[part] = fetched(backend, pivots[:, -1])
            errors[part] = fetched(backend, whitened[:, 0, -1]) * np.sqrt(variances[part])
            self.job.advance()

        self.job.map(solve, pieces(len(values), _AT_ONCE))
        rounding = _ROUNDING * np.abs(values[trusted]).max()
        return LeftOut(values[:, 0] - errors, np.hypot(np.sqrt(variances), rounding), neighbours)
