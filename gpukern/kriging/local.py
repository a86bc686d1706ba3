"""Standard errors that follow the ground: wider where it is rough, and narrower where it is calm.

One kernel gives one variance for a layout of samples, wherever that is. Here it is multiplied by a factor of
two things. The first is the place's *roughness*: how badly the kernel predicts the samples of a ring round it,
each from those farther out. The second is the variance itself, which says how wide a gap is being bridged.
How much either counts is fitted to trials, so a roughness that says nothing of the errors changes nothing.
"""

from __future__ import annotations

import math

import numpy as np

from gpukern.backends.protocol import Array, Lookup
from gpukern.engine.job import Job
from gpukern.engine.rows import Nodes, column_ranges, fetched
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.gaps import RING, Gaps, K
from gpukern.kriging.holding import Mirror
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.series import series_axis
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.trend import TrendBasis
from gpukern.kriging.whitening import Whitener
from gpukern.methods.neighbours import search_among
from gpukern.sizes import pieces, some_rows

#: Fewer samples than this cannot tell rough ground from chance.
LEAST_SAMPLES = 20
#: Trials for each sample, and the most, for all the columns together. They place a 95% interval to 3%.
_TRIALS_EACH, _MOST_TRIALS = 4, 4000
#: The weight of a ring's samples falls by e with each so many, outwards. From 6 to 30 did about equally well.
_NEAR_SAMPLES = 12
#: No ground is taken to have less than this share of the usual squared roughness.
_CALMEST = K("FL", 0.05)
#: The factor is free at these quantiles of the trials' variances, and linear between them in logarithms.
_KNOTS = (0.05, 0.5, 0.95)
#: The trials that each coefficient's prior of 0 is worth: the level's, each knot's, and the roughness's.
_PRIORS = np.array([1.0, 10.0, 10.0, 10.0, 4.0])
#: Newton's steps for them, the mean size of a normal error, and the size that 95% of such errors are within.
_STEPS, _MEAN_SIZE, _COVERING = 20, math.sqrt(2 / math.pi), 1.959964
#: Stands for a noise of 0 in logarithms.
_SURE = 1e-300
#: With so many samples, the trials' own 95% point is half believed.
_DOUBTING_SAMPLES = 100
#: Roughness is kept in a table, with so many nodes for each sample, within these limits, on up to three axes.
_NODES_EACH, _NODES, _TABLE_AXES = 4, (256, 1 << 16), 3
#: Rings in one task on the host, and the samples by which a table's nodes are spaced.
_AT_ONCE, _SPACED_BY = 2048, 2048


def _roughness(whitened: Array, xp: object) -> Array:
    """The mean square (n, C) of each ring's whitened values, from patches that end in the ring's own place.

    A sample counts for more if it is near, and if it bridges as wide a gap as that place does.
    """
    bridging = 1 / (1 + whitened[:, -1:, -1] / whitened[:, :-1, -1])
    nearness = xp.exp(xp.arange(1 - RING, 1) / _NEAR_SAMPLES)
    weights = xp.where(xp.isinf(whitened[:, :-1, -1]), 0, bridging * bridging * nearness)[..., None]
    return (weights * whitened[:, :-1, :-1] ** 2).sum(axis=1) / (weights.sum(axis=1) + 1e-300)


def _regressed(terms: np.ndarray, sizes: np.ndarray, weight: float) -> np.ndarray:
    """Coefficients under which ``sizes / exp(terms @ them)`` are on average those of normal errors."""
    found = np.zeros(terms.shape[1])
    for _ in range(_STEPS):
        ratios = sizes * np.exp(-terms @ found) / _MEAN_SIZE
        curvature = weight * terms.T * np.maximum(ratios, 0.5) @ terms + np.diag(_PRIORS)
        step = np.linalg.solve(curvature, weight * terms.T @ (1 - ratios) + _PRIORS * found)
        found -= step / max(1, np.abs(step).max())
    return found


