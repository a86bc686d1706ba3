"""Loops over single points, where NumPy would make several passes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.numba.jit import compiled


@compiled
def pack(points: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    if points.shape[1] < 8:
        for first in range(0, len(points), 512):
            for axis in range(points.shape[1]):
                c, s = centre[axis], scale[axis]
                for i in range(np.uintp(first), np.uintp(min(first + 512, len(points)))):
                    out[i, axis] = (points[i, axis] - c) * s
    else:
        for row in range(len(points)):
            for axis in range(points.shape[1]):
                out[row, axis] = (points[row, axis] - centre[axis]) * scale[axis]


@compiled
def look_up(
    values: np.ndarray,
    shape: Any,
    limits: np.ndarray,
    linear: bool,
    blank: bool,
    points: np.ndarray,
    out: np.ndarray,
) -> int:
    """``shape`` is a tuple, so its length is a constant and the loops over axes and corners unroll.

    Nodes are found for a batch of points before any is read, so that many reads are in flight at once.
    """
    dim, batch, outside = len(shape), 256, 0
    nodes, beyond = np.empty(batch, np.uintp), np.empty(batch, np.bool_)
    fractions, steps = np.empty((dim, batch)), np.empty((dim, batch), np.uintp)
    for first in range(0, len(points), batch):
        some, results = points[first : first + batch], out[first : first + batch]
        nodes[:], beyond[:], stride = 0, False, 1
        for axis in range(dim - 1, -1, -1):
            origin, inverse, low, high, snap = (
                limits[0, axis],
                limits[1, axis],
                limits[2, axis],
                limits[3, axis],
                limits[4, axis],
            )
            last = float(shape[axis] - 1)
            for i in range(len(some)):
                x = some[i, axis]
                beyond[i] |= (x < low) | (x > high)
                u = min(max((x - origin) * inverse, 0.0), last)
                nearest = np.floor(u + 0.5)
                u = u if linear and math.fabs(u - nearest) > snap else nearest
                below = np.floor(u)
                nodes[i] += np.uintp(np.intp(below) * stride)
                fractions[axis, i] = u - below
                steps[axis, i] = stride if u > below else 0  # a node with no weight is never read
            stride *= shape[axis]
        for column in range(values.shape[1]):
            for i in range(len(some)):
                if linear:
                    total = 0.0
                    for corner in range(1 << dim):
                        node, weight = nodes[i], 1.0
                        for axis in range(dim):
                            upper = corner >> axis & 1
                            node += steps[axis, i] if upper else np.uintp(0)
                            weight *= fractions[axis, i] if upper else 1 - fractions[axis, i]
                        total += weight * values[node, column]
                else:
                    total = values[nodes[i], column]
                results[i, column] = np.nan if blank and beyond[i] else total
        for i in range(len(some)):
            outside += beyond[i]
    return outside
