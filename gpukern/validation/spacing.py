"""How samples lie: their spread, how close their neighbours are, and how wide the gaps between them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpukern.engine.rows import column_ranges
from gpukern.geometry.charts import Globe
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.sizes import some_rows

RULES = ("scott", "silverman")
#: A sample in a block of this many gaps is on average about one gap from the samples outside it.
_GAPS_PER_BLOCK = 4
#: On each side, at most this share of the samples are strays, or else one of them.
#: Fewer samples than the second number have none.
_STRAYS, _LEAST_WITH_STRAYS = 0.02, 12
#: Strays lie beyond the rest by this many times the width of those.
_ASTRAY = 2
#: The samples from which the bulk of them is found.
_VIEWED = 10_000
#: Enough for a median to within a few per cent.
_PROBES = 512
#: A standard deviation within this share of the coordinates is their rounding.
_ROUNDING = 4 * np.finfo(np.float64).eps
#: Weights that are worth fewer samples than this rest on one of them, to 99.5 %.
_ONE_SAMPLE = 1.01


def spread_of(X: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Each axis's standard deviation, exactly 0 if it is constant, and the effective number of samples."""
    share = np.ones(len(X)) if weights is None else weights / np.float64(weights.max())
    share /= share.sum()
    count, heaviest, deviations = 1 / float(np.square(share).sum()), share.argmax(), []
    for column in X.T:
        offsets = column - np.float64(column[heaviest])
        offsets -= (share * offsets).sum()  # a dot product would wait longer for BLAS's threads to wake
        deviation = math.sqrt((share * offsets**2).sum() * count / (count - 1)) if count > 1 else 0.0
        deviations.append(deviation if deviation > _ROUNDING * abs(float(column[heaviest])) else 0.0)
    return np.array(deviations), count


def fill_constant_axes(widths: np.ndarray) -> np.ndarray:
    """An axis without spread has no scale of its own, and borrows the others' geometric mean, or 1."""
    known = widths[widths > 0]
    return np.where(widths > 0, widths, np.exp(np.log(known).mean()) if len(known) else 1.0)


def units_of(X: np.ndarray, added: int = 0) -> np.ndarray:
    """Each axis's own length. Not a standard deviation, which one stray sample can stretch.

    If a sphere has ``added`` an axis, its three share one.
    """
    low, tenth, ninth, high = np.quantile(X, [0, 0.1, 0.9, 1], axis=0).astype(np.float64)
    return shared(fill_constant_axes(np.where(ninth > tenth, ninth - tenth, high - low)), added)


def shared(each: np.ndarray, added: int) -> np.ndarray:
    """Something of each axis, with the greatest for all three of a sphere's if it has ``added`` one."""
    return np.r_[[each[: 1 + 2 * added].max()] * (1 + 2 * added), each[1 + 2 * added :]]


def stray_limits(some: np.ndarray) -> np.ndarray:
    """From a fair choice of the samples: the box, (2, d), beyond which one may be a stray."""
    if len(some) < _LEAST_WITH_STRAYS:
        return np.full((2, some.shape[1]), [[-np.inf], [np.inf]])
    few = math.ceil(_STRAYS * len(some))
    low, high = np.sort(some.astype(np.float64), axis=0)[[few, -1 - few]]
    margin = np.where(high > low, _ASTRAY * (high - low), np.inf)
    return np.array([low - margin, high + margin])


