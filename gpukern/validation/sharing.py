"""Whether samples that lie together share their errors, judged from their values.

Each row is predicted from the groups around its own. If errors are independent, the scatter of a group's
residuals says how far their mean can be from 0. If they are shared, the mean is farther: this is the analysis
of variance's test for lack of fit. Detail too fine for the other groups to predict counts as a shared error,
since no values can tell the two apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import fdtr

from gpukern.sizes import some_rows

#: Errors are shared if the mean residuals have this many times the variance that independent ones give. At 2
#: a row's twins predict it as well as other groups can. The margin is for chance: in simulations, 2 took
#: one set of 30 replicated doses in seven for twins, and 3 missed one set in five of stations with offsets.
_SHARED = 2.5
#: So many runs of a group's rows are judged, each at most so long. A whole track would average its drift out.
_MOST_RUNS, _RUN = 128, 32
#: A row is predicted from this many groups for each axis, up to four axes: enough to follow a curve.
_NEIGHBOURS_PER_AXIS, _MOST_NEIGHBOURS = 6, 24
#: The share of noise in the Gaussian process that predicts. It keeps close neighbours' weights moderate.
_NUGGET = 1e-3
#: A run's scatter is pooled with the nearest runs' until it is above 0 and has these degrees of freedom:
#: counts of a rare event may well be equal. It is pooled no further, since noise varies from place to place.
_ENOUGH_FREEDOM = 20


class _Misfit(NamedTuple):
    """A run's two sums of squares for each target. With independent errors each estimates their variance."""

    #: From the mean residual, with one degree of freedom.
    of_mean: np.ndarray
    #: From the residuals' scatter, with ``freedom`` degrees.
    of_scatter: np.ndarray
    freedom: int


def share_errors(points: np.ndarray, y: np.ndarray, groups: np.ndarray, along: int | None = None) -> bool:
    """Whether rows with one label in ``groups``, numbered from 0, share the errors of ``y`` (N, C).

    Groups are compact, or else they are series that run ``along`` an axis. Values that tell nothing, such as
    equal ones, are taken to share them.
    """
    sizes = np.bincount(groups)
    if sizes.max() == 1:
        return True
    # A compact group's rows are shuffled, since a file may be sorted by its values.
    position = np.random.default_rng(0).random(len(y)) if along is None else points[:, along]
    order = np.lexsort((position, groups))
    points, y, position, groups = points[order], y[order].astype(np.float64), position[order], groups[order]
    points = points if along is None else np.delete(points, along, axis=1)
    ends = np.cumsum(sizes)
    starts = ends - sizes
    centres, means = (np.add.reduceat(array, starts) / sizes[:, None] for array in (points, y - y[0]))
    y, rows = y - y[0], np.arange(len(y))
    firsts = np.flatnonzero(((rows - starts[groups]) % _RUN == 0) & (rows + 1 < ends[groups]))
    firsts = firsts[some_rows(len(firsts), _MOST_RUNS)]
    count = min(_NEIGHBOURS_PER_AXIS * points.shape[1], _MOST_NEIGHBOURS, len(sizes) - 1)
    probes, misfits = centres[groups[firsts]], []
    for first, near in zip(
        firsts, KDTree(centres, balanced_tree=False).query(probes, count + 1)[1], strict=True
    ):
        own = groups[first]
        run, near = slice(first, min(first + _RUN, ends[own])), near[near != own][:count]
        weights = _weights(centres[near] - centres[own], points[run] - centres[own])
        if along is None:
            misfits.append(_misfit(y[run], weights, means[near], 1 / sizes[near], ordered=False))
        else:  # each other series is read where this row is, so that a day's weather cancels
            read = [starts[g] + _nearest(position[starts[g] : ends[g]], position[run]) for g in near]
            used, columns = np.unique(np.transpose(read), return_inverse=True)
            spread = np.zeros((len(weights), len(used)))
            np.put_along_axis(spread, columns.reshape(weights.shape), weights, axis=1)
            misfits.append(_misfit(y[run], spread, y[used], np.ones(len(used)), ordered=True))
    return _means_are_too_far(misfits, probes)


def _weights(neighbours: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Ordinary kriging's weights (points, neighbours), under a Gaussian as wide as the neighbours are far."""
    width = 2 * np.square(neighbours).sum(axis=1).max() or 1.0
    system = np.ones((len(neighbours) + 1,) * 2) + _NUGGET * np.eye(len(neighbours) + 1)
    system[:-1, :-1] += np.expm1(-cdist(neighbours, neighbours, "sqeuclidean") / width)
    system[-1, -1] = 0
    wanted = np.vstack([np.exp(-cdist(neighbours, points, "sqeuclidean") / width), np.ones(len(points))])
    return np.linalg.solve(system, wanted)[:-1].T


def _nearest(ascending: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, wanted)


def _misfit(
    y: np.ndarray, weights: np.ndarray, others: np.ndarray, variances: np.ndarray, ordered: bool
) -> _Misfit:
    """Of rows that ``weights`` predict from ``others``, whose variances are given as shares of a row's.

    The scatter of ``ordered`` rows is that from each to the next, which leaves out a drift that they share.
    Equal values have none, whatever the rounding.
    """
    residuals, freedom = (y - y[0]) - weights @ (others - y[0]), len(y) - 1
    contrasts = np.diff(np.eye(len(y)), axis=0) if ordered else np.eye(len(y)) - 1 / len(y)
    expected = np.square(contrasts).sum() + np.square(contrasts @ weights).sum(axis=0) @ variances
    return _Misfit(
        np.square(residuals.mean(axis=0)) / (1 / len(y) + np.square(weights.mean(axis=0)) @ variances),
        np.square(contrasts @ residuals).sum(axis=0) * freedom / expected * (y != y[0]).any(axis=0),
        freedom,
    )


def _means_are_too_far(misfits: list[_Misfit], places: np.ndarray) -> bool:
    """Each run votes with its F ratio's quantile, so that a sharp peak or a blunder has only its own vote."""
    of_mean, of_scatter, freedom = map(np.array, zip(*misfits, strict=True))
    distances = cdist(places, places) - np.eye(len(places))  # a run comes before others of its group
    near = np.argsort(distances, axis=1, kind="stable")
    freedom, runs, majority = np.cumsum(freedom[near], axis=1), np.arange(len(near)), 0.0
    for mean, scatter in zip(of_mean.T, of_scatter.T, strict=True):
        pooled = np.cumsum(scatter[near], axis=1)
        last = np.argmax((freedom >= _ENOUGH_FREEDOM) & (pooled > 0) | (runs == runs[-1]), axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = mean * freedom[runs, last] / pooled[runs, last]
        majority += np.nansum(fdtr(1, freedom[runs, last], ratios / _SHARED) - 0.5)
    return bool(majority >= 0)
