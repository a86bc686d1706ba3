"""A function of place, kept on a small grid whose lines crowd where the samples do."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpukern.backends.protocol import Array, Backend, Lookup
from gpukern.engine.rows import axes_of, column_ranges, fetched
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.kriging.holding import Mirror
from gpukern.sizes import some_rows

#: The samples by which the lines are spaced.
_SPACED_BY = 2048
#: No axis has more than this many times the lines of an even share, or fewer than its inverse.
_MOST_UNEVEN = 4.0
#: Further lines beyond the samples on each side, in spans of them.
_BEYOND = np.array([0.1, 0.5, 10.0])


def _counts(spans: np.ndarray, nodes: int) -> np.ndarray:
    """Lines along each axis, so that cells are about as long as wide."""
    counts, logs = np.ones(len(spans)), np.log(spans[spans > 0])
    if len(logs):
        logs -= logs.mean()
        logs /= max(1, np.abs(logs).max() / math.log(_MOST_UNEVEN))
        counts[spans > 0] = nodes ** (1 / len(logs)) * np.exp(logs)
    return np.ceil(counts).astype(int)


def _lines(x: np.ndarray, count: int, unit: float) -> np.ndarray:
    """Half of them follow the sorted coordinates ``x``, so that a stray sample costs few."""
    span = (x[-1] - x[0]) or unit
    ranks = np.linspace(0, 1, len(x)) + (x - x[0]) / span
    among = np.interp(np.linspace(0, ranks[-1], count), ranks, x)
    return np.r_[x[0] - span * _BEYOND, among, x[-1] + span * _BEYOND]


class PlaceTable:
    """About so many ``nodes`` of a ``function`` of points (n, d), which gives (n, C), round some ``places``.

    ``units`` are lengths that count as equal along the axes. It is pickled with host arrays alone.
    """

    def __init__(
        self,
        backend: Backend,
        function: Callable[[Array], Array],
        places: Array,
        geometry: Geometry | None,
        units: np.ndarray,
        nodes: int,
    ) -> None:
        some = fetched(backend, places[backend.upload(some_rows(len(places), _SPACED_BY))])
        self._geometry, limits = geometry, np.full((len(units), 2), [-np.inf, np.inf])
        if geometry is None:
            some = np.vstack([some, column_ranges(places)])
        else:
            self._centre, units = geometry.box(some).mean(axis=1), geometry.in_coordinates(units)
            some = geometry.about(np, some, self._centre)
            for axis, period in geometry.periods(len(units)).items():
                limits[axis] = self._centre[axis] - period / 2, self._centre[axis] + period / 2
            if isinstance(geometry, Sphere):
                limits[1] = -90, 90
        each = zip(
            np.sort(some, axis=0).T, _counts(np.ptp(some, axis=0) / units, nodes), units, limits, strict=True
        )
        axes = [
            backend.upload(np.unique(np.r_[_lines(x, count, unit).clip(*ends), ends[np.isfinite(ends)]]))
            for x, count, unit, ends in each
        ]
        mesh = backend.xp.stack(backend.xp.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
        self._held = Mirror(
            backend, (backend.xp.ascontiguousarray(function(mesh.reshape(-1, len(axes)))), *axes)
        )

    def _along(self, backend: Backend, places: Array) -> list[Array]:
        """For each axis, where the ``places`` lie in the count of its lines."""
        xp, (_, *axes) = backend.xp, self._held.on(backend)
        places = places if self._geometry is None else self._geometry.about(xp, places, self._centre)
        return [
            xp.interp(
                xp.ascontiguousarray(places[:, a], np.float64), axis, xp.arange(len(axis), dtype=np.float64)
            )
            for a, axis in enumerate(axes)
        ]

    def on_grid(self, backend: Backend, grid: Grid) -> Array:
        """`at` a grid's nodes, found axis by axis."""
        xp, (table, *axes) = backend.xp, self._held.on(backend)
        places, table = xp.zeros((max(grid.shape), grid.ndim)), table.reshape(*map(len, axes), -1)
        for a, nodes in enumerate(axes_of(backend, grid)):
            places[: len(nodes), a] = nodes
        for a, along in reversed(list(enumerate(self._along(backend, places)))):
            along = along[: grid.shape[a]]
            below = xp.minimum(along.astype(np.int64), len(axes[a]) - 2)
            rise = xp.diff(table, axis=a).take(below, axis=a)
            rise *= (along - below).reshape(-1, *[1] * (grid.ndim - a))
            table = table.take(below, axis=a)
            table += rise
        return table.reshape(grid.size, -1)

    def at(self, backend: Backend, places: Array) -> Array:
        """Linear between the nodes, and level beyond them."""
        xp, (table, *axes), along = backend.xp, self._held.on(backend), self._along(backend, places)
        shape, zeros = tuple(map(len, axes)), np.zeros(len(axes))
        lookup = Lookup(
            table, shape, zeros, zeros + 1, zeros, zeros + shape, zeros, linear=True, blank_outside=False
        )
        backend.look_up(lookup, xp.stack(along, axis=1), found := xp.empty((len(places), table.shape[1])))
        return found