def are_strays(far: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a gap parts the far samples from the box of the ``rest``. A long tail has no such gap."""
    gaps = np.maximum(rest[0] - far, far - rest[1])
    return bool(len(far)) and bool((gaps > np.ptp(rest, axis=0)).any(axis=1).all())


def strays_of(X: np.ndarray) -> np.ndarray:
    """The rows of the few samples that lie far from all the rest, along some axis."""
    low, high = stray_limits(X[some_rows(len(X), _VIEWED)])
    is_far = ((low > X) | (high < X)).any(axis=1)
    return np.flatnonzero(
        is_far & (is_far.any() and not is_far.all() and are_strays(X[is_far], column_ranges(X[~is_far])))
    )


def named_inputs(axes: np.ndarray, dim: int) -> str:
    return f"input{'s' * (len(axes) > 1)} {', '.join(str(a + 1) for a in axes)} of {dim}"


def gathered_about(geometry: Geometry | None, X: np.ndarray) -> np.ndarray:
    """The samples, moved by whole periods so that no seam runs through them."""
    return X if geometry is None else geometry.about(np, X, geometry.box(X).mean(axis=1))


def laid_flat(geometry: Geometry | None, X: np.ndarray) -> np.ndarray:
    """The samples in coordinates whose plain distances tell how they lie. A sphere's have one more axis."""
    X = gathered_about(geometry, X)
    if not isinstance(geometry, Sphere):
        return X
    return Globe(geometry.radius).placed(np, X, column_ranges(X).mean(axis=0))


def rule_of_thumb(
    rule: str, X: np.ndarray, weights: np.ndarray | None, geometry: Geometry | None
) -> np.ndarray:
    """Scott's bandwidths, σ n^(-1/(d+4)), or Silverman's, which has n (d + 2) / 4 in place of n.

    An axis without spread gets 0.
    """
    deviations, count = spread_of(laid_flat(geometry, X), weights)
    if len(deviations) > X.shape[1]:  # the sphere's two directions share its three axes' variance
        deviations = np.r_[[np.linalg.norm(deviations[:3]) / math.sqrt(2)] * 2, deviations[3:]]
    if count < _ONE_SAMPLE:
        cause = "there is only 1 sample" if len(X) == 1 else "1 sample has all or nearly all of the weight"
        raise ValueError(f"{cause}, which leaves no spread for {rule!r} to scale: give a bandwidth")
    dim = max(int(np.count_nonzero(deviations)), 1)
    if rule == "silverman":
        count *= (dim + 2) / 4
    return deviations * count ** (-1 / (dim + 4))


class Spacing(NamedTuple):
    #: The median distance from a sample to the nearest other.
    neighbour: float
    #: The mean distance to the nearest sample from a point between two: a mean, so that wide gaps count.
    gap: float


def spacing_of(X: np.ndarray, unit: np.ndarray) -> Spacing:
    """The spacing, with each axis measured in its ``unit``."""
    points = (X - X[0].astype(np.float64)) / unit
    # A tree cannot split equal points, and they are no neighbours of each other.
    points = np.unique(np.ascontiguousarray(points).view(f"V{points[0].nbytes}")).view(np.float64)
    points = points.reshape(-1, X.shape[1])
    if len(points) == 1:
        return Spacing(1.0, 1.0)
    tree, rng = KDTree(points, balanced_tree=False), np.random.default_rng(0)
    first = rng.integers(len(points), size=_PROBES)
    start, end = points[first], points[(first + rng.integers(1, len(points), size=_PROBES)) % len(points)]
    between = start + rng.random((_PROBES, 1)) * (end - start)
    neighbour, gap = tree.query(start, k=2)[0][:, 1], tree.query(between)[0]
    gap = np.minimum(gap, np.quantile(gap, 0.9))  # or one stray sample would set the mean
    return Spacing(max(float(np.median(neighbour)), 1e-12), max(float(gap.mean()), 1e-12))


def gap_blocks(X: np.ndarray, unit: np.ndarray, spacing: Spacing, added: int) -> np.ndarray:
    """The sides of blocks whose samples, held out, are as far from the rest as a map's nodes are."""
    spans = shared(np.ptp(column_ranges(X), axis=0), added)
    return np.minimum(_GAPS_PER_BLOCK * spacing.gap * unit, np.where(spans > 0, spans / 2, np.inf))


def block_labels(X: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Which block each sample is in, numbered from 0."""
    labels = np.zeros(len(X), np.int64)
    for column, length in zip(X.T, side, strict=True):
        along = np.unique(np.floor((column - np.float64(column.min())) / length), return_inverse=True)[1]
        labels = np.unique(labels * len(X) + along, return_inverse=True)[1]
    return labels
