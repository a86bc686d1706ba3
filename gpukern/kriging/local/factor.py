"""The factor for the standard errors at any place."""

from __future__ import annotations

import functools

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges, fetched
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.gaps import RING, Gaps
from gpukern.kriging.holding import Mirror
from gpukern.kriging.local.calibration import Calibration
from gpukern.kriging.local.table import PlaceTable
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.series import Series
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.trend import TrendBasis
from gpukern.kriging.whitening import Whitener
from gpukern.methods.neighbours import search_among
from gpukern.sizes import pieces

#: Fewer samples than this cannot tell rough ground from chance.
LEAST_SAMPLES = 20
#: Trials for each sample, and their limits, which all the columns share. The most place an interval to 3%.
_TRIALS_EACH, _TRIALS = 4, (256, 4000)
#: The weight of a ring's samples falls by e with each so many, outwards. From 6 to 30 did about equally well.
_NEAR_SAMPLES = 12
#: A ring takes the kernel's shape among so few samples. A long, thin term would draw it out of the place.
_PER_CELL = 4
#: Roughness is kept in a table, with so many nodes for each sample, within these limits, on up to three axes.
_NODES_EACH, _NODES, _TABLE_AXES = 4, (256, 1 << 15), 3
#: Rings in one task on the host, and what one takes on a device.
_AT_ONCE, _RING_BYTES = 2048, 1 << 15
#: Stands for a noise of 0 in logarithms.
_NO_NOISE = 1e-300


def _roughness(backend: Backend, whitened: Array) -> Array:
    """The mean square (n, C) of each ring's whitened values, from patches that end in the ring's own place.

    A sample counts for more if it is near, and if it bridges as wide a gap as that place does.
    """
    xp, pivots = backend.xp, whitened[:, :-1, -1]
    bridging = xp.where(xp.isinf(pivots), 0, 1 / (1 + whitened[:, -1:, -1] / pivots))
    weights = (bridging * bridging * xp.exp(xp.arange(1 - RING, 1) / _NEAR_SAMPLES))[..., None]
    return (weights * whitened[:, :-1, :-1] ** 2).sum(axis=1) / (weights.sum(axis=1) + 1e-300)


class LocalFactor:
    """For ``data`` in ``space``, whose values are less their trend. ``noise`` is a new measurement's.

    ``places``, here and below, are in the user's coordinates. It is pickled with host arrays alone.
    One that is given the ``calibration`` of another is for a few held-out places, and so makes no table.
    """

    def __init__(
        self,
        job: Job,
        kernel: Kernel,
        data: Measurements,
        noise: float,
        space: KrigingSpace,
        series: Series | None,
        places: Array,
        calibration: Calibration | None = None,
    ) -> None:
        self._kernel, self._noise, self._space = kernel, max(noise, _NO_NOISE), space
        self._frame, self._basis = (
            space.frame(kernel, data.points, _PER_CELL),
            TrendBasis.over(None, data.points),
        )
        self._series = series
        gaps = functools.cache(lambda: self._gaps(job, data))
        self.calibration = calibration or self._calibrated(gaps(), data)
        #: On many axes no table would do. The samples are few then, and each place gets its own ring.
        self._source: PlaceTable | Mirror[Measurements]
        if space.dim > _TABLE_AXES or calibration is not None:
            self._source = Mirror(job.backend, data)
        else:
            logs = functools.partial(self._logs, gaps(), data)
            nodes = np.clip(_NODES_EACH * len(data.noise), *_NODES)
            units = self._frame.reaches[: space.dim]
            self._source = PlaceTable(job.backend, logs, places, space.geometry, units, int(nodes))

    def _round(self, backend: Backend, points: Array) -> Array:
        return self._frame.rounded(self._frame.scaled(backend, points))

    def _gaps(self, job: Job, data: Measurements) -> Gaps:
        points = self._round(job.backend, data.points)
        return Gaps(job, points, search_among(job, points, column_ranges(points)), self._frame, self._series)

    def _whitened(self, backend: Backend, data: Measurements, members: Array) -> Array:
        return Whitener(backend, data, members, self._basis)(
            Covariance(backend, self._kernel, self._basis.centre)
        )

    def _calibrated(self, gaps: Gaps, data: Measurements) -> Calibration:
        backend, (count, columns) = gaps.job.backend, data.values.shape
        trials = gaps.trials(min(_TRIALS_EACH * count, max(_TRIALS[1] // columns, _TRIALS[0])))
        whitened = self._whitened(backend, data, trials)
        sill = float(backend.xp.where(trials < 0, 0, whitened[..., -1]).max())
        last, roughness = fetched(backend, whitened[:, -1]), fetched(backend, _roughness(backend, whitened))
        ground = gaps.ground(trials[:, -1])
        return Calibration.of(
            last[:, :-1], roughness, last[:, -1], ground, count, np.array([self._noise, sill])
        )

    def _logs(self, gaps: Gaps, data: Measurements, places: Array) -> Array:
        """The log of what roughness multiplies by, (n, C).

        Beyond the widest gap that was tried, the whole factor fades to 1.
        """
        job, backend, xp, (count, columns) = (
            gaps.job,
            gaps.job.backend,
            gaps.job.backend.xp,
            data.values.shape,
        )
        points, (floor, usual, trust, _, levels) = self._space.placed(xp, places), self.calibration
        asked = points, xp.zeros((len(points), columns)), xp.full(len(points), self._noise)
        both = Measurements(*(xp.concatenate(pair) for pair in zip(data, asked, strict=True)))

        def some(part: slice) -> Array:
            rings, distances = gaps.rings(self._round(backend, points[part]))
            own = xp.arange(count + part.start, count + part.stop)[:, None]
            roughness = _roughness(
                backend, self._whitened(backend, both, xp.concatenate([rings, own], axis=1))
            )
            job.advance()
            near = 1 / (1 + (distances[:, None] / gaps.widest) ** 2)
            return near * trust * (xp.log(roughness + floor) / 2 - usual) - (1 - near) * float(levels[-1])

        at_once = _AT_ONCE // columns if backend.on_host else job.memory // (_RING_BYTES * columns)
        return xp.concatenate(job.map(some, pieces(len(points), at_once + 1)))

    def __call__(self, job: Job, places: Array, variances: Array) -> Array:
        """(n, C), where the field has these ``variances``."""
        backend, xp, (*_, knots, levels) = job.backend, job.backend.xp, self.calibration
        if isinstance(self._source, PlaceTable):
            logs = self._source.at(backend, places)
        else:
            data = self._source.on(backend)
            logs = self._logs(self._gaps(job, data), data, places.astype(np.float64))
        logs += xp.interp(xp.log(variances + self._noise), *backend.upload(np.array([knots, levels])))[
            :, None
        ]
        return xp.exp(logs, out=logs)
