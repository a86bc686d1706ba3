"""The exact share of each cell that a polygon covers, from its edges alone.

Walk round a polygon with its inside on the left. An edge that runs east has the inside above it, so it adds
its width to every cell above it in its column, and one that runs west takes its width away. In the cell that
an edge passes through, it counts only for the part of the cell that is above it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpukern.io.ground import Ground
from gpukern.io.read.shapes import load_shapely

#: A smaller share of a cell is what rounding leaves where edges cancel.
_NO_SHARE = 1e-13


class Edges(NamedTuple):
    """Straight lines from (x0, y0) to (x1, y1), each with the inside of its ``owner`` on its left."""

    owner: np.ndarray
    x0: np.ndarray
    y0: np.ndarray
    x1: np.ndarray
    y1: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray) -> Edges:
        """Those of polygons and multipolygons, in their order."""
        shapely = load_shapely()
        parts, shape_of = shapely.get_parts(shapes, return_index=True)
        rings, part_of = shapely.get_rings(parts, return_index=True)
        is_shell = np.diff(part_of, prepend=-1) > 0
        corners, ring_of = shapely.get_coordinates(rings, return_index=True)
        first = np.flatnonzero(ring_of[1:] == ring_of[:-1])
        is_backward = (shapely.is_ccw(rings) != is_shell)[ring_of[first]]
        start, end = corners[first + is_backward], corners[first + ~is_backward]
        return cls(shape_of[part_of[ring_of[first]]], start[:, 0], start[:, 1], end[:, 0], end[:, 1])

    def take(self, rows: np.ndarray) -> Edges:
        return Edges(*(column[rows] for column in self))

    def areas(self, ground: Ground, count: int) -> np.ndarray:
        """Those of ``count`` owners. Each is measured from a corner of its own, which keeps its digits."""
        base = ground.area_to(self.y0[np.searchsorted(self.owner, self.owner)])
        below = (self.x0 - self.x1) * (ground.mean_area_to(self.y0, self.y1) - base)
        return np.bincount(self.owner, below, count).astype(np.float64)

    def shares(self, ground: Ground, x: np.ndarray, y: np.ndarray, count: int) -> sparse.csr_array:
        """A row for each of ``count`` owners, and a column for each cell between the lines x and y."""
        columns, rows = len(x) - 1, len(y) - 1
        own = self.take(self.x0 != self.x1)
        edge, column, x0, y0, x1, y1 = _cut(own.x0, own.y0, own.x1, own.y1, x)
        # All that lies below the cells is row 0, and all above them is the last row.
        piece, row, y0, x0, y1, x1 = _cut(y0, x0, y1, x1, np.r_[-np.inf, y, np.inf])
        owner, column = own.owner[edge[piece]], column[piece]
        width = _ratio(x1 - x0, np.diff(x)[column])
        levels, within = ground.area_to(y), np.clip(row - 1, 0, rows - 1)
        below = _ratio(ground.mean_area_to(y0, y1) - levels[within], np.diff(levels)[within])

        # The cells that edges pass through, in order up each column of each owner.
        keys, key_of = np.unique((owner * columns + column) * (rows + 2) + row, return_inverse=True)
        strip, row = np.divmod(keys, rows + 2)
        above = np.cumsum(np.bincount(key_of, width, len(keys)), dtype=np.float64)
        above -= np.r_[0, above][np.searchsorted(strip, strip)]  # what rounding left of the earlier columns
        crossed = above - np.bincount(key_of, width * below, len(keys))
        run = np.where(np.diff(strip, append=-1) == 0, np.diff(row, append=0) - 1, 0)

        # Each is followed by a run of cells that no edge enters.
        is_kept = (row > 0) & (row <= rows) & (crossed > _NO_SHARE)
        counts = np.column_stack([is_kept, run * (above > _NO_SHARE)]).ravel()
        first = (strip % columns * rows + row - 1)[:, None] + [0, 1]
        shares = np.minimum(np.column_stack([crossed, above]).ravel(), 1).repeat(counts)
        starts = np.r_[0, np.cumsum(counts)][2 * np.searchsorted(strip // columns, np.arange(count + 1))]
        return sparse.csr_array((shares, ranges(first.ravel(), counts), starts), (count, columns * rows))


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """So many whole numbers from each start, one run after another."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """It is 0 where the ``whole`` is, as a cell's height is beyond a pole."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole != 0)


def _cut(
    a0: np.ndarray, b0: np.ndarray, a1: np.ndarray, b1: np.ndarray, lines: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Lines from (a0, b0) to (a1, b1), cut wherever a is one of ``lines``, and without what lies beyond them.

    For each piece: the line that it is of, the gap that it lies in, and its own a0, b0, a1 and b1.
    """
    first = np.searchsorted(lines, np.minimum(a0, a1), "right") - 1
    last = np.maximum(np.searchsorted(lines, np.maximum(a0, a1), "left") - 1, first)
    first, last = np.maximum(first, 0), np.minimum(last, len(lines) - 2)
    counts = np.maximum(last - first + 1, 0)
    line, gap = np.repeat(np.arange(len(a0)), counts), ranges(first, counts)
    a0, b0, a1, b1 = a0[line], b0[line], a1[line], b1[line]
    start, end = (np.clip(a, lines[gap], lines[gap + 1]) for a in (a0, a1))
    rate = _ratio(b1 - b0, a1 - a0)
    at_end = np.where(end == a1, b1, b0 + (end - a0) * rate)  # so that it is exactly where the next begins
    return line, gap, start, np.where(start == a0, b0, b0 + (start - a0) * rate), end, at_end
