"""The rows of a job, which are scattered points or a grid's nodes, fetched a few at a time."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile

#: Where sums are wanted: a grid, or an (M, d) array of points.
Where = Grid | Array


class Rows(Protocol):
    """Points that can be fetched a few at a time: an array's rows, or a grid's nodes."""

    def __len__(self) -> int: ...

    def take(self, backend: Backend, index: Any) -> Array:
        """The points at a slice or at host indices, (n, d), as a backend array of any real type."""


class ArrayRows:
    def __init__(self, array: Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, backend: Backend, index: Any) -> Array:
        if isinstance(index, slice):
            return backend.upload(self.array[index])
        if isinstance(self.array, np.ndarray):
            return backend.upload(
                self.array.take(index, axis=0) if self.array.flags.c_contiguous else self.array[index]
            )
        return self.array[backend.upload(index)]


class Nodes:
    """A grid's nodes as rows for the engine. Each is computed from its index where it is needed."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def __len__(self) -> int:
        return self.grid.size

    def take(self, backend: Backend, index: Any) -> Array:
        xp, grid = backend.xp, self.grid
        flat = (
            xp.arange(*index.indices(len(self)), dtype=np.int64)
            if isinstance(index, slice)
            else backend.upload(index)
        )
        points = xp.empty((len(flat), grid.ndim), np.float64)
        for axis in reversed(range(grid.ndim)):
            low, high, step, count, nodes = grid.definition[axis]
            rest = flat // len(nodes)
            along = flat - rest * len(nodes) + nodes.start
            points[:, axis] = xp.where(along == count - 1, high, along * step + low)
            flat = rest
        return points


def shape_of(where: Where) -> tuple[int, ...]:
    return where.shape if isinstance(where, Grid) else (len(where),)


def rows_of(where: Where) -> Rows:
    return Nodes(where) if isinstance(where, Grid) else ArrayRows(where)


def column_ranges(array: Array) -> np.ndarray:
    """The least and the greatest of each column, (2, columns), on the host."""
    if not isinstance(array, np.ndarray) or (array.shape[1] < 16 and not array.flags.c_contiguous):
        return np.array(
            [[float(array[:, c].min()), float(array[:, c].max())] for c in range(array.shape[1])]
        ).T
    whole = len(array) // 256 * 256
    if whole and array.shape[1] < 16:  # NumPy reduces long rows many times faster than short ones
        wide = array[:whole].reshape(-1, 256 * array.shape[1])
        array = np.vstack(
            [array[whole:], *(ends.reshape(256, -1) for ends in (wide.min(axis=0), wide.max(axis=0)))]
        )
    return np.array([array.min(axis=0), array.max(axis=0)], np.float64)


def fetched(backend: Backend, array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else backend.to_host(array)


def central_point(backend: Backend, points: Array) -> np.ndarray:
    """The median of some sixty points, per axis. Unlike a mean, an outlier cannot drag it off the data."""
    some = points[:: len(points) // 64 + 1]
    xp = np if isinstance(some, np.ndarray) else backend.xp
    return fetched(backend, xp.sort(some, axis=0)[len(some) // 2]).astype(np.float64)


def region(where: Where, tile: Tile) -> Where:
    return window(where, tile) if isinstance(where, Grid) else where[tile]


def picked(backend: Backend, array: Array, index: np.ndarray) -> Array:
    """The rows at host indices, on the same side of the bus as ``array``."""
    return array[index if isinstance(array, np.ndarray) else backend.upload(index)]
