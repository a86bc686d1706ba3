"""`gpukern.backends.neighbours`, one point at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpukern.backends.neighbours import Found, Sieve
from gpukern.backends.numba.jit import compiled
from gpukern.backends.tree import FAN, LEAF, Tree


@compiled
def _arrange(points: np.ndarray, order: np.ndarray, axes: Any, leaf: int, top: int) -> None:
    """Halve each cell of ``top`` points or fewer along its longest axis, by Hoare's selection."""
    dim, seed = len(axes), 1
    for first in range(0, len(points), 2 * leaf):  # depth first, for the cache
        size = first & -first if first else top  # the largest cell that starts here
        while size > leaf:
            start, stop, size = first, min(first + size, len(points)), size // 2
            longest, axis, middle, stuck = 0.0, 0, first + size, False
            for a in range(dim):
                low = high = points[start, a]
                for i in range(np.uintp(start), np.uintp(stop)):
                    low, high = min(low, points[i, a]), max(high, points[i, a])
                if high - low > longest:
                    longest, axis = high - low, a
            while start < middle < stop:
                if not stuck:  # else nothing was below the pivot, and now its equals go to the front
                    seed, third = seed * 48271 % 2147483647, (stop - start) // 3
                    j = start + (seed * (stop - start - 2 * third) >> 31)
                    x, y, z = points[j, axis], points[j + third, axis], points[j + 2 * third, axis]
                    pivot = max(min(x, y), min(max(x, y), z))
                front = np.uintp(start)
                for i in range(np.uintp(start), np.uintp(stop)):  # every point is swapped, to save a branch
                    below = (points[i, axis] < pivot) | (stuck & (points[i, axis] == pivot))
                    for a in range(dim):
                        points[i, a], points[front, a] = points[front, a], points[i, a]
                    order[i], order[front] = order[front], order[i]
                    front += np.uintp(below)
                cut: Any = np.intp(front)
                start, stop, stuck = (
                    (cut, stop, cut == start) if stuck or cut <= middle else (start, cut, False)
                )


def arranged(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, order = points.copy(), np.arange(len(points))
    _arrange(points, order, (0,) * points.shape[1], LEAF, 1 << (len(points) - 1).bit_length())
    return points, order


@register_jitable(_nrt=False)  # counting the arrays' references would double its time
def _insert(
    squared: np.ndarray, index: np.ndarray, row: Any, last: Any, distance: float, sample: Any
) -> None:
    """Into the places of a row up to ``last``, whose own sample drops out. As unsigned, -1 comes last."""
    place, one, sample = np.uintp(last), np.uintp(1), np.uint64(sample)
    if distance == squared[row, place] and sample > np.uint64(index[row, place]):
        return
    while place and (
        distance < squared[row, place - one]
        or (distance == squared[row, place - one] and sample < np.uint64(index[row, place - one]))
    ):
        squared[row, place], index[row, place] = squared[row, place - one], index[row, place - one]
        place -= one
    squared[row, place], index[row, place] = distance, sample


@compiled
def _nearest(tree: Any, indices: np.ndarray, points: np.ndarray, found: Any, axes: Any, sizes: Any) -> None:
    """``axes`` is a tuple as long as a point, which makes that length a constant.

    The stack holds the boxes still to open, each one's children with the nearest on top.
    """
    (samples, _, low, high, levels), (squared, index, any_will_do), (leaf, fan) = tree, found, sizes
    dim, last, one, room = len(axes), squared.shape[1] - 1, np.uintp(1), fan * len(levels)
    gaps, cells, depths = np.empty(room), np.empty(room, np.intp), np.empty(room, np.intp)
    lucky = 0  # the leaf that served the last point, which is likely to serve the next
    for row in range(len(points)):
        bound, empty = squared[row, last], last if index[row, 0] >= 0 else 0
        gaps[0], cells[0], depths[0], top = 0.0, 0, len(levels) - 2, one
        if any_will_do:
            gaps[1], cells[1], depths[1], top = 0.0, lucky, 0, one + one
        while top and not (any_will_do and index[row, 0] >= 0):
            top -= one
            if gaps[top] > bound:
                continue
            cell, level, bottom = cells[top], depths[top], top
            if level == 0:
                for sample in range(np.uintp(cell * leaf), np.uintp(min((cell + 1) * leaf, len(samples)))):
                    distance = 0.0
                    for axis in range(dim):
                        distance += (samples[sample, axis] - points[row, axis]) ** 2
                    if distance <= bound:
                        _insert(squared, index, row, empty, distance, indices[sample])
                        bound, empty, lucky = squared[row, last], min(empty + 1, last), cell
                continue
            first = levels[level - 1]
            for child in range(cell * fan, min((cell + 1) * fan, levels[level] - first)):
                gap, box = 0.0, np.uintp(first + child)
                for axis in range(dim):
                    x = points[row, axis]
                    gap += (min(max(x, low[box, axis]), high[box, axis]) - x) ** 2
                if gap <= bound:
                    place = top
                    while place > bottom and gaps[place - one] < gap:
                        gaps[place], cells[place] = gaps[place - one], cells[place - one]
                        place -= one
                    gaps[place], cells[place], depths[top] = gap, child, level - 1
                    top += one


def nearest(samples: Tree, indices: np.ndarray, points: np.ndarray, found: Found) -> None:
    _nearest(tuple(samples), indices, points, tuple(found), (0,) * points.shape[1], (LEAF, FAN))


@compiled
def _sift(samples: np.ndarray, indices: np.ndarray, points: np.ndarray, sieve: Any, found: Any) -> None:
    (rough, gain, slack), (squared, index, _), last = sieve, found, found[0].shape[1] - 1
    limits, step = np.empty(len(points)), 32
    for row in range(len(points)):
        limits[row] = gain * squared[row, last] + slack[row]
    for sample in range(len(samples)):
        for first in range(0, len(points), step):
            rows, passing = range(np.uintp(first), np.uintp(min(first + step, len(points)))), 0
            for row in rows:  # with no branch, so that it is vectorised
                passing += rough[sample, row] <= limits[row]
            if not passing:
                continue
            for row in rows:
                if rough[sample, row] <= limits[row]:
                    distance = 0.0
                    for axis in range(points.shape[1]):
                        distance += (samples[sample, axis] - points[row, axis]) ** 2
                    if distance <= squared[row, last]:
                        _insert(squared, index, row, last, distance, indices[sample])
                        limits[row] = gain * squared[row, last] + slack[row]


def sift(samples: np.ndarray, indices: np.ndarray, points: np.ndarray, sieve: Sieve, found: Found) -> None:
    _sift(samples, indices, points, tuple(sieve), tuple(found))
