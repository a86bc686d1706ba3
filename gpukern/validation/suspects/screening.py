"""Each sample against what the others say of its place, in standard errors.

Kriging is the judge, whatever makes the map, since it alone knows how far off a prediction may be. A large
error is not enough: the top of a hill has one too. But once a blunder is left out, its neighbours are
ordinary, whereas a hill's still err the same way. So a standard error is widened to fit their errors.

A blunder also spoils the fitted kernel. So an *accused* sample is left out of the fit, and judged again. If
it fails, it is *convicted*, and predicts no other sample. If it passes, it is *cleared*. While they are only
accused, samples still speak for each other, so a hill is not peeled from the top down.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpukern.engine.job import Job
from gpukern.geometry.spaces import Geometry
from gpukern.io.samples import Samples
from gpukern.kriging.measurements import Measurements
from gpukern.operations.arguments import Call
from gpukern.validation.suspects.groups import bad_groups, deviation
from gpukern.validation.suspects.judge import MOST_TOGETHER, Judge, LeftOut

#: A sample is suspect beyond this many standard errors. One normal error in 1.7 million is.
THRESHOLD = 5.0
LEAST_SAMPLES = 10
_MOST_PASSES = 6
#: The largest of a dozen normal errors on one side is below this many standard deviations 13 times in 14.
_ORDINARY = 2.5
#: A standard error is this many times what a neighbour's error has beyond the ordinary. So a suspect errs ten
#: times as much as its neighbours, which the top of a smooth hill that has a few samples on it seldom does.
_WIDENING = 2.0
#: Blunders seldom lie side by side, so several at once must err this many times as much. At 1, peaks of
#: lognormal fields that hold two samples are lost.
_TOGETHER = 1.4
#: The median size of normal errors.
_MEDIAN_SIZE = 0.6745
#: Fewer changes than this share of the accused or the convicted hardly move the kernel.
_SETTLED = 0.1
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


def _differs(now: np.ndarray, before: np.ndarray) -> bool:
    return bool((now != before).sum() > _SETTLED * now.sum())


def _spread(sizes: np.ndarray) -> float:
    """The standard deviation of the ordinary errors. A few large ones raise a kernel's, but not this."""
    return float(np.median(sizes)) / _MEDIAN_SIZE


def _local_errors(left_out: LeftOut, telling: np.ndarray, threshold: float) -> np.ndarray:
    """Each sample's error and its widened standard error, as two rows.

    Its worst neighbours are left out with it only if all of them then fail. The errors of the ``telling``
    samples that pass show how narrow a standard error can be anywhere.
    """
    errors, std, least, support = left_out
    sizes = least[:, 0]
    widening = np.maximum(_WIDENING * (support - _ORDINARY * _spread(sizes)), 1)
    widening[:, 1:] *= _TOGETHER
    if (passing := telling & (least <= threshold * widening).all(axis=1)).any():
        widening = np.maximum(widening, deviation(sizes[passing]))
    together = (least > threshold * widening).argmax(axis=1)
    return np.stack([errors, std * widening])[:, np.arange(len(sizes)), together]


def _judged(job: Job, data: Measurements, geometry: Geometry | None, threshold: float) -> Verdict:
    judge, y = Judge(job.part(0.3), data, geometry), data.values[:, 0]
    judge.job = job.part(0.7 / _MOST_PASSES)
    groups = bad_groups(judge.points, y, judge.nearest)
    # So few can be left out together, and need not be convicted in advance.
    groups[np.bincount(groups + 1)[groups + 1] <= MOST_TOGETHER] = -1
    # The commonest value may be a floor, as 0 is for rain. Its small errors say little of the others.
    values, counts = np.unique(y, return_counts=True)
    telling = y != values[counts.argmax()]
    accused = convicted = groups >= 0
    fitted_without, cleared = np.zeros((2, len(y)), bool)
    judgements = np.empty((2, len(y)))
    for _ in range(_MOST_PASSES):
        if _differs(accused, fitted_without):
            judge.fit(~(fitted_without := accused))
        left_out, neighbours = judge.left_out(~convicted)
        errors, std = judgements = np.where(cleared, judgements, _local_errors(left_out, telling, threshold))
        sizes = np.abs(errors) / std
        suspect = sizes > threshold
        for group in np.unique(groups[groups >= 0]):
            if np.median(sizes[members := groups == group]) > _GROUP_SHARE * threshold:
                suspect[members] = True
            else:
                groups[members] = -1
        before, convicted = convicted, accused & suspect
        # Blunders side by side may fail only narrowly, until the kernel is fitted without them all.
        lenient_errors, lenient_std = _local_errors(left_out, telling, threshold / _TOGETHER)
        doubtful = _TOGETHER * np.abs(lenient_errors) > threshold * lenient_std
        if not _differs(convicted, before):  # until then, blunders may be speaking for the accused
            cleared |= accused & ~suspect & ~doubtful
        # A blunder can roughen the kernel so much that its neighbours seem to err with it.
        plain, tried = left_out.least[:, 0], accused
        worst_nearby = plain > plain[neighbours].max(axis=1)
        accused = suspect | ((tried | doubtful | worst_nearby) & (plain > threshold) & ~cleared)
        if (convicted == before).all() and not (accused & ~tried).any():
            break
    groups[groups >= 0] = np.unique(groups[groups >= 0], return_inverse=True)[1]
    return Verdict(y - errors, std, suspect, groups)


def screened(samples: Samples, threshold: float, settings: Any) -> Verdict:
    """For checked host samples, as arrays (N, C). A value that is NaN, or has no weight, is not judged."""
    X, table = samples.points, samples.values
    weights = np.ones(len(X)) if samples.weights is None else samples.weights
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
