"""Which samples a patch holds: all those near its box, and ever fewer of those farther off.

The far ones are the samples nearest to *probes*, points strewn round the box ever more thinly. A probe among
samples picks one to stand for its neighbours. A probe in a gap picks one on the gap's shore, in whichever
direction that lies, and the shore is what a prediction in the gap rests on.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from gpukern.methods.patches.frame import Frame
from gpukern.methods.patches.levels import first_distinct

PATCH_AXES = 3
#: Probes lie from _INNER to _OUTER times the radius of the nearest samples, and the share beyond r falls as
#: r ** -_FALL. On real gaps, falls from 1 to 2 and outer limits from 8 to 16 did about equally well.
_INNER, _OUTER, _FALL = 0.75, 12.0, 2.0
#: Probes for each sample wanted, since many find the same one: 2, and 1 more for each 32 wanted, up to 4.
_TRIES_STEP, _MOST_TRIES = 32, 4
#: Counting a ball's samples is quicker than finding its nearest, until it holds about this many.
_COUNTED = 1000
#: Samples round which the usual radius is measured.
_MEASURED = 256


@functools.cache
def _probes(dim: int, count: int) -> np.ndarray:
    """Any first few of them are spread evenly: they are multiples of numbers that fractions fit badly."""
    root = 1.2207440846058 if dim == 3 else 1.3247179572447  # of x⁴ = x + 1, and of x³ = x + 1
    u, turn, height = (np.arange(count) * root ** -np.arange(1.0, 4.0)[:, None] + 0.5) % 1
    radii = (_INNER**-_FALL + u * (_OUTER**-_FALL - _INNER**-_FALL)) ** (-1 / _FALL)
    cos, sin, z = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn), 2 * height - 1
    ring = np.sqrt(1 - z * z)
    return (radii * {1: [np.sign(cos)], 2: [cos, sin], 3: [ring * cos, ring * sin, z]}[dim]).T


def corners(dim: int) -> np.ndarray:
    return np.array(list(itertools.product((-1.0, 1.0), repeat=dim)))


class Neighbours(NamedTuple):
    """Searches of the samples, whose ``tree`` is in round coordinates, about places in scaled ones.

    Every patch holds the ``nearest`` samples to its centre.
    """

    tree: cKDTree
    frame: Frame
    nearest: int

    def usual_radius(self) -> float:
        """Of the ball round a sample that holds a patch's nearest. It is infinite if there are too few."""
        some = self.tree.data[:: self.tree.n // _MEASURED + 1]
        return float(np.median(self.tree.query(some, [self.nearest])[0]))

    def crowded(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """Whether each ball holds more than a patch's nearest."""
        if len(centres) * _COUNTED < self.tree.n:
            return self.tree.query(self.frame.rounded(centres), [self.nearest + 1])[0][:, 0] <= radius
        return (
            self.tree.query_ball_point(self.frame.rounded(centres), radius, return_length=True) > self.nearest
        )

    def remoteness(self, centres: np.ndarray, halves: np.ndarray) -> np.ndarray:
        """For each box, the distance to a sample from its centre or a corner, whichever is greatest."""
        places = centres[:, None] + halves[..., None, :] * np.vstack(
            [corners(self.tree.m), [0] * self.tree.m]
        )
        return self.tree.query(self.frame.rounded(places))[0].max(axis=1)


class Surroundings:
    """The samples round some boxes.

    A box's *emptiness* is its remoteness over the radius of its nearest samples. It is about 0.2 among even
    samples, and 1 or more in a wide gap.
    """

    def __init__(self, neighbours: Neighbours, centres: np.ndarray, halves: np.ndarray) -> None:
        self._tree, self._centres = neighbours.tree, neighbours.frame.rounded(centres)
        distances, self._nearest = self._tree.query(self._centres, neighbours.nearest)
        self._nearest[np.isinf(distances)] = -1
        self._radii = np.where(np.isinf(distances), 0, distances).max(axis=1)
        self.emptiness = neighbours.remoteness(centres, halves) / distances[:, -1]

    def members(self, boxes: np.ndarray, size: int) -> np.ndarray:
        """The samples of some of the boxes' patches, (boxes, size), with -1 for padding."""
        nearest, wanted = self._nearest[boxes], size - self._nearest.shape[1]
        probes = _probes(self._tree.m, wanted * min(2 + wanted // _TRIES_STEP, _MOST_TRIES))
        far = self._tree.query(self._centres[boxes, None] + self._radii[boxes, None, None] * probes)[1]
        return first_distinct(np.hstack([nearest, far]), size)
