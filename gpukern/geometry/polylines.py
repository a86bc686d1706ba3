"""Lines as arrays: their vertices in order, and for each vertex the number of the line that it is on.

A *position* is a place along them, counted in vertices: 2.25 is a quarter of the way from vertex 2 to 3.
"""

from __future__ import annotations

import numpy as np


def ends_of(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last vertex of each line."""
    breaks = np.flatnonzero(np.diff(lines))
    return np.r_[0, breaks + 1], np.r_[breaks, len(lines) - 1]


def _counted_off(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For so many items in each group: every item's group, and its number from 0 within that."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def at_positions(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows, of which each vertex has one, interpolated. What is the same at both ends stays exactly so."""
    before, after = rows[positions.astype(np.int64)], rows[np.ceil(positions).astype(np.int64)]
    return before + (positions % 1)[:, None] * (after - before)


def segment_lengths(points: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """From each vertex to the next. It is 0 from the end of one line to the start of another."""
    return np.linalg.norm(np.diff(points, axis=0), axis=1) * (np.diff(lines) == 0)


def dividing(steps: np.ndarray) -> np.ndarray:
    """The positions of the vertices, and others that cut segments so many ``steps`` long to at most one."""
    counts = np.r_[np.ceil(steps * (1 - 1e-9)).clip(1), 1].astype(np.int64)
    segments, numbers = _counted_off(counts)
    return segments + numbers / counts[segments]


def evenly_along(steps: np.ndarray, lines: np.ndarray, with_ends: bool) -> np.ndarray:
    """Positions that cut each line into equal pieces of at most one step: the pieces' ends, or their middles.

    ``steps`` is the length of each segment. Where the vertices are does not matter.
    """
    (first, last), travelled = ends_of(lines), np.r_[0, np.cumsum(steps)]
    lengths = travelled[last] - travelled[first]
    pieces = np.ceil(lengths * (1 - 1e-9)).clip(1).astype(np.int64)
    line, numbers = _counted_off(pieces + with_ends)
    shares = (numbers + (0.0 if with_ends else 0.5)) / pieces[line]
    positions = np.interp(travelled[first][line] + shares * lengths[line], travelled, np.arange(len(lines)))
    return positions.clip(first[line], last[line])


def the_short_way(points: np.ndarray, lines: np.ndarray, periods: dict[int, float]) -> np.ndarray:
    """With each vertex moved by whole periods to beside the one before it: 179 to -179 becomes 179 to 181."""
    points, (first, last) = points.copy(), ends_of(lines)
    for axis, period in periods.items():
        turns = np.r_[0, np.cumsum(np.round(np.diff(points[:, axis]) / period))]
        points[:, axis] -= period * (turns - np.repeat(turns[first], last - first + 1))
    return points
