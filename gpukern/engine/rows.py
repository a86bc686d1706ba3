"""The rows of a job, which are scattered points or a grid's nodes, fetched a few at a time."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.geometry.charts import Globe, Turn
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile

#: Where sums are wanted: a grid, or an (M, d) array of points. A method may also be given `PlacedNodes`.
Where = Grid | Array

#: CuPy gives one block to each few results of a reduction, so it takes about this many to fill a card.
_REDUCED_AT_ONCE = 4096
#: Nodes an axis from which a chart's bounds are taken. They come out some 4 % too wide.
_PROBED = 33


class Rows(Protocol):
    """Points that can be fetched a few at a time: an array's rows, or a grid's nodes."""

    def __len__(self) -> int: ...

    def take(self, backend: Backend, index: Any) -> Array:
        """The points at a slice or at indices, (n, d), as a backend array of any real type."""


class ArrayRows:
    def __init__(self, array: Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, backend: Backend, index: Any) -> Array:
        if isinstance(index, slice):
            return backend.upload(self.array[index])
        index = beside(backend, index, self.array)
        if isinstance(self.array, np.ndarray):
            return backend.upload(
                self.array.take(index, axis=0) if self.array.flags.c_contiguous else self.array[index]
            )
        return self.array[index]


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


@dataclass(frozen=True, eq=False)
class PlacedNodes:
    """A run of a grid's nodes, flattened, as scattered points on a chart. They too are made when needed."""

    grid: Grid
    chart: Turn | Globe
    centre: np.ndarray
    nodes: range

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, tile: Tile) -> PlacedNodes:
        return dataclasses.replace(self, nodes=self.nodes[tile[0]])

    def take(self, backend: Backend, index: Any) -> Array:
        if isinstance(index, slice):
            own = self.nodes[index]
            index = slice(own.start, own.stop)
        else:
            index = index + self.nodes.start
        return self.chart.placed(backend.xp, Nodes(self.grid).take(backend, index), self.centre)

    def box(self) -> np.ndarray:
        """Bounds, (2, d): those of a coarser grid, widened by the way to its nearest node."""
        coarse = Grid(self.grid.bounds, shape=[_PROBED, _PROBED, *[2] * (self.grid.ndim - 2)])
        box = column_ranges(self.chart.placed(np, coarse.points(), self.centre))
        mixed = box.shape[1] - (self.grid.ndim - 2)
        box[:, :mixed] += np.array([[-0.5], [0.5]]) * math.hypot(*coarse.resolution[:2]) * self.chart.length
        return box


def axes_of(backend: Backend, grid: Grid) -> list[Array]:
    """``grid.axes`` as backend arrays. A device works them out by the same steps, so to the same bits."""
    if backend.on_host:
        return list(grid.axes)
    axes = []
    for (low, _, step, _, nodes), (_, last) in zip(grid.definition, grid.bounds, strict=True):
        axes.append(backend.xp.arange(nodes.start, nodes.stop, dtype=np.int64) * step + low)
        axes[-1][-1:] = last
    return axes


def shape_of(where: Where) -> tuple[int, ...]:
    return where.shape if isinstance(where, Grid) else (len(where),)


def rows_of(where: Where) -> Rows:
    if isinstance(where, PlacedNodes):
        return where
    return Nodes(where) if isinstance(where, Grid) else ArrayRows(where)


def box_of(where: Where) -> np.ndarray:
    """Bounds of the rows, (2, d)."""
    if isinstance(where, PlacedNodes):
        return where.box()
    return np.array(where.bounds).T if isinstance(where, Grid) else column_ranges(where)


def column_ranges(array: Array) -> np.ndarray:
    """The least and the greatest of each column, (2, columns), on the host."""
    if not isinstance(array, np.ndarray):
        return _device_ranges(array)
    if array.shape[1] < 16 and not array.flags.c_contiguous:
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


def _device_ranges(array: Array) -> np.ndarray:
    """With one wait. NumPy's functions hand a CuPy array to CuPy's."""
    count = -(-_REDUCED_AT_ONCE // array.shape[1])
    if (whole := len(array) // count * count) > 2 * count:
        stacked = array[:whole].reshape(-1, count, array.shape[1])
        array = np.concatenate([array[whole:], stacked.min(axis=0), stacked.max(axis=0)])
    return np.stack([array.min(axis=0), array.max(axis=0)]).get().astype(np.float64)  # type: ignore[attr-defined]


def module_of(backend: Backend, array: Array) -> Any:
    """NumPy or the backend's module, whichever ``array`` belongs to."""
    return np if isinstance(array, np.ndarray) else backend.xp


def beside(backend: Backend, index: Any, array: Array) -> Any:
    """Indices or a mask, on the same side of the bus as ``array``. Slices and None are on both."""
    if index is None or isinstance(index, slice | tuple):
        return index
    return fetched(backend, index) if isinstance(array, np.ndarray) else backend.upload(index)


def fetched(backend: Backend, array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else backend.to_host(array)


def central_point(backend: Backend, points: Array) -> np.ndarray:
    """The median of some sixty points, per axis. Unlike a mean, an outlier cannot drag it off the data."""
    some = points[:: len(points) // 64 + 1]
    return fetched(backend, module_of(backend, some).sort(some, axis=0)[len(some) // 2]).astype(np.float64)


def region(where: Where, tile: Tile) -> Where:
    return window(where, tile) if isinstance(where, Grid) else where[tile]


def picked(backend: Backend, array: Array, index: Any) -> Array:
    """The rows at a slice or at indices, on the same side of the bus as ``array``."""
    return array[beside(backend, index, array)]
