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
from gpukern.kriging.fit.climbing import Question
from gpukern.kriging.fit.family import MATERNS
from gpukern.kriging.holding import HOST
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.trend import TrendBasis
from gpukern.sizes import pieces

#: Patches in one call of the backend, which take some 10 MB; and samples whose neighbours are found at once.
_AT_ONCE, _SEARCHED = 1024, 1 << 16
#: A standard error is at least this share of the values' size, since below that they are rounding.
_ROUNDING = 1e-7
#: The neighbours whose own errors are looked at: on a map, the two nearest rings.
_NEIGHBOURS = 12
#: Errors side by side hide each other, so up to this many are left out at once.
MOST_TOGETHER = 4


class LeftOut(NamedTuple):
    """A row for each sample. In column k, its k worst neighbours are left out with it."""

    #: Its value less its prediction, and the standard error of that.
    errors: np.ndarray
    std: np.ndarray
    #: The smallest error among all that are left out, in standard errors.
    least: np.ndarray
    #: The largest error of the sample's own sign among the neighbours that remain, in standard errors.
    support: np.ndarray


def _left_out_in_turn(precision: np.ndarray, weighted: np.ndarray, rounding: float) -> LeftOut:
    """Leave out the first sample of each patch, and then its worst neighbours one after another.

    With Q the inverse of a patch's covariance, the samples S err from the others by inv(Q[S, S]) @ (Q y)[S],
    with the covariance inv(Q[S, S]). ``precision`` is Q among the nearest samples, and ``weighted`` is Q y.
    """
    patches, out = np.arange(len(weighted))[:, None], np.zeros((len(weighted), 1), int)
    columns = []
    for _ in range(MOST_TOGETHER):
        rows = precision[patches, out]
        covariance = np.linalg.inv(np.take_along_axis(rows, out[:, None], axis=2))
        errors = np.einsum("pij,pj->pi", covariance, weighted[patches, out])
        std = np.sqrt(np.abs(np.einsum("pii->pi", covariance)) + rounding**2)
        # The same formula for each remaining sample alone, in a patch that lacks those left out.
        diagonal = np.abs(np.einsum("pii->pi", precision) - ((covariance @ rows) * rows).sum(axis=1))
        diagonal[patches, out] = np.inf
        scores = weighted - np.einsum("pi,pij->pj", errors, rows)
        scores /= np.sqrt(diagonal) * np.sqrt(1 + rounding**2 * diagonal)
        support = (scores * np.sign(errors[:, :1])).max(axis=1)
        columns.append((errors[:, 0], std[:, 0], np.abs(errors / std).min(axis=1), support))
        scores = np.abs(scores)
        scores[patches, out] = -1
        out = np.c_[out, scores.argmax(axis=1)]
    return LeftOut(*np.stack(columns, axis=-1))


class Judge:
    """Of host ``data`` with one column of values, whose noise is known but for a factor."""

    def __init__(self, job: Job, data: Measurements, geometry: Geometry | None) -> None:
        self.job, self.data = job, data
        self.space = KrigingSpace.of(HOST, geometry, data.points)
        self._basis = TrendBasis.over("constant", self.space.placed(np, data.points))
        self._plain = self.space.unprojected().placed(np, data.points)
        self.fit(np.ones(len(data.noise), bool))
        frame = self.space.unprojected().frame(self._kernel, self._plain)
        #: The samples, where the values change equally fast in every direction.
        self.points = frame.rounded(frame.scaled(HOST, self._plain))

    def fit(self, trusted: np.ndarray) -> None:
        own = self.data.take(np.flatnonzero(trusted))
        own = own._replace(points=self.space.placed(np, own.points)).on(self.job.backend)
        kernel, self._noise = search.fit(
            self.job, own, Question(self.space, self._basis, MATERNS, noisy=True)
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

    def left_out(self, trusted: np.ndarray) -> tuple[LeftOut, np.ndarray]:
        """Each sample's errors from the ``trusted`` others, and which of those made them, nearest first."""
        backend, (_, values, noise) = self.job.backend, self.data
        covariance = Covariance(backend, self._kernel, self._plain[0])
        noise = np.maximum(noise * self._noise, covariance.least_noise(self._plain))
        others, level = self._others(np.flatnonzero(trusted)), np.median(values[trusted])
        padding, near = PATCH_STEP - 1 - others.shape[1], 1 + min(_NEIGHBOURS, others.shape[1])
        rounding = _ROUNDING * np.abs(values[trusted]).max()
        found = np.empty((len(LeftOut._fields), len(values), MOST_TOGETHER))

        def solve(part: slice) -> None:
            # With the nearest samples last, their part of the inverse takes only the last whitened rows.
            members = np.c_[np.arange(part.start, part.stop), others[part]][:, ::-1]
            members = np.pad(members, [(0, 0), (padding, 0)], mode="edge")
            variances = noise[members]
            variances[:, :padding] = np.inf
            features = covariance.features(self._plain[members.ravel()]).reshape(*members.shape, -1)
            columns = np.tile(np.eye(PATCH_STEP)[::-1][: near + 1], (len(members), 1, 1))
            columns[:, near] = values[members, 0] - level
            patches = Patches(features, backend.upload(variances), backend.upload(columns))
            whitened = backend.whiten(covariance.program, covariance.parameters, patches)[0]
            whitened = fetched(backend, whitened)[..., -near:]
            products = whitened[:, :near] @ whitened.transpose(0, 2, 1)
            found[:, part] = _left_out_in_turn(products[..., :near], products[..., near], rounding)
            self.job.advance()

        self.job.map(solve, pieces(len(values), _AT_ONCE))
        return LeftOut(*found), others
