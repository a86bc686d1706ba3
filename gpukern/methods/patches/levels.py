"""Samples ordered from coarse to fine.

Halve a cube round the samples along every axis, again and again. A sample's *level* is the first halving at
which it leads a cell along the Z curve. So the samples up to a level are one from each occupied cell.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

#: Each coarser set has at most this share of the one before. Halving gives 1/2 on lines and 1/4 on planes.
_THINNING = 0.6
#: Bits in a place on the Z curve, which float64 then holds exactly.
_KEY_BITS = 52
#: Points at which a usual distance is measured.
_MEASURED = 512


def _spread_bytes(dim: int) -> np.ndarray:
    """Each byte with its bits ``dim`` places apart."""
    return sum((np.arange(256) >> bit & 1) << bit * dim for bit in range(8))  # type: ignore[return-value]


def z_order(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the points along the Z curve, and their levels in that order.

    Only the three axes of greatest extent count. Points too close to tell apart share the last level.
    """
    columns = sorted(points.T, key=lambda column: -np.ptp(column))[:3] if points.shape[1] > 3 else points.T
    dim = len(columns)
    bits, spread, keys = _KEY_BITS // dim, _spread_bytes(dim), np.zeros(len(points), np.int64)
    side = max(float(np.ptp(column)) for column in columns) or 1.0
    for axis, column in enumerate(columns):
        cells = ((column - column.min()) / side * (2.0**bits - 1)).astype(np.int64)
        for shift in range(0, bits, 8):
            keys |= spread[cells >> shift & 255] << shift * dim + axis
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    differing = np.frexp((keys[1:] ^ keys[:-1]).astype(np.float64))[1]  # the bits from the first that differs
    return order, np.r_[0, bits - (differing - 1) // dim].astype(np.int8)


def first_distinct(candidates: np.ndarray, count: int) -> np.ndarray:
    """The first ``count`` different entries of each row. -1 is no entry, and fills what is left."""
    width = candidates.shape[1]
    bits = width.bit_length()
    keys = np.sort(candidates << bits | np.arange(width))  # by entry, then by place
    entries, places = keys >> bits, keys & (1 << bits) - 1
    places[(entries < 0) | (np.diff(entries, prepend=-1) == 0)] = width
    first = np.sort(places)[:, :count]
    return np.where(first < width, np.take_along_axis(candidates, first % width, axis=1), -1)


class Levels:
    """``points``, which are those given in ``order``: by level, and within one along the Z curve.

    ``trees`` search the first ``counts[i]`` of them, from all of the points to the coarsest few.
    """

    def __init__(self, points: np.ndarray) -> None:
        along, levels = z_order(points)
        self.order = along[np.argsort(levels, kind="stable")]
        self.points = points.take(self.order, axis=0)
        self.counts = [len(points)]
        for count in np.bincount(levels).cumsum()[::-1].tolist():
            if 1 < count <= _THINNING * self.counts[-1]:
                self.counts.append(count)
        self.trees = [cKDTree(self.points[:count], leafsize=32, balanced_tree=False) for count in self.counts]

    def nearest(self, coarseness: int, centres: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Distances and indices (centres, count), nearest first. Too few samples leave infinite distances."""
        distances, found = self.trees[coarseness].query(centres, count)
        return distances.reshape(-1, count), found.reshape(-1, count)

    def spacing(self, coarseness: int, neighbours: int) -> float:
        """The usual distance from a sample that holds so many others. It is infinite if there are too few."""
        some = self.points[: self.counts[coarseness] : self.counts[coarseness] // _MEASURED + 1]
        return float(np.median(self.nearest(coarseness, some, neighbours + 1)[0][:, -1]))

    def map_distances(self) -> np.ndarray:
        """To the nearest sample, from random points of the samples' bounding box."""
        tree = self.trees[0]
        return tree.query(np.random.default_rng(0).uniform(tree.mins, tree.maxes, (_MEASURED, tree.m)))[0]
