"""The boxes that patches predict in, and the weights that blend one patch into the next.

A cube round the samples is halved, along each axis in turn, until the ball round each box holds few enough
samples for one patch. A patch also predicts in a margin beyond its box, where its weight falls smoothly to
zero. The ball covers that margin, so a patch holds every sample that it has a say at.

Neighbouring patches differ a little, and the blend turns that into a slope. Among samples the map's own
slopes hide it. In a gap the map is smooth and a hillshade would show it, so there the margin is wide.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.methods.patches.frame import Frame
from gpukern.methods.patches.members import Neighbours, corners
from gpukern.sizes import pieces

#: The margins, in half-sides of the box. In a plane they give a point 1.4 and 3.2 patches. The wide one is
#: the least at which hillshades of real surveys showed no boxes.
_NARROW, _WIDE = 0.2, 0.8
#: How far the ball reaches beyond the margin's corners.
_SPARE = 1.04
#: A box borders a gap if a corner or its centre has no sample within this share of its ball's radius. Among
#: even samples, about one box in fifty does by chance.
_GAP = 0.38
#: The cube's least side, in extents of the samples. A point beyond it is blended as the nearest point on it.
_CUBE = 3.0
#: The cube's exact side gives some of its boxes a ball of this share of the usual radius of a patch's nearest
#: samples. Among even samples few of those boxes then need halving, which nearly halves the patches.
_SNUG = 0.88
#: Halvings of each axis beyond which coordinates cannot tell boxes apart.
_DEEPEST = 44
#: Balls counted in one task.
_AT_ONCE = 4096


class Cover(NamedTuple):
    """The patch of ``boxes[p]`` has a say in ``counts[p]`` points, listed in turn with its weight at each."""

    boxes: np.ndarray
    counts: np.ndarray
    points: Array
    weights: Array


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``counts[i]`` whole numbers from ``starts[i]`` on, for each i in turn."""
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def weight_along(offsets: Array, margins: Array) -> Array:
    """Along one axis, at offsets from the centre in half-sides. Its slope is continuous."""
    t = np.clip((1 + margins - np.abs(offsets)) / (2 * margins), 0, 1)
    return t * t * (3 - 2 * t)


def _radius(frame: Frame, half: np.ndarray, margin: float) -> float:
    diagonals = np.linalg.norm(frame.rounded(half * corners(len(half))), axis=1)
    return _SPARE * (1 + margin) * float(diagonals.max())


def _side(neighbours: Neighbours, least: float, margin: float) -> float:
    if not 0 < (usual := neighbours.usual_radius()) < math.inf:
        return least
    snug = _SNUG * usual / _radius(neighbours.frame, np.full(neighbours.tree.m, 0.5), margin)
    return snug * 2.0 ** math.ceil(math.log2(least / snug))


