"""The box that a map covers: as it is stated, or round the samples; and whether a stated one is a slip."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.grid import check_bounds
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.geometry.text import spans_text
from gpukern.kernels.units import Units
from gpukern.messages import warn

#: Samples whose widest gap is at most this share of a period go all the way round it.
_CLOSED = 0.1
#: A period is cut into this many arcs, each far shorter than that, to find its gaps a batch at a time.
_ARCS = 720
#: A swap is tried among so many of the first axes.
_SWAPPED_AXES = 4


def stated_box(bounds: Any, dim: int, geometry: Geometry | None) -> np.ndarray:
    """``bounds`` as (d, 2). Along a period, a pair may cross the seam, as (170, -170) does."""
    if geometry is not None and np.size(pairs := np.array(bounds, object)) == 2 * dim:
        bounds = geometry.unwrapped(pairs.reshape(dim, 2)).tolist()
    if len(box := check_bounds(bounds)) != dim:
        raise ValueError(f"bounds has {len(box)} (low, high) pairs, {bounds!r}, but X has {dim} columns")
    return box


def outermost(geometry: Geometry, X: np.ndarray) -> np.ndarray:
    """A few of the samples that have the same `own_box` as all of them, alone or with those of others."""
    kept = [X.argmin(axis=0), X.argmax(axis=0)]
    for axis, period in geometry.periods(X.shape[1]).items():
        order = np.argsort(x := X[:, axis] % period)
        ends = np.flatnonzero(np.diff(x[order] // (period / _ARCS)))
        kept += [order[:1], order[ends], order[ends + 1], order[-1:]]
    return X[np.concatenate(kept)]


def own_box(geometry: Geometry, X: np.ndarray) -> np.ndarray:
    """The box round the samples, the short way. If they go round a period, it is all of that one."""
    box, (low, high) = geometry.box(X), column_ranges(X)
    for axis, period in geometry.periods(len(box)).items():
        places = np.unique(X[:, axis] % period)
        gaps = np.diff(places, append=places[0] + period)
        even = len(gaps) > 2 and gaps.max() <= 1.01 * gaps.min()  # as the days of a week are
        if even or gaps.max() <= _CLOSED * period:
            usual = (s for s in (0, -period / 2) if s <= low[axis] and high[axis] <= s + period)
            box[axis] = (start := next(usual, low[axis])), start + period
            if isinstance(geometry, Sphere):  # and so is a pole that they ring
                box[1] = np.where(box[1] * [-1, 1] >= (1 - 2 * _CLOSED) * 90, [-90, 90], box[1])
    return box


def _share_inside(samples: np.ndarray, box: np.ndarray) -> float:
    """An axis of no length is a slice, which holds the samples if it passes through them."""
    low, high = box.T
    cut = (low == high) & (samples.min(axis=0) <= low) & (low <= samples.max(axis=0))
    return float((((low <= samples) & (samples <= high)) | cut).all(axis=1).mean())


def swap_hint(samples: np.ndarray, box: np.ndarray, names: Sequence[str]) -> tuple[float, str]:
    """The greatest share of the samples that the box holds with two axes swapped, and words for that."""
    best, hint = 1.25 * _share_inside(samples, box), ""
    for a, b in itertools.combinations(range(min(len(box), _SWAPPED_AXES)), 2):
        swapped = box.copy()
        swapped[[a, b]] = box[[b, a]]
        if (share := _share_inside(samples, swapped)) > best:
            best = share
            hint = f"{names[a]} and {names[b]} may be swapped: the other way round, {share:.0%} are inside"
    return best * bool(hint), hint


def warn_of_outside(
    samples: np.ndarray, box: np.ndarray, names: Sequence[str], units: Units, what: str
) -> None:
    """Warn if ``samples``, a fair choice among all of them, say that ``box`` (d, 2) is a slip.

    A box that lies mostly among the samples is a detail of the survey, however few of them it holds.
    """
    if (outside := 1 - _share_inside(samples, box)) < 0.25:
        return
    own = np.quantile(samples, [0.01, 0.99], axis=0, method="nearest").T  # without a few stray rows
    shared = np.minimum(own[:, 1], box[:, 1]) - np.maximum(own[:, 0], box[:, 0])
    detail = (shared >= np.minimum(np.ptp(box, axis=1) / 2, np.ptp(own, axis=1))).all()
    swapped, hint = swap_hint(samples, box, names)
    if (outside > 0.5 and not detail) or 1 - swapped <= outside / 4:
        share = "all" if outside == 1 else f"{min(outside, 0.99):.0%} of"
        warn(
            f"{share} the samples are outside {what} ({spans_text(names, box, units)}); most lie in "
            f"{spans_text(names, own, units, 7)}. {hint or 'Check that both are in the same units and order'}"
        )
