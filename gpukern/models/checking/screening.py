"""Each sample against what the others say of its place, in standard errors.

Kriging is the judge, whatever makes the map, since it alone knows how far off a prediction may be. A bad
sample spoils its neighbours' predictions and the fitted noise, so the suspects are set aside and all are
judged again, until that changes nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpukern.engine.job import Job
from gpukern.geometry.spaces import Geometry
from gpukern.kriging.measurements import Measurements
from gpukern.models.checking.groups import bad_groups
from gpukern.models.checking.judge import Judge
from gpukern.operations.arguments import Call
from gpukern.scale.batches import Arrays

#: A sample is suspect beyond this many standard errors. One normal error in 1.7 million is.
THRESHOLD = 5.0
LEAST_SAMPLES = 10
_MOST_PASSES = 5
#: A sample that is off by this many standard errors, and by more than each of so many neighbours, predicts
#: none of them in the next pass. Or it would make their errors large, and so its own look ordinary.
_DOUBTED, _RIVALS = 3.0, 6
#: The mean size of normal errors, without the largest 2 of 31.
_TRIMMED_MEAN = 0.71
#: A group stays suspect while the median of its samples is off by this share of the threshold.
_GROUP_SHARE = 0.6
#: Work for each sample, in the Gaussian pairs by which a backend is chosen.
_WORK = 300_000


class Verdict(NamedTuple):
    """For each sample. ``group`` numbers the groups of several suspects, and is -1 otherwise."""

    predicted: np.ndarray
    std: np.ndarray
    suspect: np.ndarray
    group: np.ndarray


def _widening(sizes: np.ndarray) -> np.ndarray:
    """Ground is rougher in some places than in others. A standard error is widened to fit the ``sizes`` of
    its neighbours' errors, without the largest two."""
    return np.maximum(np.sort(sizes, axis=1)[:, :-2].mean(axis=1) / _TRIMMED_MEAN, 1)


def _judged(job: Job, data: Measurements, geometry: Geometry | None, threshold: float) -> Verdict:
    judge, y = Judge(job.part(0.3), data, geometry), data.values[:, 0]
    judge.job = job.part(0.7 / _MOST_PASSES)
    groups = bad_groups(judge.points, y, judge.nearest)
    suspect, fitted_without = groups >= 0, np.zeros(len(y), bool)
    groups[np.bincount(groups + 1)[groups + 1] == 1] = -1
    doubted = suspect
    for done in range(_MOST_PASSES):
        if (suspect != fitted_without).sum() > 0.1 * suspect.sum():
            judge.fit(~(fitted_without := suspect))
        predicted, std, neighbours = judge.left_out(~doubted)
        raw = (np.abs(y - predicted) / std).astype(np.float32)
        std *= _widening(raw[neighbours])
        sizes, before = np.abs(y - predicted) / std, (suspect, doubted)
        suspect = sizes > threshold
        for group in np.unique(groups[groups >= 0]):
            if np.median(sizes[own := groups == group]) > _GROUP_SHARE * threshold:
                suspect[own] = True
            else:
                groups[own] = -1
        doubted = suspect | ((raw > _DOUBTED) & (raw > raw[neighbours[:, :_RIVALS]].max(axis=1)))
        if (suspect == before[0]).all() and (done or (doubted == before[1]).all()):
            break
    groups[groups >= 0] = np.unique(groups[groups >= 0], return_inverse=True)[1]
    return Verdict(predicted, std, suspect, groups)


def screened(samples: Arrays, threshold: float, settings: Any) -> Verdict:
    """For checked host samples, as arrays (N, C). A value that is NaN, or has no weight, is not judged."""
    X, table, weights = samples
    table, weights = table.reshape(len(X), -1), np.ones(len(X)) if weights is None else weights
    shape = table.shape
    verdict = Verdict(
        np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, bool), np.full(shape, -1)
    )
    with Call((), **settings) as call:
        call.points("X", X)
        job = call.start(None, X.shape[1], table.size * _WORK, needs_float64=True).part(1 / shape[1])
        for column, values in enumerate(table.T):
            rows = np.flatnonzero(~np.isnan(values) & (weights > 0))
            # A row that is listed twice would vouch for itself. Sorted, any order gives the same verdict.
            distinct, own = np.unique(
                np.c_[X[rows], values[rows]].astype(np.float64), axis=0, return_inverse=True
            )
            if len(distinct) < LEAST_SAMPLES:
                raise ValueError(
                    f"telling bad samples from good takes {LEAST_SAMPLES} different ones, but there are "
                    f"{len(distinct)}" + f" for target {column + 1}" * (shape[1] > 1)
                )
            means = np.bincount(own := own.ravel(), weights[rows]) / np.bincount(own)
            data = Measurements(distinct[:, :-1], distinct[:, -1:], means.mean() / means)
            found = _judged(job, data, call.geometry, threshold)
            for whole, part in zip(verdict, found, strict=True):
                whole[rows, column] = part[own]
    return verdict