def _judge(
    neighbours: Neighbours, half: np.ndarray, boxes: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For boxes' centres and whether their parents are wide: whether each is wide, and must be halved."""
    centres, wide = boxes[0], boxes[1].copy()
    narrow, split = _radius(neighbours.frame, half, _NARROW), np.zeros(len(wide), bool)
    split[~wide] = neighbours.crowded(centres[~wide], narrow)
    settled = ~wide & ~split
    wide[settled] = neighbours.remoteness(centres[settled], half) > _GAP * narrow
    split[wide] = neighbours.crowded(centres[wide], _radius(neighbours.frame, half, _WIDE))
    return wide, split


class Boxes:
    """A binary tree. Box i has ``centres[i]``, ``halves[i]`` and ``margins[i]``, and two children from
    ``children[i]`` on, or none if that is 0. A parent's margin is its children's widest.

    The boxes and the samples' ``bounds`` are in scaled coordinates. A map that is ``smooth`` even among its
    samples has wide margins everywhere.
    """

    def __init__(self, job: Job, neighbours: Neighbours, bounds: np.ndarray, smooth: bool) -> None:
        dim, extent = neighbours.tree.m, np.ptp(bounds, axis=0).max() or 1.0
        half = np.full(dim, _side(neighbours, _CUBE * extent, _WIDE if smooth else _NARROW) / 2)
        centres, wide, total = bounds.mean(axis=0)[None], np.array([smooth]), 1
        self.low, self.high = centres[0] - half, centres[0] + half
        found: list[tuple[np.ndarray, ...]] = []
        while len(centres):
            depth, parts = len(found), [(centres[part], wide[part]) for part in pieces(len(wide), _AT_ONCE)]
            wide, split = np.hstack(job.map(functools.partial(_judge, neighbours, half), parts))
            split &= depth < _DEEPEST * dim
            children = np.where(split, total + 2 * split.cumsum() - 2, 0)
            found.append(
                (centres, np.broadcast_to(half, centres.shape), np.where(wide, _WIDE, _NARROW), children)
            )
            step = np.where(np.arange(dim) == depth % dim, half / 2, 0)
            centres, wide = (centres[split, None] + [-step, step]).reshape(-1, dim), wide[split].repeat(2)
            half, total = half - step, total + len(centres)
            job.advance()
        for (*_, margins, children), (*_, below, _) in reversed(list(itertools.pairwise(found))):
            margins[children > 0] = below.reshape(-1, 2).max(axis=1)
        self.centres, self.halves, self.margins, self.children = map(np.concatenate, zip(*found, strict=True))

    def _meeting(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a childless box and a range from ``low[i]`` to ``high[i]`` that may meet, by box."""
        box, index, found, depth = np.zeros(len(low), np.int64), np.arange(len(low)), [], 0
        while len(box):
            first = self.children[box]
            inner, axis = first > 0, depth % low.shape[1]
            found.append((box[~inner], index[~inner]))
            box, index, first = box[inner], index[inner], first[inner]
            cut, margin = self.centres[box, axis], self.margins[box] * self.halves[first, axis]
            left, right = low[index, axis] < cut + margin, high[index, axis] > cut - margin
            box, index = (
                np.concatenate([first[left], first[right] + 1]),
                np.concatenate([index[left], index[right]]),
            )
            depth += 1
        box, index = (np.concatenate(part) for part in zip(*found, strict=True))
        order = np.argsort(box, kind="stable")
        return box[order], index[order]

    def cover_points(self, points: np.ndarray) -> Cover:
        points = points.clip(self.low, self.high)
        box, index = self._meeting(points, points)
        weights = weight_along(
            (points[index] - self.centres[box]) / self.halves[box], self.margins[box, None]
        ).prod(axis=1)
        return Cover(
            *np.unique(box[weights > 0], return_counts=True), index[weights > 0], weights[weights > 0]
        )

    def windows(self, axes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The boxes that have a say in a grid within the cube, and each one's first node and number of
        nodes along each axis, (d, boxes)."""
        boxes, _ = self._meeting(*(np.array([[axis[end] for axis in axes]]) for end in (0, -1)))
        centres, reaches = self.centres[boxes].T, (1 + self.margins[boxes]) * self.halves[boxes].T
        starts, stops = (
            np.array(list(map(np.searchsorted, axes, centres + side * reaches))) for side in (-1, 1)
        )
        some = (starts < stops).all(axis=0)
        return boxes[some], starts[:, some], (stops - starts)[:, some]

    def cover_grid(
        self, axes: Sequence[np.ndarray], boxes: np.ndarray, firsts: np.ndarray, sizes: np.ndarray
    ) -> Cover:
        """`cover_points` of a grid's nodes, found axis by axis from its `windows`."""
        counts, index, weights = np.ones(len(boxes), np.int64), np.zeros_like(boxes), np.ones(len(boxes))
        margins, centres, halves = self.margins[boxes], self.centres[boxes].T, self.halves[boxes].T
        for axis, starts, lengths, centre, half in zip(axes, firsts, sizes, centres, halves, strict=True):
            nodes = ranges(starts, lengths)
            along = weight_along(
                (axis[nodes] - centre.repeat(lengths)) / half.repeat(lengths), margins.repeat(lengths)
            )
            each = lengths.repeat(counts)
            places = ranges((lengths.cumsum() - lengths).repeat(counts), each)
            index, weights = (
                (index * len(axis)).repeat(each) + nodes[places],
                weights.repeat(each) * along[places],
            )
            counts = counts * lengths
        return Cover(boxes, counts, index, weights)
