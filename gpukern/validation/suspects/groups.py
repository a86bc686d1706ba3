"""Groups of samples that agree with each other and with nothing round them, such as one ship's bad track.

Held out one at a time, each of them is vouched for by the next. Together they stand out from the level of
their surroundings, but so does a seamount. What tells the two apart is the rim: a seamount slopes down to its
neighbours, and a bad track meets every crossing track in a cliff.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpukern.sizes import pieces
from gpukern.validation.spacing import spacing_of

#: A sample is linked to this many nearest ones, which at a crossing include the other track's.
_LINKS = 12
#: Links are compared with others of about their length, in classes of at least this many.
_CLASS = 200
#: A link is a *cliff* if its ends differ by more than this many of its class's standard deviations.
_CLIFF = 6.0
#: The surroundings' level is the median on a ring of this many probes, at each of these radii in gaps. On the
#: wider ring, one of some parallel tracks is nearest to a sixth of the probes, however densely it is sampled.
_PROBES, _RADII = 16, (2.0, 8.0)
#: A group's samples stand out from that level by this many standard deviations.
_STANDING_OUT = 3.0
#: This share of a bad group's rim is cliffs, down to this many different samples at least.
_RIM, _WITNESSES = 2 / 3, 3
#: The steps at a bad group's edge are this many times those within it. On a hill they are about equal.
_SHEER = 5.0
_AT_ONCE = 1 << 16

#: The distances and the indices of so many of the second points, nearest to each of the first.
Nearest = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def deviation(errors: np.ndarray) -> float:
    """The standard deviation of normal errors about 0, from their 0.9 quantile, which bad ones hardly move.

    Where most are 0, as in rainfall, it is at least that of all but the largest hundredth.
    """
    sizes = np.abs(errors)
    tenth, hundredth = np.quantile(sizes, [0.9, 0.99])
    return float(tenth / 1.645) or float(np.sqrt(np.mean(np.minimum(sizes, hundredth) ** 2)))


def _cliffs(lengths: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    classes = np.array_split(np.argsort(lengths, kind="stable"), np.clip(len(lengths) // _CLASS, 1, 20))
    limits = np.empty(len(jumps))
    for links in classes:
        limits[links] = _CLIFF * deviation(jumps[links]) or np.inf
    return np.abs(jumps) > limits


def _level(points: np.ndarray, values: np.ndarray, radius: float, nearest: Nearest) -> np.ndarray:
    """Probes come in opposite pairs, so that a slope does not move their median."""
    dim, turns = points.shape[1], np.arange(_PROBES // 2) * 2 * np.pi / _PROBES
    ring = np.random.default_rng(0).normal(size=(_PROBES // 2, dim))
    ring = np.c_[np.cos(turns), np.sin(turns)] if dim == 2 else ring / np.linalg.norm(ring, axis=1)[:, None]
    level = np.empty(len(points))
    for part in pieces(len(points), _AT_ONCE):
        probes = points[part, None] + radius * np.vstack([ring, -ring])
        index = nearest(probes.reshape(-1, dim), points, 1)[1]
        level[part] = np.median(values[index].reshape(-1, _PROBES), axis=1)
    return level


def _components(count: int, starts: np.ndarray, ends: np.ndarray) -> tuple[int, np.ndarray]:
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    return connected_components(links, directed=False)


def _with_loose_ends(bad: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Labels for the ``bad`` samples, joined by links that are no cliffs, and -1 for the others.

    Where a bad track runs alone, or over a slope, it need not stand out. Such a stretch is bad too: it hangs
    on the rest of its track, and on nothing else.
    """
    count, apart = len(bad), bad[starts] == bad[ends]
    total, parts = _components(count, starts[apart], ends[apart])
    sizes, hanging = np.bincount(parts), bad[ends] & ~bad[starts]
    pairs = np.unique(np.c_[parts[starts[hanging]], parts[ends[hanging]]], axis=0)
    holders = np.bincount(pairs[:, 0], sizes[pairs[:, 1]], total)
    bad = bad | ((sizes <= holders) & (sizes < sizes.max()))[parts]
    within = bad[starts] & bad[ends]
    labels = np.full(count, -1)
    labels[bad] = np.unique(_components(count, starts[within], ends[within])[1][bad], return_inverse=True)[1]
    return labels


def _flat_topped(labels: np.ndarray, starts: np.ndarray, ends: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """Whether each sample is in a group whose values differ far less from each other than from the rest."""
    inner, bins = labels[starts] == labels[ends], labels[starts] + 1
    within, across = (
        np.bincount(bins, np.abs(jumps) * links) / np.maximum(np.bincount(bins, links), 1)
        for links in (inner, ~inner)
    )
    return (across > _SHEER * within)[labels + 1]


def bad_groups(points: np.ndarray, values: np.ndarray, nearest: Nearest) -> np.ndarray:
    """A label for each sample of a bad group, and -1 for the others. A group may be one sample.

    ``points`` are in coordinates in which the values change equally fast in every direction.
    """
    count, labels = len(points), np.full(len(points), -1)
    if count <= 2 * _LINKS:
        return labels
    lengths, ends = (found.ravel() for found in nearest(points, points, _LINKS + 1))
    starts = np.arange(count).repeat(_LINKS + 1)
    starts, ends, lengths = (array[starts != ends] for array in (starts, ends, lengths))
    jumps = values[starts] - values[ends]
    if not (cliffs := _cliffs(lengths, jumps)).any():
        return labels
    starts, ends, jumps, cliffs = (
        np.r_[starts, ends],
        np.r_[ends, starts],
        np.r_[jumps, -jumps],
        np.tile(cliffs, 2),
    )
    gap, bad = spacing_of(points, np.ones(points.shape[1])).gap, np.zeros(count, bool)
    for radius in _RADII:
        heights = values - _level(points, values, radius * gap, nearest)
        sides = np.sign(heights) * (np.abs(heights) > _STANDING_OUT * deviation(heights))
        joined = (sides[starts] * sides[ends] > 0) & ~cliffs
        total, groups = _components(count, starts[joined], ends[joined])
        rim = (sides[starts] != 0) & (groups[starts] != groups[ends])
        falls = rim & cliffs & (jumps * sides[starts] > np.abs(heights[starts]) / 2)
        falls &= np.abs(heights[ends]) < np.abs(heights[starts]) / 2
        witnesses = np.bincount(
            np.unique(groups[starts[falls]].astype(np.int64) * count + ends[falls]) // count, minlength=total
        )
        falling, whole = (np.bincount(groups[starts[some]], minlength=total) for some in (falls, rim))
        bad |= ((falling >= _RIM * whole) & (witnesses >= _WITNESSES))[groups]
    labels = _with_loose_ends(bad, starts[~cliffs], ends[~cliffs])
    return np.where(_flat_topped(labels, starts, ends, jumps), labels, -1)
