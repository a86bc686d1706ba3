"""`gpukern.backends.tree.search`, one box of rows at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.numba.jit import compiled
from gpukern.backends.tree import FAN, LEAF, SLACK, Runs, Tree
from gpukern.kernels.traits import Rule


@compiled
def _search(tree: Any, low: np.ndarray, high: np.ndarray, rule: Any, axes: Any, sizes: Any, out: Any) -> int:
    """Fill ``out`` for as many boxes as its runs have room for, and count them.

    ``axes`` is a tuple as long as a point, which makes that length a constant.
    """
    points, labels, cell_low, cell_high, levels = tree
    (squared, base, slope, growth, cap), (leaf, fan, slack) = rule, sizes
    offsets, starts, stops, farthest = out
    total, dim, used = len(points), len(axes), offsets[0]
    cells, kept = np.empty(levels[1] + fan, np.int64), np.empty(levels[1] + fan, np.int64)
    centre, corners, margins = np.empty(dim), np.empty((2, 2, dim)), np.empty(2)

    def fold(x: float) -> float:
        return x * x if squared else abs(x)

    def gap(lo: float, hi: float, cell: int, axis: int) -> float:
        return fold(max(cell_low[cell, axis] - hi, lo - cell_high[cell, axis], 0.0))

    for box in range(len(low)):
        for axis in range(dim):
            centre[axis] = (low[box, axis] + high[box, axis]) / 2
        first, second, to_first, to_second = -1, -1, math.inf, math.inf if len(labels) else 0.0
        cells[0], count, size = 0, 1, leaf * fan ** (len(levels) - 2)
        for level in range(len(levels) - 2, -1, -1):
            for cell in cells[:count]:
                nearest = 0.0
                for axis in range(dim):
                    nearest += gap(centre[axis], centre[axis], levels[level] + cell, axis)
                if nearest >= max(to_first, to_second):
                    continue
                start = min(cell * size + (size // 2 if level else 0), total - 1)
                for sample in range(start, min(start + (1 if level else leaf), total)):
                    distance = 0.0
                    for axis in range(dim):
                        distance += fold(points[sample, axis] - centre[axis])
                    other = len(labels) > 0 and first >= 0 and labels[sample] != labels[first]
                    if distance < to_first:
                        if other:
                            second, to_second = first, to_first
                        first, to_first = sample, distance
                    elif other and distance < to_second:
                        second, to_second = sample, distance

            references = 2 if len(labels) else 1
            for r in range(references - 1, -1, -1):
                reference, greatest = second if r else first, 0.0
                for axis in range(dim):
                    corners[r, 0, axis] = fold(low[box, axis] - points[reference, axis])
                    corners[r, 1, axis] = fold(high[box, axis] - points[reference, axis])
                    greatest += max(corners[r, 0, axis], corners[r, 1, axis])
                margin = base + slope * math.sqrt(greatest) + growth * greatest + slack * (1 + greatest)
                margins[r] = math.inf if reference < 0 else margin
                farthest[box] = greatest

            survivors = 0
            for cell in cells[:count]:
                place, keep, nearest = levels[level] + cell, False, 0.0
                for r in range(references):
                    excess = 0.0
                    for axis in range(dim):
                        lo, hi = low[box, axis], high[box, axis]
                        excess += min(
                            gap(lo, lo, place, axis) - corners[r, 0, axis],
                            gap(hi, hi, place, axis) - corners[r, 1, axis],
                        )
                    keep |= excess <= margins[r]
                for axis in range(dim):
                    nearest += gap(low[box, axis], high[box, axis], place, axis)
                kept[survivors] = cell
                survivors += keep & (nearest <= cap * (1 + slack))

            if level:
                count, size = 0, size // fan
                for cell in kept[:survivors]:
                    for child in range(cell * fan, min((cell + 1) * fan, levels[level] - levels[level - 1])):
                        cells[count] = child
                        count += 1

        if used + survivors > len(starts):
            return box
        for i in range(survivors):
            if i == 0 or kept[i] != kept[i - 1] + 1:
                starts[used] = kept[i] * leaf
                used += 1
            stops[used - 1] = min((kept[i] + 1) * leaf, total)
        offsets[box + 1] = used
    return len(low)


def search(samples: Tree, low: np.ndarray, high: np.ndarray, rule: Rule) -> tuple[Runs, np.ndarray]:
    limits = (rule.squared, *map(float, rule[1:]))
    low, high, axes = np.ascontiguousarray(low), np.ascontiguousarray(high), (0,) * low.shape[1]
    offsets, farthest, done = np.zeros(len(low) + 1, np.int64), np.empty(len(low)), 0
    starts = stops = np.empty(0, np.int64)
    while done < len(low):
        room = np.empty(len(starts) + 8 * len(low), np.int64)
        starts, stops = np.concatenate((starts, room)), np.concatenate((stops, room))
        out = offsets[done:], starts, stops, farthest[done:]
        done += _search(tuple(samples), low[done:], high[done:], limits, axes, (LEAF, FAN, SLACK), out)
    return Runs(offsets, starts[: offsets[-1]], stops[: offsets[-1]]), farthest