class LocalFactor:
    """What multiplies the standard errors of ``data``, whose values are less their trend and in ``space``.

    ``places`` are the samples in the user's coordinates. It is pickled with host arrays alone.
    """

    def __init__(
        self, job: Job, kernel: Kernel, data: Measurements, noise: float, space: KrigingSpace, places: Array
    ) -> None:
        self._kernel, self._noise, self._space = kernel, noise, space
        self._frame, self._basis = space.frame(kernel, data.points), TrendBasis.over(None, data.points)
        gaps = self._gaps(job, data)
        self._calibrate(gaps, data)
        self._axes = None if space.dim > _TABLE_AXES else self._spaced(job, places, len(data.noise))
        self._held = Mirror(job.backend, data if self._axes is None else self._tabulated(gaps, data, self._axes))

    def _round(self, job: Job, points: Array) -> Array:
        return self._frame.rounded(self._frame.scaled(job.backend, points))

    def _gaps(self, job: Job, data: Measurements) -> Gaps:
        points, series = self._round(job, data.points), series_axis(job.backend, data.points, self._space)
        return Gaps(job, points, search_among(job, points, column_ranges(points)), self._frame, series)

    def _whitened(self, job: Job, data: Measurements, members: Array) -> Array:
        covariance = Covariance(job.backend, self._kernel, self._basis.centre)
        return Whitener(job.backend, data, members, self._basis)(covariance)

    def _calibrate(self, gaps: Gaps, data: Measurements) -> None:
        backend, (count, columns) = gaps.job.backend, data.values.shape
        trials = gaps.trials(min(_TRIALS_EACH * count, max(_MOST_TRIALS // columns, _NODES[0])))
        whitened = self._whitened(gaps.job, data, trials)
        sill = math.log(float(backend.xp.where(trials < 0, 0, whitened[..., -1]).max()))
        least = math.log(max(self._noise, _SURE)) 
        last, rough = fetched(backend, whitened[:, -1]), fetched(backend, _roughness(whitened, backend.xp))
        varying = rough.any(axis=0)  # a field of one value has no errors to learn from
        sizes, rough = np.abs(last[:, :-1][:, varying]).ravel(), rough[:, varying].ravel()
        logs = np.log(last[:, -1]).repeat(varying.sum())
        self._floor, self._usual, self._trust, self._knots, self._levels = 1.0, 0.0, 0.0, np.zeros(1), np.zeros(1)
        if not sizes.any():
            return
        self._floor = _CALMEST * float(np.exp(np.log(rough[rough > 0]).mean()))
        rough = np.log(rough + self._floor) / 2
        self._usual, knots = float(rough.mean()), np.quantile(logs, _KNOTS)
        shares = [np.interp(logs, knots, one) for one in np.eye(len(knots))]
        terms = np.column_stack([np.ones(len(logs)), *shares, rough - self._usual])
        level, *levels, trust = found = _regressed(terms, sizes, min(count / len(trials), 1))
        # Errors with long tails are on average smaller than normal ones that the same intervals cover.
        covering = np.quantile(sizes * np.exp(-terms @ found), K('COV', 0.95)) / _COVERING
        level += math.log(covering or 1) * count / (count + _DOUBTING_SAMPLES)
        # Well beyond the trials on either side, the kernel's own variance is all that is known.
        before = [least] if least < knots[0] - 1 else []
        after = [sill] if sill > knots[-1] + 1 else []
        self._trust, self._knots = float(trust), np.r_[before, knots, after]
        self._levels = np.pad(level + np.array(levels), (len(before), len(after)))

    def _logs(self, gaps: Gaps, data: Measurements, places: Array) -> Array:
        """The log of what roughness multiplies by, (n, C), at ``places`` in the user's coordinates."""
        job, xp, count = gaps.job, gaps.job.backend.xp, len(data.noise)
        points = self._space.placed(xp, places)
        asked = Measurements(points, xp.zeros((len(points), data.values.shape[1])), xp.full(len(points), self._noise))
        both = Measurements(*(xp.concatenate(pair) for pair in zip(data, asked, strict=True)))

        def some(part: slice) -> Array:
            rings, distances = gaps.rings(self._round(job, points[part]))
            members = xp.concatenate([rings, xp.arange(count + part.start, count + part.stop)[:, None]], axis=1)
            rough = _roughness(self._whitened(job, both, members), xp)
            trust = self._trust / (1 + (distances / gaps.widest) ** 2)
            return trust[:, None] * (xp.log(rough + self._floor) / 2 - self._usual)

        at_once = _AT_ONCE if job.backend.on_host else job.memory // (1024 * (RING + 1)) + 1
        return xp.concatenate(job.map(some, pieces(len(points), at_once)))

    def _spaced(self, job: Job, places: Array, count: int) -> list[np.ndarray]:
        """The table's nodes along each axis. Half of them follow the samples, so that strays cost few."""
        geometry, ends = self._space.geometry, column_ranges(places)
        some = fetched(job.backend, places[job.backend.upload(some_rows(len(places), _SPACED_BY))]).astype(float)
        self._centre = ends.mean(axis=0) if geometry is None else geometry.box(some).mean(axis=1)
        some = np.vstack([some, ends]) if geometry is None else geometry.about(np, some, self._centre)
        reaches = self._frame.reaches[: self._space.dim]
        spans = np.ptp(some, axis=0) / (reaches if geometry is None else geometry.in_coordinates(reaches))
        wanted, varying = np.clip(_NODES_EACH * count, *_NODES), spans > 0
        # Cells are about as long as wide in the kernel's terms, but no axis takes more than a plane's would.
        shares = np.log(spans[varying]) - np.log(spans[varying]).mean()
        counts = np.ones(len(spans))
        counts[varying] = wanted ** (1 / len(shares)) * np.exp(shares / max(1, np.abs(shares).max() / math.log(4)))
        axes, periods = [], {} if geometry is None else geometry.periods(len(spans))
        for axis, x in enumerate(np.sort(some, axis=0).T):
            span = (x[-1] - x[0]) or reaches[axis]
            ranks = np.linspace(0, 1, len(x)) + (x - x[0]) / span
            nodes = np.interp(np.linspace(0, ranks[-1], math.ceil(counts[axis])), ranks, x)
            beyond = span * np.array([0.1, 0.5, 10])
            nodes = np.r_[x[0] - beyond, nodes, x[-1] + beyond]
            if axis in periods:
                low, high = self._centre[axis] + periods[axis] * np.array([-0.5, 0.5])
                nodes = np.r_[low, nodes.clip(low, high), high]
            axes.append(np.unique(nodes.clip(-90, 90) if (axis, self._space.centre is None) == (1, False) else nodes))
        return axes

    def _tabulated(self, gaps: Gaps, data: Measurements, axes: list[np.ndarray]) -> tuple[Array, ...]:
        """The table, (nodes, C), and its axes."""
        xp, own = gaps.job.backend.xp, [gaps.job.backend.upload(axis) for axis in axes]
        nodes = xp.stack(xp.meshgrid(*own, indexing="ij", copy=False), axis=-1)
        table = self._logs(gaps, data, nodes.reshape(-1, len(axes))).reshape(*nodes.shape[:-1], -1)
        return xp.ascontiguousarray(table.reshape(-1, table.shape[-1])), *own

    def _looked_up(self, job: Job, places: Array) -> Array:
        backend, xp, geometry = job.backend, job.backend.xp, self._space.geometry
        table, *axes = self._held.on(backend)
        places = places if geometry is None else geometry.about(xp, places, self._centre)
        along = [
            xp.interp(xp.ascontiguousarray(places[:, a], np.float64), axis, xp.arange(len(axis), dtype=np.float64))
            for a, axis in enumerate(axes)
        ]
        shape, zeros = tuple(map(len, axes)), np.zeros(len(axes))
        found = xp.empty((len(places), table.shape[1]))
        lookup = Lookup(table, shape, zeros, zeros + 1, zeros, np.array(shape, float), zeros, True, False)
        backend.look_up(lookup, xp.stack(along, axis=1), found)
        return found

    def __call__(self, job: Job, places: Array, variances: Array) -> Array:
        """(n, C), at ``places`` in the user's coordinates, where the field has these ``variances``."""
        xp, upload = job.backend.xp, job.backend.upload
        if self._axes is None:
            data = self._held.on(job.backend)
            logs = self._logs(self._gaps(job, data), data, places.astype(np.float64))
        else:
            logs = self._looked_up(job, places)
        gaps = xp.log(variances + max(self._noise, _SURE))
        logs += xp.interp(gaps, upload(self._knots), upload(self._levels))[:, None]
        return xp.exp(logs, out=logs)
