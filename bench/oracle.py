"""The truth at sampled points: direct differences in float64, with the largest exponent subtracted.

It shares no code with the product. A kernel is its name here, with one bandwidth or one per axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bench.case import Accuracy

TOL = {"float32": 1e-5, "float64": 1e-11}
#: Coordinate differences that one check may take: about a second's worth.
_EFFORT = 4e8
#: Weights below exp(-this) of a point's largest cannot show in float64, even a billion of them.
_NEGLIGIBLE = 60.0


def log_kernel(kernel: str, squared: np.ndarray) -> np.ndarray:
    """The log of a kernel, at squared distances in bandwidths."""
    if kernel == "gaussian":
        return -0.5 * squared
    r = np.sqrt(squared)
    return {"exponential": lambda: -r, "matern": lambda: np.log1p(3**0.5 * r) - 3**0.5 * r}[kernel]()


def _growth(kernel: str, squared: np.ndarray) -> np.ndarray:
    """How far the contract lets the tolerance grow: with the exponent, from six bandwidths on."""
    return np.maximum(1, squared / 36 if kernel == "gaussian" else np.sqrt(squared) / 6)


def squared_distances(points: np.ndarray, samples: np.ndarray, bandwidth: Any = 1.0) -> Iterator[np.ndarray]:
    """From each point in turn to every sample, in bandwidths."""
    from scipy.spatial.distance import cdist

    centre = np.asarray(samples[0], np.float64)
    scaled = np.ascontiguousarray((samples - centre) / bandwidth)
    for point in (points - centre) / bandwidth:
        yield cdist(point[None], scaled, "sqeuclidean")[0]


def _weights(kernel: str, squared: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The samples that matter, their weights over the largest, its log, and the least squared distance."""
    least = squared.min()
    reach = least + 2 * _NEGLIGIBLE if kernel == "gaussian" else (least**0.5 + _NEGLIGIBLE) ** 2
    near = np.flatnonzero(squared <= reach)
    logs = log_kernel(kernel, squared[near])
    return near, np.exp(logs - logs.max()), logs.max(), least


def some_rows(count: int, samples: np.ndarray, effort: float = _EFFORT / 32) -> np.ndarray:
    """As many of ``count`` rows as can be checked quickly, the first and last among them."""
    affordable = int(np.clip(effort / samples.size, 8, 20_000))
    if affordable >= count:
        return np.arange(count)
    return np.unique([0, count - 1, *np.random.default_rng(0).integers(count, size=affordable)])


def _accuracy(error: np.ndarray, allowed: np.ndarray, nan_share: float) -> Accuracy:
    worst = math.nan if np.isnan(error).all() else float(np.nanmax(error))
    return Accuracy(worst, bool(nan_share == 0 and (error <= allowed).all()), nan_share)


def _smooth(
    kernel: str,
    bandwidth: Any,
    points: np.ndarray,
    samples: np.ndarray,
    values: np.ndarray,
    found: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per point: the error and its limit, as shares of the range, and the nearest squared distance."""
    values = np.asarray(values, np.float64).reshape(len(samples), -1)
    centre, span = values.mean(axis=0), np.ptp(values, axis=0)
    truth, nearest = np.empty((len(points), values.shape[1])), np.empty(len(points))
    for row, squared in enumerate(squared_distances(points, samples, bandwidth)):
        near, weights, _, nearest[row] = _weights(kernel, squared)
        truth[row] = weights @ (values[near] - centre) / weights.sum() + centre
    error = np.abs(found.reshape(truth.shape) - truth) / span
    rounding = np.abs(truth) * np.finfo(found.dtype).eps / span
    return error, TOL[found.dtype.name] * _growth(kernel, nearest)[:, None] + rounding, nearest


def smooth_accuracy(
    kernel: str, bandwidth: Any, points: np.ndarray, samples: np.ndarray, values: np.ndarray, result: Any
) -> Accuracy:
    """A smooth at scattered points. The error is a share of the values' range."""
    result, rows = np.asarray(result), some_rows(len(points), samples)
    error, allowed, _ = _smooth(kernel, bandwidth, points[rows], samples, values, result[rows])
    return _accuracy(error, allowed, 1 - np.isfinite(result).mean())


def grid_accuracy(
    kernel: str,
    bandwidth: Any,
    axes: Sequence[np.ndarray],
    samples: np.ndarray,
    values: np.ndarray,
    result: Any,
    max_distance: float = math.inf,
    effort: float = _EFFORT,
) -> Accuracy:
    """A smooth on a grid, at its corners and at random nodes, however far they are from the samples.

    Nodes beyond ``max_distance``, which takes one bandwidth for all axes, must be NaN and no others may.
    """
    shape = tuple(map(len, axes))
    corners = np.ravel_multi_index(np.transpose(list(itertools.product(*((0, n - 1) for n in shape)))), shape)
    index = np.unravel_index(np.union1d(corners, some_rows(math.prod(shape), samples, effort)), shape)
    nodes = np.stack([axis[along] for axis, along in zip(axes, index, strict=True)], axis=1)
    found = np.asarray(result[index])
    error, allowed, nearest = _smooth(kernel, bandwidth, nodes, samples, values, found)
    if max_distance == math.inf:
        whole = isinstance(result, np.ndarray)
        return _accuracy(error, allowed, 1 - np.isfinite(result if whole else found).mean())
    blank = nearest > (max_distance / bandwidth) ** 2
    kept = _accuracy(error[~blank], allowed[~blank], 1 - np.isfinite(found[~blank]).mean())
    return kept._replace(right=kept.right and bool(np.isnan(found[blank]).all()))


def sum_accuracy(
    kernel: str, bandwidth: Any, points: np.ndarray, samples: np.ndarray, weights: np.ndarray, result: Any
) -> Accuracy:
    """A kernel sum at scattered points. The error is a share of ``K @ abs(weights)``."""
    result, rows = (
        np.asarray(result),
        some_rows(len(points), samples if samples.size > weights.size else weights),
    )
    weights = np.asarray(weights, np.float64).reshape(len(samples), -1)
    error, allowed = [], []
    for row, squared in zip(rows, squared_distances(points[rows], samples, bandwidth), strict=True):
        near, terms, peak, nearest = _weights(kernel, squared)
        terms, some = terms * math.exp(peak), weights[near]
        error.append(np.abs(result[row] - terms @ some) / (terms @ np.abs(some)))
        allowed.append([TOL[result.dtype.name] * _growth(kernel, nearest) + np.finfo(result.dtype).eps])
    return _accuracy(np.array(error), np.array(allowed), 1 - np.isfinite(result).mean())
