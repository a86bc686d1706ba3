"""Listing the points that each patch has a say in, and adding up what the patches say, on any backend.

The host uses NumPy's `repeat` and `bincount`. CuPy's would wait for the device, and add in no fixed order.
"""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import axes_of
from gpukern.geometry.grid import Grid
from gpukern.methods.patches.boxes import Boxes, Cover, ranges, weight_along
from gpukern.methods.patches.frame import Frame


def _enumerated(backend: Backend, counts: np.ndarray) -> tuple[Array, Array]:
    """For groups of so many items, end to end: each item's group, and its place in that."""
    xp, ends = backend.xp, backend.upload(np.r_[0, counts.cumsum()])
    items = xp.arange(int(counts.sum()), dtype=np.int64)
    groups = xp.searchsorted(ends[1:], items, "right")
    return groups, items - ends[groups]


def listed(backend: Backend, starts: np.ndarray, counts: np.ndarray) -> Array:
    """`ranges`, as a backend array."""
    if backend.on_host:
        return ranges(starts, counts)
    groups, places = _enumerated(backend, counts)
    return backend.upload(starts)[groups] + places


def cover_of(backend: Backend, boxes: Boxes, frame: Frame, where: Grid | np.ndarray) -> Cover:
    """Its points and weights are backend arrays. A device lists a grid's from a few numbers for each box."""
    if not isinstance(where, Grid):
        cover = boxes.cover_points(frame.scaled(where))
        return cover._replace(points=backend.upload(cover.points), weights=backend.upload(cover.weights))

    def scaled(axes: list[Array]) -> list[Array]:
        ends = zip(axes, frame.centre, frame.units, boxes.low, boxes.high, strict=True)
        return [((axis - centre) / unit).clip(low, high) for axis, centre, unit, low, high in ends]

    axes = scaled(list(where.axes))
    met, starts, lengths = boxes.windows(axes)
    if backend.on_host:
        return boxes.cover_grid(axes, met, starts, lengths)
    counts = lengths.prod(axis=0)
    box, rest = _enumerated(backend, counts)
    starts, lengths, centres, halves = map(
        backend.upload, (starts, lengths, boxes.centres[met].T, boxes.halves[met].T)
    )
    margins, points, weights, stride = backend.upload(boxes.margins[met])[box], 0, 1.0, 1
    for axis, coordinates in reversed(list(enumerate(scaled(axes_of(backend, where))))):
        rest, node = divmod(rest, lengths[axis][box])
        node += starts[axis][box]
        weights = weights * weight_along(
            (coordinates[node] - centres[axis][box]) / halves[axis][box], margins
        )
        points, stride = points + node * stride, stride * len(coordinates)
    return Cover(met, counts, points, weights)


def blended(backend: Backend, cover: Cover, found: Array, count: int) -> Array:
    """The weighted means of the lines ``found`` at each of ``count`` points.

    Each point's patches are added in the order of their boxes, whatever else is in the tile.
    """
    if backend.on_host:
        totals = [np.bincount(cover.points, line * cover.weights, count) for line in found]
        return np.array(totals) / np.bincount(cover.points, cover.weights, count)
    xp = backend.xp
    order = xp.argsort(cover.points, kind="stable")
    bounds = xp.searchsorted(cover.points[order], xp.arange(count + 1, dtype=np.int64))
    total, mass, last = 0.0, 0.0, bounds[1:] - 1
    for rank in range(int((bounds[1:] - bounds[:-1]).max())):
        place = bounds[:-1] + rank
        pair = order[xp.minimum(place, last)]
        weights = cover.weights[pair] * (place <= last)
        total, mass = total + found[:, pair] * weights, mass + weights
    return total / mass
